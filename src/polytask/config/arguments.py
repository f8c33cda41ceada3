"""Turns the arguments of the Python entry points into settings."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torch.utils.data import DataLoader

from polytask.config.app import ConfigLocation
from polytask.config.assignments import Assignments, choice_of, is_hydra_key, nested
from polytask.config.composing import config_for, settings_of, with_file
from polytask.config.names import from_python
from polytask.config.settings import Settings
from polytask.config.sweepers import without_search
from polytask.core.errors import PolytaskError
from polytask.core.settings import column_names
from polytask.learners import LEARNERS
from polytask.learners.settings import LOADERS
from polytask.loaders.tasks import stated_tasks
from polytask.tables.catalogue import SOURCES
from polytask.tables.io.loading import paths_in
from polytask.tables.joins import without_frames
from polytask.tables.spec import TableSpec
from polytask.training.targets import TARGET


class Arguments(NamedTuple):
    frames: dict[str, Any]  # tables in memory, by the `data.` key that they stand for
    table: dict[str, Any]  # the other `data.` settings, without that prefix
    others: dict[str, Any]


def sorted_arguments(data: Any, targets: Sequence[str] | str, settings: Mapping[str, Any]) -> Arguments:
    if _has_loaders(data, settings):
        return _of_loaders(data, targets, dict(settings))
    _require_names(data, targets)
    if data is not None and (twice := settings.keys() & {"path", "data.path"}):
        raise PolytaskError(f"The table is given twice, as the first argument and as {min(twice)}. Remove one.")
    given: dict[str, Any] = {} if data is None else {"path": data}
    if named := column_names(targets, data):
        given["targets"] = named
    given |= settings
    frames = {key: given.pop(key) for key in SOURCES if given.get(key) is not None and paths_in(given[key]) is None}
    if given.get("join") is not None:
        given["join"], side_frames = without_frames(given["join"])
        frames |= side_frames
    table = {key: from_python(key, given.pop(key), data) for key in list(given) if key in TableSpec.model_fields}
    return Arguments(frames, table, given)


def _has_loaders(data: Any, settings: Mapping[str, Any]) -> bool:
    is_split = isinstance(data, Mapping) and isinstance(data.get("train"), DataLoader | Mapping)
    return "backbone" in settings or is_split or isinstance(data, DataLoader) or hasattr(data, "train_dataloader")


def _of_loaders(data: Any, targets: Any, settings: dict[str, Any]) -> Arguments:
    """Keeps the objects apart, as frames are. A `_target_` in place of one stays a setting."""
    if targets:
        raise PolytaskError(
            'targets names a table\'s columns. With a backbone, give tasks=[{"name": ..., "kind": ...}].'
        )
    given = {"loaders": data, "backbone": settings.pop("backbone", None), "tasks": settings.pop("tasks", None)}
    named = {key: value for key, value in given.items() if isinstance(value, Mapping) and TARGET in value}
    objects = {key: value for key, value in given.items() if value is not None and key not in named}
    of_data = dict(named.get("loaders", {"name": LOADERS} if "loaders" in objects else {}))
    if "tasks" in objects:
        of_data["tasks"] = from_python("tasks", [task.stored() for task in stated_tasks(objects["tasks"])], None)
    return Arguments(objects, of_data, settings | ({"backbone": named["backbone"]} if "backbone" in named else {}))


def fit_assignments(table: Mapping[str, Any], others: Mapping[str, Any]) -> tuple[Assignments, ConfigLocation]:
    """Joins the `data.` settings in `table` with the `others`, of which `config_dir` stands for --config-dir."""
    settings = dict(others)
    location = ConfigLocation.of(settings.pop("config_dir", None))
    return nested({"data": table} | settings), location


def refuse_hydra_keys(settings: Mapping[str, Any], has_jobs: bool) -> None:
    """Refuses the `hydra.` keys that Python calls ignore. Hydra only launches jobs for a caller that `has_jobs`."""
    keys = [key.lstrip("+~") for key in nested(settings) if is_hydra_key(key)]
    if of_folders := [key for key in keys if key.startswith(("hydra.run", "hydra.sweep", "hydra.mode"))]:
        raise PolytaskError(f"{of_folders[0]} is for the command line. Remove it, and name a folder with run_dir=DIR.")
    of_jobs = [key for key in keys if key not in ("hydra.searchpath", "hydra/launcher")]
    if of_jobs and not has_jobs:
        raise PolytaskError(f"{of_jobs[0]} would have no effect: fit starts Hydra jobs only for a launcher. Remove it.")


def settings_for_fit(
    given: Assignments, location: ConfigLocation, has_table: bool, has_val_frame: bool, run_dir: Any
) -> Settings:
    given = with_python_defaults(given, location, has_table, has_val_frame, run_dir)
    settings = settings_of(without_search(config_for(given, location)))
    if not settings.fold_count and set(choice_of(given, "hydra/launcher")) - {"basic"}:
        raise PolytaskError("hydra/launcher starts the folds of a run, and this has none. Remove it, or set folds.")
    return settings


def with_python_defaults(
    given: Assignments, location: ConfigLocation, has_table: bool, has_val_frame: bool, run_dir: Any
) -> Assignments:
    """Makes the data a table and the logger `csv`, unless a config file or an experiment says otherwise."""
    if (has_table or not given.keys() & {"config", "experiment"}) and f"data.{TARGET}" not in given:
        given = {"data": ["table"]} | given
    if run_dir:
        given = {"hydra.run.dir": [Path(run_dir)]} | given
    given = with_file(given, location)
    if not choice_of(given, "logger"):
        choices = config_for(given, location).hydra.runtime.choices if "experiment" in given else {"logger": "wandb"}
        if choices.get("logger") == "wandb":  # the command line's default
            given = {"logger": ["csv"]} | given
    are_blends = {name in LEARNERS.names() and LEARNERS[name].own_folds > 0 for name in choice_of(given, "model")}
    # As with a file in `data.val_path`, which the settings see for themselves.
    if has_val_frame and "experiment" not in given and are_blends != {True}:
        given = {"refit": [False]} | given
    return given


def _require_names(data: Any, targets: Any) -> None:
    """Refuses scikit-learn's fit(X, y), which gives values where names belong."""
    is_array = hasattr(data, "shape") and not hasattr(data, "columns")
    is_matrix = len(getattr(targets, "shape", ())) > 1
    if is_array or is_matrix or _has_one_per_row(data, column_names(targets, data)):
        raise PolytaskError(
            "fit takes one table that holds both inputs and labels, and the names of its label columns; not arrays "
            'X and y. Put them together: polytask.fit(pandas.DataFrame(X).assign(y=y), targets=["y"]).'
        )


def _has_one_per_row(frame: Any, targets: Sequence[Any]) -> bool:
    if not hasattr(frame, "shape") or len(targets) != frame.shape[0] or len(targets) < 2:
        return False
    names = set(map(str, getattr(frame, "column_names", frame.columns)))
    return len(names.intersection(map(str, targets))) < len(targets) / 2
