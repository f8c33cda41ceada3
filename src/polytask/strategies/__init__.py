"""Holds a file for each way to order training (`strategy=`). A strategy is a function from a fitter to a Model.

It must be a pure function of the fitter: a resumed run calls it again, and gets the finished stages back.
If it has a setting `source`, the run reads its rows with that model's transform and, unless it has
`new_heads`, keeps that model's tasks.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from polytask.core.registry import Registry
from polytask.trained.model import Model

F = TypeVar("F", bound=Callable[..., Any])

STRATEGIES: Registry[Model] = Registry("strategy", __name__, "polytask.tables.denoising")


@dataclass(frozen=True)
class Traits:
    """Marks a strategy, as its decorator, with what the settings are checked against before any data is read."""

    needs_network: bool = False
    one_task_a_step: bool = False
    needs_validation: bool = False
    needs_rows: bool = False  # in memory, so the run does not stream
    needs_task_column: bool = False
    new_heads: bool = False
    reads_target_rows: bool = False  # those of `data.target_path`
    takes_init: bool = False
    takes_loaders: bool = False  # a user's own, so it reads no rows itself
    fits_errors: bool = False  # of earlier predictions, and so would learn the effect of `data.bias` again
    activation: str | None = None  # what `model.activation=null` becomes

    def __call__(self, strategy: F) -> F:
        strategy.__dict__["traits"] = self
        return strategy

    @staticmethod
    def of(name: str) -> "Traits":
        return getattr(STRATEGIES[name], "traits", Traits())
