"""The settings of `model=auto`. run/auto/ does its work."""

from dataclasses import dataclass
from typing import Any, ClassVar

from polytask.core.registry import Registry
from polytask.core.settings import Names, Positive, Record

BLENDS: Registry[Any] = Registry("model", __name__)


@BLENDS.register("auto")
@dataclass(kw_only=True)
class Auto:
    """A blend of several models, weighted for each task on out-of-fold predictions."""

    options: ClassVar = Record
    seconds: Positive = 600
    portfolio: Names = ()
