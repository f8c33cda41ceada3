"""How files and cells are read."""

from polytask.core.settings import Record


class ReadingRules(Record):
    """A part of `Rules`."""
