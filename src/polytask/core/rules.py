"""The rules that a run or a model was made under, which it carries so that later defaults cannot change it."""

from typing import Self

from polytask.core.backbone_rules import BackboneRules
from polytask.core.column_rules import ColumnRules
from polytask.core.reading_rules import ReadingRules


class Rules(ReadingRules, ColumnRules, BackboneRules):
    """A new run has every rule. A stored file has those that it names, and so none that came after it."""

    copies_stay_together: bool = False  # in a random split
    where_is_no_input: bool = False
    late_tasks_train: bool = False  # those whose first labels are in the validation period
    scales_follow_weights: bool = False  # a label's mean and deviation
    tasks_scale_apart: bool = False  # the values of a task column, where their labels differ in size
    monitor_weighs_tasks: bool = False
    calibrates: bool = False  # with `calibrate=null`
    ranks_negatives: bool = False  # as the field of a Task

    @classmethod
    def current(cls) -> Self:
        return cls(**dict.fromkeys(cls.model_fields, True))
