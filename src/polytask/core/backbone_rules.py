"""How pretrained models read text and images."""

from polytask.core.settings import Record


class BackboneRules(Record):
    """A part of `Rules`."""
