"""Turns an estimator's parameters into the arguments of `polytask.fit`."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

from sklearn.utils import check_random_state

from polytask.core.errors import InputError, suggest
from polytask.core.settings import as_list

FEWEST_ROWS_TO_VALIDATE = 10
# Keys of `polytask.fit` that the estimator fills in, and from what.
TAKEN = {"data": "X", "path": "X", "targets": "Y", "model": "the parameter model", "seed": "random_state"}


def checked_settings(settings: Any) -> dict[str, Any]:
    if not isinstance(settings, Mapping | None):
        raise InputError(f'settings is a dict of arguments for polytask.fit, such as {{"folds": 5}}, not {settings!r}.')
    given = dict(settings or {})
    if key := next((key for key in TAKEN if key in given), None):
        raise InputError(f"settings may not hold {key!r}, which comes from {TAKEN[key]}. Remove it.")
    if not isinstance(given.get("split", {}), Mapping):
        raise InputError('settings["split"] is a dict, such as {"by": "group", "column": "patient"}.')
    return given


def seed_from(random_state: Any) -> int:
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31 - 1))


def split_for(validation_fraction: float | None, labelled_rows: int, seed: int) -> dict[str, Any]:
    """Holds out no row for testing, which is the job of the cross-validation around the estimator."""
    is_tiny = validation_fraction is None and labelled_rows < FEWEST_ROWS_TO_VALIDATE
    return {"val": 0 if is_tiny else validation_fraction, "test": 0, "seed": seed}


def task_options(entries: Any, names: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Returns the entries of the setting `tasks` by name. Each adds keys such as `class_weight` to one label's task."""
    options = {}
    for entry in as_list(entries):
        name = entry.get("name") if isinstance(entry, Mapping) else entry
        if name not in names:
            raise InputError(f'Y has no column {name!r} (settings["tasks"]). {suggest(name, names)}')
        options[str(name)] = dict(entry) if isinstance(entry, Mapping) else {}
    return options


def texts_in(value: Any) -> set[str]:
    """Collects every key and text in nested settings, and so every column that they name."""
    if isinstance(value, str):
        return {value}
    if isinstance(value, Mapping):
        return texts_in([*value.keys(), *value.values()])
    return {text for inner in value for text in texts_in(inner)} if isinstance(value, Iterable) else set()


def with_key(settings: Any, path: Sequence[str], value: Any) -> Any:
    """Copies nested settings, with a value at the end of `path`. An option's name stands for {"name": name}."""
    if not path:
        return value
    outer = {"name": settings} if isinstance(settings, str) else dict(settings or {})
    return outer | {path[0]: with_key(outer.get(path[0]), path[1:], value)}
