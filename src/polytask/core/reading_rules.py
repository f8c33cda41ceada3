"""How files and cells are read."""

from polytask.core.settings import Record


class ReadingRules(Record):
    """A part of `Rules`."""

    whole_headers: bool = False  # a header may have several rows, and a pandas index is no input
    object_fields: bool = False  # each field of a nested object is a column
    lone_cells_left_out: bool = False  # a column with one cell filled, such as a remark, is no input
    signs_are_classes: bool = False  # the label - beside +, which is the positive class
    labels_typed_once: bool = False  # a label of numbers in training is one in every file
    dates_in_words: bool = False  # with a weekday, a zone or "2nd of"
    numbers_among_text: bool = False  # an input with limits such as <0.5, or with a word such as ND, is still numbers
