"""Opens data sets by name. Each only finds or makes a table, which is then prepared as a user's file is."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from polytask.core.errors import PolytaskError
from polytask.core.registry import Registry
from polytask.core.settings import checked
from polytask.tables.io.loading import files_at
from polytask.tables.spec import TableSpec

SOURCES = ("path", "val_path", "test_path", "unlabelled_path", "target_path")

# A data set returns `data.` settings. Under the keys in SOURCES it may return frames as well as paths.
DATASETS: Registry[dict[str, Any]] = Registry("data", "polytask.tables.datasets")


def open_dataset(settings: Mapping[str, Any], frames: Mapping[str, Any]) -> tuple[TableSpec, dict[str, Any]]:
    """Returns the table settings and the frames for checked `data.` settings. What the user set wins."""
    chosen = {key: value for key, value in settings.items() if key in TableSpec.model_fields}
    own = {key: value for key, value in DATASETS.build(settings).items() if not chosen.get(key)}
    if chosen.get("targets"):
        own.pop("tasks", None)
    if chosen.get("tasks"):
        own.pop("targets", None)
    sources = {key: own.pop(key) for key in SOURCES if key in own}
    return checked(TableSpec, chosen | own, "data"), sources | dict(frames)


def has_own_files(settings: Mapping[str, Any]) -> bool:
    """Tells whether checked `data.` settings name training files, and all the files that they name are there."""
    training = [*settings["path"], *(path for task in settings["tasks"] for path in task["path"])]
    sides = [path for side in settings["join"] for path in side["path"]]
    try:
        for path in (*training, *sides, *(path for key in SOURCES for path in settings[key])):
            files_at(Path(path))
    except PolytaskError:
        return False
    return bool(training)
