"""How columns become features."""

from polytask.core.settings import Record


class ColumnRules(Record):
    """A part of `Rules`."""
