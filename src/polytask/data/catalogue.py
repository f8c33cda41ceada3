"""Data sets by name. Each one only finds or makes a table, which then takes the pipeline of a user's file."""

from collections.abc import Mapping
from typing import Any

from polytask.core.registry import Registry
from polytask.core.settings import checked
from polytask.data.spec import TableSpec

SOURCES = ("path", "val_path", "test_path", "unlabelled_path", "target_path")

# A data set returns `data.` settings. Under the keys in SOURCES it may return frames as well as paths.
DATASETS: Registry[dict[str, Any]] = Registry("data", "polytask.data.datasets")


def open_dataset(settings: Mapping[str, Any], frames: Mapping[str, Any]) -> tuple[TableSpec, dict[str, Any]]:
    """The table settings and the frames for checked `data.` settings. What the user set wins."""
    chosen = {key: value for key, value in settings.items() if key in TableSpec.model_fields}
    own = {key: value for key, value in DATASETS.build(settings).items() if not chosen.get(key)}
    if chosen.get("targets"):
        own.pop("tasks", None)
    if chosen.get("tasks"):
        own.pop("targets", None)
    sources = {key: own.pop(key) for key in SOURCES if key in own}
    return checked(TableSpec, chosen | own, "data"), sources | dict(frames)
