"""Finds the learner that `model=` names."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, cast

from polytask.core.registry import Registry
from polytask.core.settings import Record
from polytask.learners.base import Learner
from polytask.learners.network import NetworkLearner
from polytask.nn import MODELS
from polytask.nn.sizing import checked_with_nulls

_network_learner = cache(NetworkLearner.around)


class Learners(Registry[Learner]):
    """Has the learners that were registered, and one for each architecture in `MODELS`."""

    def _discover(self) -> dict[str, Callable[..., Learner]]:
        return super()._discover() | {name: _network_learner(MODELS[name]) for name in MODELS.names()}

    def __getitem__(self, name: str) -> type[Learner]:
        return cast(type[Learner], self._discover().get(name) or super().__getitem__(name))

    def common(self, name: str) -> type[Record]:
        """Returns the settings that a learner has in common with its family."""
        return self[name].options

    def check(self, settings: Mapping[str, Any], common: type[Record] = Record) -> dict[str, Any]:
        return checked_with_nulls(self, settings, self.common(settings.get("name", "")))


LEARNERS = Learners("model", "polytask.learners.solved.models", "polytask.learners.blend")
"""The learners, by the name that `model=` takes."""


def shares(name: str) -> bool:
    """Says whether a model is one whose tasks learn from each other."""
    return LEARNERS[name].shares or LEARNERS[name].baseline not in (None, name)
