"""What a run prints. Users' names go in as `Text`, never as markup."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from polytask.core.errors import count, listing
from polytask.data.dataset import Dataset
from polytask.metrics.figures import has_weights, main_metric_of, shown, with_weighted_rows, with_weights

SHOWN_TASKS = 20
SHOWN_ROUNDS = 50
SHOWN_METRICS = ("auc", "log_loss", "accuracy", "r2", "rmse")


def say(console: Console, line: str) -> None:
    console.print(Text(line), soft_wrap=True)


def shown_path(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def show_table(console: Console, header: Sequence[str], rows: Iterable[Sequence[str]], numbers_from: int = 99) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, title in enumerate(header):
        table.add_column(Text(title), justify="right" if index >= numbers_from else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text("".join(c if c.isprintable() else " " for c in cell)) for cell in row))
    console.print()
    console.print(table)


def show_data(console: Console, data: Dataset) -> None:
    say(console, f"Rows: {data.training_rows:,} train, {len(data.val):,} validation, {len(data.test):,} test")
    if (unlabelled := data.training_rows - data.labelled_rows) or data.target:
        say(
            console,
            f"Without labels: {unlabelled:,} training rows"
            + f", {(data.target and data.target.rows) or 0:,} target rows" * bool(data.target),
        )
    if data.shards:
        say(
            console,
            f"Streaming the training rows from {count(len(data.shards.sizes), 'shard')} in {data.shards.folder}",
        )
    by_role: dict[str, list[str]] = {}
    for name, role in data.transform.columns.items():
        by_role.setdefault(role, []).append(name)
    for name, reason in data.left_out.items():
        by_role.setdefault(reason if reason in ("label", "weight", "task column") else f"dropped: {reason}", []).append(
            name
        )
    show_table(console, ("role", "columns"), ((role, listing(names, 40)) for role, names in sorted(by_role.items())))
    labelled = data.labelled.view(len(data.schema.targets), -1).sum(1).tolist()
    targets = list(zip(data.schema.targets, labelled, strict=True))[:SHOWN_TASKS]
    show_table(
        console,
        ("task", "kind", "training labels"),
        ((t.name, t.kind, f"{n:,}; {t.describe()}") for t, n in targets),
    )
    if data.schema.groups:
        groups = data.schema.groups
        say(
            console,
            f"One task for each of {count(len(groups), 'value')} of {data.transform.task_column}: {listing(groups, 8)}",
        )
    console.print()


def show_scores(console: Console, title: str, tasks: Mapping[str, Any], summary: Mapping[str, Any]) -> None:
    rows = list(tasks.items())[:SHOWN_TASKS]
    if pooled := summary.get("pooled"):
        rows += [("(pooled)", pooled)] if "rows" in pooled else [(f"{k} (pooled)", v) for k, v in pooled.items()]
    rows = list(with_weighted_rows(rows))
    wanted = dict.fromkeys([*SHOWN_METRICS, *(main_metric_of(figures) for _, figures in rows)])
    metrics = [name for name in wanted if any(name in figures for _, figures in rows)]
    metrics += ["gauc"] * any(figures.get("gauc") is not None for _, figures in rows)
    cells = (
        (name, *(shown(figures[m]) if m in figures else "" for m in metrics), f"{figures['rows']:,}")
        for name, figures in rows
    )
    show_table(console, (title, *metrics, "rows"), cells, numbers_from=1)
    if len(tasks) > SHOWN_TASKS:
        say(console, f"... and {count(len(tasks) - SHOWN_TASKS, 'more task')}.")
    console.print()


def _show_continual(console: Console, report: Mapping[str, Any]) -> None:
    rows = [
        (listing(stage, 3), *map(shown, row[:8])) for stage, row in zip(report["stages"], report["matrix"], strict=True)
    ]
    show_table(console, ("score after learning", *report["tasks"][:8]), rows[-SHOWN_TASKS:], numbers_from=1)
    accuracy = f" ({shown(report['accuracy']['forgetting'])} in accuracy)" if "accuracy" in report else ""
    say(console, f"\nAverage forgetting: {shown(report['forgetting'])}{accuracy}")


def show_results(console: Console, metrics: Mapping[str, Any]) -> None:
    summary, train = metrics["summary"], metrics["train"]
    split = "test" if any(task["rows"] for task in metrics["test"].values()) else "val"
    show_scores(console, f"task ({split} rows)", metrics[split], summary[split])
    if tuned := metrics.get("finetune"):
        rows = [
            (name, shown(t["before"]), shown(t["after"]), "yes" if t["kept"] else "no") for name, t in tuned.items()
        ]
        show_table(
            console, ("validation score", "before fine-tuning", "after", "kept"), rows[:SHOWN_TASKS], numbers_from=1
        )
        console.print()
    if penalties := metrics.get("solver", {}).get("joint", {}).get("penalties"):
        say(console, f"Penalties: {' '.join(f'model.{name}={value:g}' for name, value in penalties.items())}")
    for name, steps in metrics.get("rounds", {}).items():
        show_table(
            console, (name, *list(steps[0])[1:]), (list(map(shown, step.values())) for step in steps[-SHOWN_ROUNDS:]), 1
        )
        console.print()
    if meta := metrics.get("meta"):
        say(
            console,
            f"On {count(len(meta['tasks']), 'held-out task')}, from {meta['shots']} rows each: score {shown(meta['before']['score'])} before adapting, {shown(meta['after']['score'])} after.",
        )
    if continual := metrics.get("continual"):
        _show_continual(console, continual)
    if importance := metrics.get("importance"):
        top = (
            (task, ", ".join(f"{c} {v:.3f}" for c, v in list(each.items())[:5])) for task, each in importance.items()
        )
        show_table(console, ("task", "fall in auc or r2 when a column is shuffled"), list(top)[:SHOWN_TASKS])
        console.print()
    say(
        console,
        f"Score: {shown(summary['val']['score'])} validation, {shown(summary['test']['score'])} test. "
        f"{count(train['epochs'], 'epoch') if train['epochs'] else 'Solved'} in {train['seconds']:.1f} s.",
    )
    if any(map(has_weights, summary.values())):
        val, test = (shown(with_weights(summary[each])["score"]) for each in ("val", "test"))
        say(console, f"Weighted score: {val} validation, {test} test.")
