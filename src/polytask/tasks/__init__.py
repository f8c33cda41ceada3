"""Defines the kinds of task, one to a file. A kind is a subclass of `Task` in the registry `KINDS`."""

from polytask.core.metric import Metric, Scored
from polytask.tasks.base import KINDS, Task
from polytask.tasks.labels import LabelSummary

__all__ = ["KINDS", "LabelSummary", "Metric", "Scored", "Task"]
