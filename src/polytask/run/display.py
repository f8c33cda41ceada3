"""Prints a run's data and results. Users' names go in as `Text`, never as markup."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text
from torch import Tensor

from polytask.columns.categorical import FREE_TEXT
from polytask.columns.known import is_known_label
from polytask.core.errors import count, listing
from polytask.loaders.data import SPLITS, LoaderData
from polytask.loaders.network import BackboneNetwork
from polytask.metrics.table import (
    SPLIT_TITLES,
    ScoreTable,
    folds_note,
    rank_score_formula,
    rank_score_rows,
    shown_splits,
    unseen_ids_note,
    with_weighted_rows,
)
from polytask.metrics.values import has_weights, is_figure, is_metric, shown, with_weights
from polytask.report.blend import MEMBER_HEADER, blend_notes, member_rows
from polytask.run.terminal_table import show_table
from polytask.tables.dataset import TableDataset

SHOWN_TASKS = 20
SHOWN_ROUNDS = 50
# After a task's main metric.
SHOWN_METRICS = (
    *("rps", "kappa", "log_loss", "accuracy", "gauc"),
    *("poisson_deviance", "tweedie_deviance", "gini", "total_ratio", "pinball_loss", "coverage", "rmse"),
)
SHOWN_RANKING = "ndcg@"
DETAILED_TASKS = 6  # with more, only a task's main metric is shown


def say(console: Console, line: str) -> None:
    console.print(Text(line), soft_wrap=True)


def shown_path(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def show_data(console: Console, data: TableDataset, folds: int) -> None:
    training = f"{data.training_rows:,} in {folds} folds" if folds else f"{data.training_rows:,} train"
    validation = f"{len(data.val):,} validation, " if len(data.val) or not folds else ""
    say(console, f"Rows: {training}, {validation}{len(data.test):,} test")
    unlabelled = data.training_rows - data.labelled_rows
    if data.target:
        say(console, f"Without labels: {unlabelled:,} training rows, {data.target.rows:,} target rows")
    elif unlabelled:
        say(console, f"Without labels: {unlabelled:,} training rows")
    if data.shards:
        shards = count(len(data.shards.sizes), "shard")
        say(console, f"Streaming the training rows from {shards} in {data.shards.folder}")
    by_role: dict[str, list[str]] = {}
    for name, role in data.transform.columns.items():
        by_role.setdefault("label, if known" if is_known_label(role) else role, []).append(name)
    for name, reason in data.left_out.items():
        title = reason if reason in ("label", "weight", "task column") else f"dropped: {reason}"
        by_role.setdefault(title, []).append(name)
    show_table(console, ("role", "columns"), ((role, listing(names, 40)) for role, names in sorted(by_role.items())))
    for name in by_role.get(f"dropped: {FREE_TEXT}", ())[:1]:
        say(console, f"\nTo use free text as an input, name it: data.text=[{name}]")
    _show_tasks(console, data)
    if data.schema.groups:
        groups = data.schema.groups
        say(
            console,
            f"One task for each of {count(len(groups), 'value')} of {data.transform.task_column}: {listing(groups, 8)}",
        )
    console.print()


def _show_tasks(console: Console, data: TableDataset) -> None:
    labelled = data.labelled.view(len(data.schema.targets), -1).sum(1).tolist()
    header = ["task", "kind", "training labels"]
    rows = [
        [target.name, target.kind, f"{labels:,}; {target.describe()}"]
        for target, labels in zip(data.schema.targets[:SHOWN_TASKS], labelled, strict=False)
    ]
    if not data.resembled:
        show_table(console, header, rows)
        return
    show_table(console, [*header, "looks like"], [[*row, " or ".join(data.resembled.get(row[0], ()))] for row in rows])
    name, (kind, *_) = next(iter(data.resembled.items()))
    say(console, f"\nTo fit a task as what it looks like, list it in data.tasks: {{name: {name}, kind: {kind}}}")


def show_loaders(console: Console, data: LoaderData, network: BackboneNetwork) -> None:
    batches = {split: sum(feed.length for feed in getattr(data, split)) for split in SPLITS}
    say(console, "Batches: {train:,} train, {val:,} validation, {test:,} test".format(**batches))
    weights = network.backbone_parameters
    moving = sum(weight.numel() for weight in weights if weight.requires_grad)
    say(
        console,
        f"Backbone: {network.backbone_name}, {sum(map(Tensor.numel, weights)):,} parameters, {moving:,} of them trained",
    )
    rows = []
    for stated in data.tasks[:SHOWN_TASKS]:
        width, is_dense = network.layout.widths.get(stated.name), network.dense.get(stated.name)
        reads = f"{width:,} features a {'position' if is_dense else 'row'}" if width else "through its own head"
        labels = f"{stated.classes:,} classes" if isinstance(stated.classes, int) else stated.task.describe()
        rows.append((stated.name, stated.kind, f"{stated.input}: {reads}" if stated.input else reads, labels))
    show_table(console, ("task", "kind", "reads", "labels"), rows)
    console.print()


def show_start(console: Console, device: str, ranks: int, source: str | None) -> None:
    if source:
        say(console, f"Continuing the model in {source}, with its own architecture.")
    say(console, f"Device: {device}")
    if ranks > 1:
        say(console, f"Training on {ranks} ranks.")


def show_scores(console: Console, title: str, table: ScoreTable) -> None:
    """Prints a line for each task and metric. A task's counts stand on its first line."""
    count_names, caution = table.count_names, table.caution
    lines = []
    for row in with_weighted_rows([*table.tasks[:SHOWN_TASKS], *table.totals]):
        is_detailed = len(table.tasks) <= DETAILED_TASKS or row.is_pooled
        others = (
            [*SHOWN_METRICS, *(name for name in row.values if name.startswith(SHOWN_RANKING))] if is_detailed else []
        )
        others += [name for name in row.values if not is_metric(name) and is_figure(name)] if is_detailed else []
        metrics = [row.main_metric, *(name for name in others if row.values.get(name) is not None)]
        name, counts = row.name, ["*" * row.lacks(counted) + row.shown_count(counted) for counted in count_names]
        for metric in dict.fromkeys(metrics):
            value = "*" * bool(row.too_few) + shown(row.values[metric])
            lines.append((name, metric, value, row.shown_interval(metric), *counts))
            name, counts = "", []
    show_table(console, (title, "metric", "value", "95% interval", *count_names), lines, numbers_from=2)
    if len(table.tasks) > SHOWN_TASKS:
        say(console, f"... and {count(len(table.tasks) - SHOWN_TASKS, 'more task')}.")
    for note in filter(None, [table.groups_note, table.bounds_note]):
        say(console, note)
    if caution:
        console.print(Text(f"* {caution}"))
    console.print()


