"""The models that `model=auto` tries, cheap ones first, and the tables that each suits."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from polytask.core.errors import PolytaskError, suggest
from polytask.learners.registry import LEARNERS
from polytask.learners.settings import AnySettings
from polytask.learners.solved.base import DesignOptions
from polytask.learners.solved.models.kernel_ridge import WIDE
from polytask.nn import MODELS
from polytask.nn.network import ModelOptions
from polytask.nn.sizing import BY_SHAPE, SMALL_TABLE
from polytask.tables.dataset import TableDataset
from polytask.tables.design import Design

MOST_LINEAR_WORK = 2e10  # rows, or ten times the coefficients if they are more, times the squared columns
MOST_OWN_EXPERTS = 200
KERNEL_ROWS, WIDE_KERNEL_ROWS, KERNEL_OUTPUTS, KERNEL_COLUMNS = 3000, 10_000, 30, 3000
LONG_TAIL = 1.5  # the labels' skewness
NETWORK = BY_SHAPE | {"routing": False}
QUICK_TREES = {"patience": 20, "lr": 0.08, "leaves": 15, "feature_fraction": None, "bins": 63}
STEADY_TREES = {"row_fraction": 0.7, "min_leaf": 10, "l2": 5.0}
# A network's steps on a small table cost more than their arithmetic, so it takes few large ones.
STEPS_AN_EPOCH, BATCH_SIZES, PATIENCE = 20, (64, 256), 8


def _has_task_column(data: TableDataset) -> bool:
    return bool(data.schema.groups)


def _suits_a_kernel(data: TableDataset) -> bool:
    """Takes a short table, or a longer one that is wide, as spectra, fingerprints and embeddings are."""
    width = _width(data)
    is_short = data.labelled_rows <= (WIDE_KERNEL_ROWS if width >= 3 * WIDE else KERNEL_ROWS)
    is_small = data.schema.offsets[-1] <= KERNEL_OUTPUTS and width <= KERNEL_COLUMNS
    return is_short and is_small and not data.schema.groups


def _rewards_own_experts(data: TableDataset) -> bool:
    """On small tables, PLE adds nothing to the shared trunk."""
    is_varied = data.labelled_rows >= SMALL_TABLE or _has_task_column(data)
    return is_varied and len(data.schema.tasks) <= MOST_OWN_EXPERTS


def for_any_target(data: TableDataset, target: int) -> bool:
    return True


def _is_beyond_least_squares(data: TableDataset, target: int) -> bool:
    return not data.schema.targets[target].least_squares


def _has_a_long_tail(data: TableDataset, target: int) -> bool:
    rows = data.train.rows
    labels = rows.labels[rows.observed[:, target], target].double().numpy()
    return bool(len(labels) and np.mean((labels - labels.mean()) ** 3) > LONG_TAIL * labels.std() ** 3)


@dataclass(frozen=True)
class Candidate:
    model: dict[str, Any]
    applies: Callable[[TableDataset], bool] = lambda data: True
    is_for: Callable[[TableDataset, int], bool] = for_any_target  # among the targets that it can fit
    when_small: dict[str, Any] = field(default_factory=dict)  # what differs on a small table
    is_linear: bool = False  # so it cannot stop when its time is up


PORTFOLIO = {
    "extra_trees": Candidate({"name": "extra_trees", "trees": 60}),
    "ridge": Candidate({"name": "ridge", "clip": "typos"}, is_linear=True),
    "shared_ridge": Candidate({"name": "shared_ridge", "clip": "typos"}, _has_task_column, is_linear=True),
    "glm": Candidate({"name": "glm", "clip": "typos"}, is_for=_is_beyond_least_squares, is_linear=True),
    "kernel_ridge": Candidate({"name": "kernel_ridge"}, _suits_a_kernel),
    "lightgbm": Candidate({"name": "lightgbm", "patience": 30}, when_small=QUICK_TREES | STEADY_TREES),
    "root_lightgbm": Candidate(
        {"name": "root_lightgbm", "patience": 30}, is_for=_has_a_long_tail, when_small=QUICK_TREES
    ),
    "ple": Candidate({"name": "ple", **NETWORK}, _rewards_own_experts),
    "shared_bottom": Candidate(
        {"name": "shared_bottom", **NETWORK, "hidden": [128] * 3, "tower": [], "members": 4}, when_small={"members": 1}
    ),
}


def portfolio_for(data: TableDataset) -> tuple[list[str], dict[str, str]]:
    """Returns the models to try, and the reason for each that would apply but is left out."""
    width, targets = _width(data), data.schema.targets
    work = max(data.labelled_rows, 10 * width * len(data.schema.tasks)) * width**2
    names = [name for name, candidate in PORTFOLIO.items() if candidate.applies(data)]
    names = [name for name in names if any(PORTFOLIO[name].is_for(data, at) for at in range(len(targets)))]
    too_slow = [name for name in names if PORTFOLIO[name].is_linear and work > MOST_LINEAR_WORK]
    left_out = dict.fromkeys(too_slow, f"It would be slow on {width:,} columns.")
    return [name for name in names if name not in too_slow], left_out


def _width(data: TableDataset) -> int:
    return Design(data.schema, DesignOptions().levels, []).width


def _is_small(data: TableDataset) -> bool:
    return data.labelled_rows < SMALL_TABLE and data.rules.members_suit_small_tables


def named_models(names: Sequence[str], data: TableDataset | None = None) -> dict[str, dict[str, Any]]:
    """Returns their checked settings. A model from outside the portfolio has its usual defaults."""
    known = [name for name in LEARNERS.names() if not LEARNERS[name].own_folds]  # a member runs on one fold
    if unknown := [name for name in names if name not in known]:
        raise PolytaskError(f"Unknown model {unknown[0]!r} in model.portfolio. {suggest(unknown[0], known)}")
    models = {name: PORTFOLIO[name].model if name in PORTFOLIO else {"name": name} for name in names}
    if data and _is_small(data):
        models |= {name: models[name] | PORTFOLIO[name].when_small for name in models.keys() & PORTFOLIO}
    if data and not data.rules.members_take_defaults:
        models |= {
            name: MODELS.check(models[name], ModelOptions)
            for name in MODELS.names()
            if name in models.keys() - PORTFOLIO
        }
    if data and not data.rules.keeps_far_values:
        models = {name: model | {"clip": True} if "clip" in model else model for name, model in models.items()}
    return {name: LEARNERS.check(model) for name, model in models.items()}


def with_large_steps(settings: AnySettings, data: TableDataset) -> AnySettings:
    """Fills in the batch size and the patience of the networks on a small table, unless the user has."""
    if not _is_small(data) or settings.data["batch_size"]:
        return settings
    size = int(np.clip(2 ** round(math.log2(max(data.labelled_rows, 1) / STEPS_AN_EPOCH)), *BATCH_SIZES))
    steps = max(data.labelled_rows / size, 1)
    patience = settings.patience or max(PATIENCE, math.ceil(PATIENCE * PATIENCE / steps))  # for very short epochs
    return settings.model_copy(update={"data": settings.data | {"batch_size": size}, "patience": patience})
