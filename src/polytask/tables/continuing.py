"""Describes a model that exists, for which new rows are prepared."""

from typing import NamedTuple

from polytask.schema import Schema
from polytask.tables.transform import Transform


class Base(NamedTuple):
    """Holds a model whose inputs stay as they are, as its tasks do unless others replace them."""

    schema: Schema
    transform: Transform
    keeps_tasks: bool = True
    grows: bool = False  # its vocabularies gain the new categories