def show_rank_score(console: Console, powers: Mapping[str, float], found: Mapping[str, Any]) -> None:
    """Prints how the score ranks each task's labels in one split."""
    rows = rank_score_rows(found)[:SHOWN_TASKS]
    say(console, rank_score_formula(powers))
    cells = [[row.name, *map(shown, row.values.values())] for row in rows]
    show_table(console, ["against the labels of", *rows[0].values], cells, numbers_from=1)
    console.print()


def show_results(console: Console, metrics: Mapping[str, Any]) -> None:
    """Prints the scores in metrics.json, then what a strategy or a setting added to it, then one line in sum."""
    summary, train = metrics["summary"], metrics["train"]
    for split in shown_splits(metrics):
        show_scores(
            console, f"task ({split})" if "_" in split else f"task ({split} rows)", ScoreTable.of_split(metrics, split)
        )
    if ranked := metrics.get("rank_score"):
        show_rank_score(console, ranked["powers"], ranked[shown_splits(metrics)[0]])
    for note in filter(None, [folds_note(metrics), unseen_ids_note(metrics)]):
        say(console, note)
    for key, show in SECTIONS.items():
        if metrics.get(key):
            show(console, metrics[key])
    if metrics.get("importance"):
        _show_importance(console, metrics["importance"], metrics.get("importance_std", {}))
    effort = count(train["epochs"], "epoch") if train["epochs"] else "Solved"
    say(console, f"Score: {_scores_by_split(summary)}. {effort} in {train['seconds']:.1f} s.")
    if any(map(has_weights, summary.values())):
        weighted = {split: with_weights(scores) for split, scores in summary.items()}
        say(console, f"Weighted score: {_scores_by_split(weighted)}.")


