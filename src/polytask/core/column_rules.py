"""How columns become features."""

from polytask.core.settings import Record


class ColumnRules(Record):
    """A part of `Rules`."""

    keeps_far_values: bool = False  # as features of their own; placeholders and rounding errors set no scale
    keeps_case: bool = False  # of codes such as AA and Aa, of ids, and of the n-grams of a verbatim text
    keeps_long_lists: bool = False  # there is room for longer ones than training had, and order decides nothing
    keeps_ranks: bool = False  # whole numbers that all differ are an input, unless they count the rows
