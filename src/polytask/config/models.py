"""`model=` names a network, a solved model (linear, Gaussian process, trees) or a blend. Each has its registry."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from polytask.config.auto import BLENDS
from polytask.core.registry import Registry
from polytask.core.settings import Record
from polytask.learners.solved.base import SOLVED, DesignOptions
from polytask.nn import MODELS
from polytask.nn.network import ModelOptions
from polytask.nn.sizing import checked_with_nulls
from polytask.tasks.base import Task


def is_network(name: str) -> bool:
    return name in MODELS.names()


def is_blend(name: str) -> bool:
    return name in BLENDS.names()


def baseline_of(name: str) -> str | None:
    """The model of its kind that shares nothing. None for a baseline that is such a model of a kind of its own."""
    if is_network(name):
        return "single_task"
    model = ALL_MODELS[name]
    return getattr(model, "baseline", "ridge") if getattr(model, "shares", True) else None


def shares(name: str) -> bool:
    """Whether a model's tasks learn from each other."""
    return baseline_of(name) not in (None, name)


def can_train_alone(model: Mapping[str, Any], tasks: Sequence[Task]) -> bool:
    """A model for funnels cannot, on tasks that have none."""
    needs_funnel = getattr(ALL_MODELS[model["name"]], "needs_funnel", False) or model.get("entire_space")
    return not needs_funnel or any(task.given for task in tasks)


class AllModels(Registry[Any]):
    def _discover(self) -> dict[str, Callable[..., Any]]:
        self._entries = BLENDS._discover() | SOLVED._discover() | MODELS._discover()
        return self._entries

    def common(self, name: str) -> type[Record]:
        """The settings that every model of its kind takes."""
        return ModelOptions if is_network(name) else getattr(self[name], "options", DesignOptions)

    def check(self, settings: Mapping[str, Any], common: type[Record] = Record) -> dict[str, Any]:
        return checked_with_nulls(self, settings, self.common(settings.get("name", "")))


ALL_MODELS = AllModels("model")
