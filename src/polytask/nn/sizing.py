"""Suits `model.hidden`, `model.dropout` and `model.activation` to a table's shape, where they are null."""

from collections.abc import Mapping
from typing import Any

from polytask.core.registry import Registry
from polytask.core.settings import Record
from polytask.nn.base import MODELS
from polytask.schema import Schema

SIZED = ("hidden", "dropout", "activation")
BY_SHAPE: dict[str, Any] = dict.fromkeys(SIZED)
SMALL_TABLE = 30_000  # labelled rows. A larger table keeps the narrow network, which is faster
DROPOUT = 0.15
ROWS_TO_WIDEN = 200  # of each task
TASKS_TO_WIDEN, TASKS_TO_NARROW = 64, 500


def checked_with_nulls(registry: Registry[Any], settings: Mapping[str, Any], common: type[Record]) -> dict[str, Any]:
    """Checks a model's settings and fills in its defaults. Those that suit themselves to a table may stay null."""
    name = settings.get("name", "")
    if name in MODELS.names():
        settings = {**vars(MODELS[name]).get("default_settings", {}), **settings}
    fields = registry.fields(name) | common.model_fields
    nulls = {key: None for key in SIZED if key in fields and settings.get(key, "") is None}
    stated = {key: value for key, value in settings.items() if key not in nulls}
    return Registry.check(registry, stated, common) | nulls


def sized(model: Mapping[str, Any], schema: Schema, rows: int = SMALL_TABLE) -> dict[str, Any]:
    """Returns the settings with a value in place of each null.

    The layers are those in the architecture's signature: twice as wide on a small table, and half as wide for very many
    tasks. Much of a network exists once for each task, so it is widened only where each task has the rows to fill it.
    """
    tasks = len(schema.tasks)
    is_small = rows < SMALL_TABLE
    widens = is_small and tasks <= TASKS_TO_WIDEN and rows / schema.group_count >= ROWS_TO_WIDEN
    factor = 2 if widens else 0.5 if tasks > TASKS_TO_NARROW else 1
    model = dict(model)
    if model.get("hidden", "") is None and isinstance(default := MODELS.fields(model["name"])["hidden"][1], tuple):
        model["hidden"] = [max(int(factor * size), 1) for size in default]
    if model.get("dropout", "") is None:
        model["dropout"] = DROPOUT if is_small else 0.0
    if model.get("activation", "") is None:
        model["activation"] = "silu" if is_small else "relu"
    return model
