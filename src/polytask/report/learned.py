"""Writes a run's `learned/`, which has what a model found out about its tasks and columns, as arrays and pictures."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from polytask.core.files import atomic
from polytask.metrics.relations import alike_together, correlation, related_task_sets
from polytask.report.pictures import heat_map
from polytask.store.files import read_stored, write_stored

SHOWN_FEATURES = 40  # those with the largest coefficients
CAPTIONS = {
    "task_correlation": "Correlation between the tasks. Alike ones are placed together.",
    "feature_correlation": "Correlation between the columns, from the feature covariance that the model learned.",
    "coef": "Each task's coefficients.",
    "shared_coef": "The coefficients that all tasks share.",
    "common_coef": "The part of the coefficients whose structure the tasks share.",
    "own_coef": "What each task adds of its own.",
    "outlier_score": "The tasks that depart most from the others.",
}


def write_learned(folder: Path, fits: Mapping[str, Mapping[str, Any]]) -> None:
    """Writes the arrays and their pictures. Labels that were fitted apart get a folder each."""
    described = []
    for number, (label, given) in enumerate(fits.items(), 1):
        subfolder = "." if len(fits) == 1 else f"{number}-" + re.sub(r"\W+", "_", label)[:40]
        arrays = dict(given)
        for kind in ("task", "feature"):
            if f"{kind}_covariance" in arrays:
                arrays[f"{kind}_correlation"] = correlation(arrays[f"{kind}_covariance"])
        with atomic(folder / subfolder / "arrays.npz") as scratch:
            np.savez(scratch, allow_pickle=False, **arrays)
        pictures, tasks = dict(_pictures(arrays)), arrays["tasks"]
        for name, svg in pictures.items():
            with atomic(folder / subfolder / f"{name}.svg") as scratch:
                scratch.write_text(svg, "utf-8")
        task_sets = related_task_sets(arrays["task_correlation"]) if "task_correlation" in arrays else []
        found = {
            "label": label,
            "folder": subfolder,
            "pictures": list(pictures),
            "groups": [tasks[task_set].tolist() for task_set in task_sets],
        }
        if "outliers" in arrays:
            found["outliers"] = tasks[arrays["outliers"]].tolist()
        described.append(found)
    write_stored(folder / "learned.json", {"fits": described})


def read_learned(folder: Path) -> list[dict[str, Any]]:
    return read_stored(folder / "learned.json")["fits"] if (folder / "learned.json").exists() else []


def _pictures(arrays: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    tasks, order = arrays["tasks"], np.arange(len(arrays["tasks"]))
    if len(tasks) > 1 and (related := arrays.get("task_correlation")) is not None:
        order = alike_together(related)
        yield "task_correlation", heat_map(related[order][:, order], tasks[order], tasks[order], 1)
    if "coef" not in arrays:
        return
    shown = np.sort(np.argsort(-np.abs(arrays["coef"]).sum(0), kind="stable")[:SHOWN_FEATURES])
    features = arrays["features"][shown]
    if (related := arrays.get("feature_correlation")) is not None:
        yield "feature_correlation", heat_map(related[shown][:, shown], features, features, 1)
    if "shared_coef" in arrays:
        yield "shared_coef", heat_map(arrays["shared_coef"][shown, None], features, ["shared"])
    for name in [name for name in ("common_coef", "own_coef") if np.any(arrays.get(name))] or ["coef"]:
        yield name, heat_map(arrays[name][order][:, shown].T, features, tasks[order])
    if np.any(arrays.get("outlier_score")):
        worst = np.argsort(-arrays["outlier_score"], kind="stable")[:20]
        yield "outlier_score", heat_map(arrays["outlier_score"][worst, None], tasks[worst], ["score"])
