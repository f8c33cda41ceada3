"""Finds the sets of tasks that help each other and, on a table, writes a config that would train each set alone."""

import shlex
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import yaml

from polytask.columns.known import KNOWN
from polytask.config.settings import Settings
from polytask.config.unused import without_unused
from polytask.core.errors import PolytaskError
from polytask.core.files import atomic
from polytask.metrics.transfer import Transfer
from polytask.run.display import shown_path
from polytask.schema import Schema
from polytask.tables.catalogue import has_own_files
from polytask.tables.dataset import TableDataset


def suggested_task_sets(schema: Schema, transfer: Transfer) -> list[tuple[list[int], bool]]:
    """Returns the sets of tasks, and for each whether to train it together.

    A funnel goes with its first step. The tasks that help no other make one last set, to be trained separately.
    Those with too few rows to tell are in no set.
    """
    groups = schema.group_count
    first_steps = [chain[0] * groups + group for chain in schema.chains for group in range(groups)]
    task_sets = [
        with_later_steps
        for task_set in transfer.task_sets()
        if (with_later_steps := [task for task, first in enumerate(first_steps) if first in task_set])
    ]
    alone = [task_set[0] for task_set in task_sets if len(task_set) == 1]
    return [(task_set, True) for task_set in task_sets if len(task_set) > 1] + [(alone, False)] * bool(alone)


def write_configs(
    folder: Path, data: TableDataset, task_sets: Sequence[tuple[list[int], bool]], shared: Settings, apart: Settings
) -> list[str]:
    """Writes a config for each set, and returns the commands that train them."""
    commands = []
    for number, (indices, together) in enumerate(task_sets, 1):
        settings = shared if together else apart
        try:
            own = Settings.checked(_restricted(settings, data, indices))
        except PolytaskError:  # such as a model for funnels, on tasks that have none
            own = Settings.checked(_restricted(apart, data, indices))
        path = folder / "groups" / f"{number}.yaml"
        with atomic(path) as scratch:
            text = yaml.safe_dump(without_unused(own).model_dump(mode="json"), allow_unicode=True, sort_keys=False)
            scratch.write_text(text, "utf-8")
        words = ["polytask", "train", f"config={shown_path(path).as_posix()}"]
        if settings.data["name"] == "table" and not has_own_files(settings.data):  # it was a frame
            words.append("data.path=FILE")
        commands.append(shlex.join(words))
    return commands


def _restricted(settings: Settings, data: TableDataset, tasks: Sequence[int]) -> dict[str, Any]:
    """Returns the settings that train only these tasks. The other labels are dropped, or they would become inputs."""
    schema, values = data.schema, settings.model_dump(mode="json")
    paths = {task["name"]: list(task["path"]) for task in values["data"]["tasks"]}
    kept = []
    for target, spec in enumerate(data.transform.labels):
        own_groups = [task % schema.group_count for task in tasks if task // schema.group_count == target]
        if not own_groups:
            continue
        entry = spec.model_dump(mode="json", exclude_defaults=True) | {"path": paths.get(spec.name, [])}
        if len(own_groups) < schema.group_count:
            column = _sql(data.transform.task_column or "", '"')
            names = ", ".join(_sql(schema.groups[group], "'") for group in own_groups)
            condition = f"{column} IN ({names})"
            entry["where"] = f"({spec.where}) AND {condition}" if spec.where else condition
        kept.append(entry)
    files = [entry["path"] for entry in kept]
    in_other_files = {spec.label for spec in data.transform.labels if paths.get(spec.name, []) not in files}
    dropped = [name for name, reason in data.left_out.items() if reason != "task column" and name not in in_other_files]
    values["data"] |= {"targets": [], "tasks": kept, "drop": list(dict.fromkeys([*values["data"]["drop"], *dropped]))}
    labels = {entry[key] for entry in kept for key in ("name", "label")}
    values["data"]["known"] = [name for name in values["data"]["known"] if name in labels and len(kept) > 1]
    values["data"]["drop"] += [feature.column for feature in data.transform.of(KNOWN)]
    others = {task.name for at, task in enumerate(schema.tasks) if at not in tasks}
    others |= {spec.name for spec in data.transform.labels} - {entry["name"] for entry in kept}
    _forget(values, others | {f"{name}.joint" for name in others})
    return values


def _forget(values: dict[str, Any], tasks: Collection[str]) -> None:
    """Takes those tasks out of the settings that name some."""
    by_task = (
        (values["weighting"], "eta"),
        (values["model"], "depths"),
        (values["model"], "task_lam"),
        (values, "combine"),
    )
    for owner, key in by_task:
        if owner.get(key):
            owner[key] = {name: value for name, value in owner[key].items() if name not in tasks} or None
    if values["monitor"].rpartition(".")[0] in tasks:
        values["monitor"] = "score"


def _sql(text: str, quote: str) -> str:
    return quote + text.replace(quote, 2 * quote) + quote
