"""The models that `model=auto` tries, cheap ones first, and the tables that each suits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from polytask.core.errors import PolytaskError, suggest
from polytask.core.rules import Rules
from polytask.learners.registry import LEARNERS
from polytask.learners.solved.base import DesignOptions
from polytask.nn import MODELS
from polytask.nn.network import ModelOptions
from polytask.nn.sizing import SIZED, SMALL_TABLE
from polytask.tables.dataset import TableDataset
from polytask.tables.design import Design

MOST_LINEAR_WORK = 2e10  # rows, or ten times the coefficients if they are more, times the squared columns
MOST_OWN_EXPERTS = 200
KERNEL_ROWS, KERNEL_OUTPUTS, KERNEL_COLUMNS = 10_000, 30, range(300, 3000)
BY_SHAPE = dict.fromkeys(SIZED) | {"routing": False}


def _has_task_column(data: TableDataset) -> bool:
    return bool(data.schema.groups)


def _has_several_outputs(data: TableDataset) -> bool:
    return not data.schema.groups and data.schema.offsets[-1] > 1


def _has_times_to_events(data: TableDataset) -> bool:
    """No other solved model takes those."""
    return any(target.label_shape for target in data.schema.targets)


def _is_wide_and_short(data: TableDataset) -> bool:
    """Spectra, fingerprints and embeddings are such tables."""
    numbers = data.schema.numeric + data.schema.widths.get("vectors", 0)
    is_small = data.labelled_rows <= KERNEL_ROWS and data.schema.offsets[-1] <= KERNEL_OUTPUTS
    return is_small and not data.schema.groups and numbers in KERNEL_COLUMNS


def _rewards_own_experts(data: TableDataset) -> bool:
    """On small tables, PLE adds nothing to the shared trunk."""
    is_varied = data.labelled_rows >= SMALL_TABLE or _has_task_column(data)
    return is_varied and len(data.schema.tasks) <= MOST_OWN_EXPERTS


@dataclass(frozen=True)
class Candidate:
    model: dict[str, Any]
    applies: Callable[[TableDataset], bool] = lambda data: True
    is_linear: bool = False  # so it cannot stop when its time is up


PORTFOLIO = {
    "extra_trees": Candidate({"name": "extra_trees", "trees": 60}),
    "ridge": Candidate({"name": "ridge", "clip": "typos"}, is_linear=True),
    "shared_ridge": Candidate({"name": "shared_ridge", "clip": "typos"}, _has_task_column, is_linear=True),
    "glm": Candidate({"name": "glm", "clip": "typos"}, _has_times_to_events, is_linear=True),
    "kernel_ridge": Candidate({"name": "kernel_ridge"}, _is_wide_and_short),
    "lightgbm": Candidate({"name": "lightgbm", "patience": 30}),
    "mtfl": Candidate(
        {"name": "mtfl", "clip": "typos", "max_iter": 300, "tol": 1e-4}, _has_several_outputs, is_linear=True
    ),
    "ple": Candidate({"name": "ple", **BY_SHAPE}, _rewards_own_experts),
    "shared_bottom": Candidate({"name": "shared_bottom", **BY_SHAPE, "hidden": [128] * 3, "tower": [], "members": 4}),
}


def portfolio_for(data: TableDataset) -> tuple[list[str], dict[str, str]]:
    """Returns the models to try, and the reason for each that would apply but is left out."""
    width = Design(data.schema, DesignOptions().levels, []).width
    work = max(data.labelled_rows, 10 * width * len(data.schema.tasks)) * width**2
    names = [name for name, candidate in PORTFOLIO.items() if candidate.applies(data)]
    too_slow = [name for name in names if PORTFOLIO[name].is_linear and work > MOST_LINEAR_WORK]
    left_out = dict.fromkeys(too_slow, f"It would be slow on {width:,} columns.")
    return [name for name in names if name not in too_slow], left_out


def named_models(names: Sequence[str], rules: Rules | None = None) -> dict[str, dict[str, Any]]:
    """Returns their checked settings. A model from outside the portfolio has its usual defaults."""
    known = [name for name in LEARNERS.names() if not LEARNERS[name].own_folds]  # a member runs on one fold
    if unknown := [name for name in names if name not in known]:
        raise PolytaskError(f"Unknown model {unknown[0]!r} in model.portfolio. {suggest(unknown[0], known)}")
    models = {name: PORTFOLIO[name].model if name in PORTFOLIO else {"name": name} for name in names}
    if rules and not rules.members_take_defaults:
        models |= {
            name: MODELS.check(models[name], ModelOptions)
            for name in MODELS.names()
            if name in models.keys() - PORTFOLIO
        }
    if rules and not rules.keeps_far_values:
        models = {name: model | {"clip": True} if "clip" in model else model for name, model in models.items()}
    return {name: LEARNERS.check(model) for name, model in models.items()}
