"""Defines the rules that a run or a model carries, so that later defaults cannot change it."""

from polytask.core.settings import Record


class Rules(Record):
    """A new run has every rule. store/migrate.py switches off those that came after a stored file."""

    # How files and cells are read.
    reads_as_trained: bool = True  # each column keeps its decimal mark and date order, and unclear cells are refused
    keeps_types: bool = True  # of a frame's categories, vectors and durations, also as text
    keeps_spellings: bool = True  # 007 and 7 are different codes
    keeps_label_types: bool = True  # classes come back in the label's type, and NA may be one
    whole_headers: bool = True  # a header may have several rows, and a pandas index is no input
    object_fields: bool = True  # each field of a nested object is a column
    lone_cells_left_out: bool = True  # a column with one cell filled, such as a remark, is no input
    signs_are_classes: bool = True  # the label - beside +, which is the positive class
    labels_typed_once: bool = True  # a label of numbers in training is one in every file
    reads_bounds: bool = True  # a label such as <0.5 is one, and not missing
    splits_sets: bool = True  # a label such as a|b is a task for each item, and not a class
    dates_in_words: bool = True  # with a weekday, a zone or "2nd of"
    numbers_among_text: bool = True  # an input with limits such as <0.5, or with a word such as ND, is still numbers

    # How columns become features.
    clips_far_values: bool = True  # so that they set no scale
    keeps_far_values: bool = True  # as features of their own; placeholders and rounding errors set no scale
    keeps_case: bool = True  # of codes such as AA and Aa, of ids, and of the n-grams of a verbatim text
    keeps_long_lists: bool = True  # there is room for longer ones than training had, and order decides nothing
    keeps_ranks: bool = True  # whole numbers that all differ are an input, unless they count the rows
    where_is_no_input: bool = True

    # Texts take all the steps of sentence-transformers. Pictures keep their 16 bits, and are neither masked nor mirrored.
    reads_backbones_whole: bool = True
    fingerprints_scales: bool = True  # so that a column that is doubled or shifted counts as changed
    # A run's fingerprint has the cells that a backbone encoded, and not the vectors that it made of them.
    fingerprints_backbone_cells: bool = True

    # Which rows and labels count, and how much.
    weighs_held_out_rows: bool = True
    copies_stay_together: bool = True  # in a random split
    late_tasks_train: bool = True  # those whose first labels are in the validation period
    scales_follow_weights: bool = True  # a label's mean and deviation
    tasks_scale_apart: bool = True  # the values of a task column, where their labels differ in size
    monitor_weighs_tasks: bool = True

    # What a model gives.
    members_take_defaults: bool = True  # a network that is named in `model.portfolio` has its `default_settings`
    members_suit_small_tables: bool = True  # with quicker settings
    calibrates: bool = True  # with `calibrate=null`
    ranks_negatives: bool = True  # as the field of a Task
