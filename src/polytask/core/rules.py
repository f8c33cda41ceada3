"""The rules that a run or a model was made under, which it carries so that later defaults cannot change it."""

from typing import Self

from polytask.core.backbone_rules import BackboneRules
from polytask.core.column_rules import ColumnRules
from polytask.core.reading_rules import ReadingRules


class Rules(ReadingRules, ColumnRules, BackboneRules):
    """A new run has every rule. A stored file has those that it names, and so none that came after it."""

    @classmethod
    def current(cls) -> Self:
        return cls(**dict.fromkeys(cls.model_fields, True))
