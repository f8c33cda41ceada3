"""Which tasks are alike, and a config for each group that would train it alone."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from polytask.config.models import can_train_alone
from polytask.config.settings import Settings
from polytask.core.files import atomic
from polytask.data.dataset import Dataset
from polytask.metrics.relations import task_groups
from polytask.predictor import load
from polytask.predictor.analysis import task_correlation
from polytask.run.display import shown_path
from polytask.run.reporting import RELATED_TASKS


def affinity(data: Dataset, run: Path) -> np.ndarray | None:
    """The correlation that a run's model learned or, failing that, that of its predictions."""
    names = [task.name for task in data.schema.tasks]
    if (file := run / "learned" / "arrays.npz").exists():
        with np.load(file, allow_pickle=False) as arrays:
            if "task_correlation" in arrays and arrays["tasks"].tolist() == names:
                return np.asarray(arrays["task_correlation"])
    return task_correlation(load(run, "cpu"), data.train.rows.inputs) if 1 < len(names) <= RELATED_TASKS else None


def suggest_groups(
    folder: Path, data: Dataset, matrix: np.ndarray, shared: Settings, apart: Settings
) -> list[dict[str, Any]]:
    """A funnel stays whole. The tasks that are like no other make one last group, for the model that shares nothing."""
    schema, linked = data.schema, matrix.copy()
    for chain in schema.chains:
        for group in range(schema.group_count):
            steps = [target * schema.group_count + group for target in chain]
            linked[steps] = linked[steps[0]]
            linked[:, steps] = linked[:, steps[:1]]
    groups = task_groups(linked)
    alone = [group[0] for group in groups if len(group) == 1]
    chosen = [(group, shared) for group in groups if len(group) > 1] + [(alone, apart)] * bool(alone)
    found = []
    for number, (tasks, settings) in enumerate(chosen, 1):
        values = _restricted(
            settings if can_train_alone(settings.model, [schema.tasks[t] for t in tasks]) else apart, data, tasks
        )
        with atomic(path := folder / "groups" / f"{number}.yaml") as scratch:
            scratch.write_text(yaml.safe_dump(values, allow_unicode=True, sort_keys=False), "utf-8")
        command = shlex.join(["polytask", "train", f"config={shown_path(path).as_posix()}"])
        found.append(
            {"tasks": [schema.tasks[t].name for t in tasks], "together": settings is shared, "command": command}
        )
    return found


def _restricted(settings: Settings, data: Dataset, tasks: Sequence[int]) -> dict[str, Any]:
    """The other tasks' labels are dropped, or they would become inputs."""
    schema, values = data.schema, settings.model_dump(mode="json")
    paths, kept = {task["name"]: list(task["path"]) for task in values["data"]["tasks"]}, []
    for at, spec in enumerate(data.transform.labels):
        if own := [task % schema.group_count for task in tasks if task // schema.group_count == at]:
            kept.append(spec.model_dump(mode="json", exclude_defaults=True) | {"path": paths.get(spec.name, [])})
            if len(own) < schema.group_count:
                column, names = _sql(data.transform.task_column or "", '"'), (_sql(schema.groups[g], "'") for g in own)
                kept[-1]["where"] = f"({spec.where}) AND " * bool(spec.where) + f"{column} IN ({', '.join(names)})"
    files = [task["path"] for task in kept]
    elsewhere = {spec.label for spec in data.transform.labels if paths.get(spec.name, []) not in files}
    labels = [name for name, why in data.left_out.items() if why != "task column" and name not in elsewhere]
    values["data"] |= {"targets": [], "tasks": kept, "drop": labels}
    if eta := values["weighting"].get("eta"):
        values["weighting"]["eta"] = {name: eta[name] for task in tasks if (name := schema.tasks[task].name) in eta}
    return values


def _sql(text: str, quote: str) -> str:
    return quote + text.replace(quote, 2 * quote) + quote
