"""The rules that a run or a model was made under, which it carries so that later defaults cannot change it."""

from typing import Self

from polytask.core.settings import Record


class Rules(Record):
    """A new run has every rule. A stored file has those that it names, and so none that came after it."""

    # How files and cells are read.
    whole_headers: bool = False  # a header may have several rows, and a pandas index is no input
    object_fields: bool = False  # each field of a nested object is a column
    lone_cells_left_out: bool = False  # a column with one cell filled, such as a remark, is no input
    signs_are_classes: bool = False  # the label - beside +, which is the positive class
    labels_typed_once: bool = False  # a label of numbers in training is one in every file
    dates_in_words: bool = False  # with a weekday, a zone or "2nd of"
    numbers_among_text: bool = False  # an input with limits such as <0.5, or with a word such as ND, is still numbers

    # How columns become features.
    keeps_far_values: bool = False  # as features of their own; placeholders and rounding errors set no scale
    keeps_case: bool = False  # of codes such as AA and Aa, of ids, and of the n-grams of a verbatim text
    keeps_long_lists: bool = False  # there is room for longer ones than training had, and order decides nothing
    keeps_ranks: bool = False  # whole numbers that all differ are an input, unless they count the rows
    where_is_no_input: bool = False

    # Texts take all the steps of sentence-transformers. Pictures keep their 16 bits, and are neither masked nor mirrored.
    reads_backbones_whole: bool = False
    # A run's fingerprint has the cells that a backbone encoded, and not the vectors that it made of them.
    fingerprints_backbone_cells: bool = False

    # Which rows and labels count, and how much.
    copies_stay_together: bool = False  # in a random split
    late_tasks_train: bool = False  # those whose first labels are in the validation period
    scales_follow_weights: bool = False  # a label's mean and deviation
    tasks_scale_apart: bool = False  # the values of a task column, where their labels differ in size
    monitor_weighs_tasks: bool = False

    # What a model gives.
    calibrates: bool = False  # with `calibrate=null`
    ranks_negatives: bool = False  # as the field of a Task

    @classmethod
    def current(cls) -> Self:
        return cls(**dict.fromkeys(cls.model_fields, True))
