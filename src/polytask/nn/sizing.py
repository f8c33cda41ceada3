"""`model.hidden`, `model.dropout` and `model.activation` at null: the values that suit a table's shape."""

from collections.abc import Mapping
from typing import Any

from polytask.core.registry import Registry
from polytask.core.settings import Record
from polytask.nn.base import MODELS
from polytask.schema import Schema

SIZED = ("hidden", "dropout", "activation")
SMALL_TABLE = 30_000  # labelled rows. A larger table keeps the narrow network, which is faster
DROPOUT = 0.15
ROWS_TO_WIDEN = 200  # of each task
TASKS_TO_WIDEN, TASKS_TO_NARROW = 64, 500


def checked_with_nulls(registry: Registry[Any], settings: Mapping[str, Any], common: type[Record]) -> dict[str, Any]:
    """`Registry.check`, which leaves those at null."""
    fields = registry.fields(settings.get("name", "")) | common.model_fields
    nulls = {key: None for key in SIZED if key in fields and settings.get(key, "") is None}
    return Registry.check(registry, {key: each for key, each in settings.items() if key not in nulls}, common) | nulls


def sized(model: Mapping[str, Any], schema: Schema, rows: int = SMALL_TABLE) -> dict[str, Any]:
    """The layers are the architecture's own default: twice as wide on a small table, half as wide for very many tasks.

    Much of a network exists once for each task, so it is widened only where each task has the rows to fill it.
    """
    fields, tasks, is_small = MODELS.fields(model["name"]), len(schema.tasks), rows < SMALL_TABLE
    widens = is_small and tasks <= TASKS_TO_WIDEN and rows / schema.group_count >= ROWS_TO_WIDEN
    factor = 2 if widens else 0.5 if tasks > TASKS_TO_NARROW else 1
    model = dict(model)
    if model.get("hidden", "") is None and isinstance(default := fields["hidden"][1], tuple):
        model["hidden"] = [max(int(factor * size), 1) for size in default]
    if model.get("dropout", "") is None:
        model["dropout"] = DROPOUT if is_small else 0.0
    if model.get("activation", "") is None:
        model["activation"] = "silu" if is_small else "relu"
    return model
