"""Describes a model that exists, for which new rows are prepared."""

from typing import NamedTuple

from polytask.schema import Schema
from polytask.tables.inputs.transform import Transform


class Base(NamedTuple):
    """The model's inputs stay as they are. So do its tasks, unless others replace them."""

    schema: Schema
    transform: Transform
    keeps_tasks: bool = True
    grows: bool = False  # its vocabularies gain the new categories
