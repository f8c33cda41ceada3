"""How columns become features."""

from polytask.core.settings import Record


class ColumnRules(Record):
    """A part of `Rules`."""

    keeps_far_values: bool = False  # as features of their own; placeholders and rounding errors set no scale
