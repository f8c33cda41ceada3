"""The models that `model=auto` tries, cheap ones first, and the tables that each suits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from polytask.config.models import ALL_MODELS, is_blend
from polytask.core.errors import PolytaskError, suggest
from polytask.data.dataset import Dataset
from polytask.nn.design import Design
from polytask.solving.base import DesignOptions

MOST_LINEAR_WORK = 2e10  # rows times squared columns: the linear models cannot stop early
MOST_OWN_EXPERTS = 50


def _always(data: Dataset) -> str | None:
    return None


def _if_narrow(data: Dataset) -> str | None:
    width = Design(data.schema, DesignOptions().levels, []).width
    work = max(data.labelled_rows, width * len(data.schema.tasks) * 10) * width**2
    return "It would be slow on so many columns." if work > MOST_LINEAR_WORK else None


def _if_few_tasks(data: Dataset) -> str | None:
    return "It would be slow on so many tasks." if len(data.schema.tasks) > MOST_OWN_EXPERTS else None


@dataclass(frozen=True)
class Candidate:
    model: dict[str, Any]
    why_not: Callable[[Dataset], str | None] = _always


SIZED = {"hidden": None, "dropout": None, "activation": None}
TRUNK = {"name": "shared_bottom", **SIZED, "hidden": [128, 128, 128], "tower": []}
PORTFOLIO = {
    "extra_trees": Candidate({"name": "extra_trees", "trees": 60}),
    "ridge": Candidate({"name": "ridge"}, _if_narrow),
    "lightgbm": Candidate({"name": "lightgbm", "patience": 30}),
    "lgbx": Candidate(
        {"name": "lightgbm", "patience": 30, "random_splits": True, "leaves": 12, "lr": 0.08, "feature_fraction": 0.5}
    ),
    "shared_bottom": Candidate(TRUNK),
    "tabm": Candidate(TRUNK | {"members": 6}),
    "ple": Candidate({"name": "ple", **SIZED}, _if_few_tasks),
    "mtfl": Candidate({"name": "mtfl", "max_iter": 300, "tol": 1e-4}, _if_narrow),
}


def named_models(names: Sequence[str]) -> dict[str, dict[str, Any]]:
    """The checked settings of `model.portfolio`, or of the whole portfolio. Any other model has its class's defaults."""
    known = [*PORTFOLIO, *(name for name in ALL_MODELS.names() if not is_blend(name))]
    for name in (name for name in names if name not in known):
        raise PolytaskError(f"Unknown model {name!r} in model.portfolio. {suggest(name, known)}")
    return {
        name: ALL_MODELS.check(PORTFOLIO[name].model if name in PORTFOLIO else {"name": name})
        for name in names or PORTFOLIO
    }


def unsuited(data: Dataset) -> dict[str, str]:
    """The candidates that this table rules out, each with the reason."""
    return {name: reason for name, each in PORTFOLIO.items() if (reason := each.why_not(data))}