def _scores_by_split(summary: Mapping[str, Any]) -> str:
    titles = {
        split: title
        for split, title in SPLIT_TITLES.items()
        if split in summary and (split == "test_known" or "_" not in split)
    }
    return ", ".join(f"{shown(summary[split]['score'])} {title}" for split, title in titles.items())


def _show_finetuning(console: Console, tasks: Mapping[str, Any]) -> None:
    rows = [
        (name, shown(task["before"]), shown(task["after"]), "yes" if task["kept"] else "no")
        for name, task in tasks.items()
    ]
    show_table(console, ("validation score", "before fine-tuning", "after", "kept"), rows[:SHOWN_TASKS], numbers_from=1)
    console.print()


def _show_blend(console: Console, blend: Mapping[str, Any]) -> None:
    show_table(console, MEMBER_HEADER, member_rows(blend), numbers_from=2)
    console.print()
    for note in blend_notes(blend):
        console.print(Text(note))


def _show_penalties(console: Console, stages: Mapping[str, Any]) -> None:
    if penalties := stages.get("joint", {}).get("penalties"):
        say(console, f"Penalties: {' '.join(f'model.{name}={value:g}' for name, value in penalties.items())}")


def _show_rounds(console: Console, tables: Mapping[str, Any]) -> None:
    for name, rounds in tables.items():
        header = (name, *list(rounds[0])[1:])
        rows = [list(map(shown, figures.values())) for figures in rounds[-SHOWN_ROUNDS:]]
        show_table(console, header, rows, numbers_from=1)
        console.print()


def _show_meta_learning(console: Console, report: Mapping[str, Any]) -> None:
    tasks = count(len(report["tasks"]), "held-out task")
    before = shown(report["before"]["score"])
    after = shown(report["after"]["score"])
    say(console, f"On {tasks}, from {report['shots']} rows each: score {before} before adapting, {after} after.")


def _show_continual(console: Console, report: Mapping[str, Any]) -> None:
    stages = zip(report["stages"], report["matrix"], strict=True)
    rows = [(listing(stage, 3), *map(shown, scores[:8])) for stage, scores in stages]
    show_table(console, ("score after learning", *report["tasks"][:8]), rows[-SHOWN_TASKS:], numbers_from=1)
    accuracy = f" ({shown(report['accuracy']['forgetting'])} in accuracy)" if "accuracy" in report else ""
    say(console, f"\nAverage forgetting: {shown(report['forgetting'])}{accuracy}")


def _show_importance(console: Console, tasks: Mapping[str, Any], deviations: Mapping[str, Any]) -> None:
    rows = []
    for task, columns in list(tasks.items())[:SHOWN_TASKS]:
        spreads = {
            column: f" ± {spread:.3f}" for column, spread in deviations.get(task, {}).items() if spread is not None
        }
        top = list(columns.items())[:5]
        rows.append((task, ", ".join(f"{column} {fall:.3f}{spreads.get(column, '')}" for column, fall in top)))
    show_table(console, ("task", "fall in the main metric when a column is shuffled"), rows)
    console.print()


def _show_worth(console: Console, worth: Mapping[str, Any]) -> None:
    rows = []
    for task, by_label in list(worth.items())[:SHOWN_TASKS]:
        best = sorted(by_label, key=lambda label: -by_label[label]["gain"])[:3]
        rows.append((task, ", ".join(f"{label} {by_label[label]['gain']:+.3f}" for label in best)))
    show_table(console, ("task", "gain in the main metric from one known label"), rows)
    console.print()


SECTIONS: dict[str, Callable[[Console, Mapping[str, Any]], None]] = {
    "blend": _show_blend,
    "known": _show_worth,
    "finetune": _show_finetuning,
    "solver": _show_penalties,
    "rounds": _show_rounds,
    "meta": _show_meta_learning,
    "continual": _show_continual,
}
