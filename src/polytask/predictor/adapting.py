"""Fits a new task from a few rows."""

import copy

import torch

from polytask.columns.known import KNOWN
from polytask.core.errors import PolytaskError, listing, warn
from polytask.nn.adapters import Adaptable
from polytask.objectives.adaptation import adapt
from polytask.tables.cells import categories
from polytask.tables.io.table import Table
from polytask.tables.scoring import read_split
from polytask.tables.transform import Transform

MOST_ROWS = 100_000


def adapted(module: torch.nn.Module, transform: Transform, table: Table) -> tuple[Adaptable, Transform]:
    """Returns a network for the one task that `table` has rows of, and a transform without the task column."""
    start = next((layer for layer in module.modules() if isinstance(layer, Adaptable)), None)
    if start is None:
        raise PolytaskError(
            "Only a model trained with strategy=maml or strategy=learned_optimizer adapts. "
            "To go on from another network, train with strategy=transfer strategy.source=RUN_DIR."
        )
    if table.rows > MOST_ROWS:
        raise PolytaskError(
            f"{table.title} has {table.rows:,} rows; adapting takes {MOST_ROWS:,}. Train on them instead."
        )
    if (column := transform.task_column) and column in table:
        cells = table.db.arrow(f"SELECT {table.read(column, 'text')} FROM {table.relation}").column(0)
        if len(names := categories(cells)[0]) > 1:
            raise PolytaskError(
                f"{table.title} has rows of several tasks ({listing(names, 5)}). Adapt to one at a time."
            )
    if transform.of(KNOWN):
        warn("An adapted model does not use known labels. For that, train with the new task's rows.")
    network = copy.deepcopy(start)
    transform = transform.model_copy(update={"task_column": None})
    rows = read_split(table, network.schema, transform).rows
    network.load_state_dict(network.unpacked(adapt(network, rows, [torch.arange(len(rows))])[0]), strict=False)
    return network.eval(), transform
