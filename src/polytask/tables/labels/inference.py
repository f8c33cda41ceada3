"""Which task a column of labels makes: its classes, if it has any, and its kind."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from polytask.core.errors import PolytaskError, count, listing, warn
from polytask.core.settings import as_list, checked
from polytask.core.spellings import means_yes_and_no, warn_of_spellings
from polytask.core.text import fold, numbers_among, truth, verbatim_key
from polytask.tables.cells import Counted, categories
from polytask.tables.labels.reading import LabelCell, is_missing_label
from polytask.tables.spec import TaskSpec
from polytask.tasks.base import Classes, LabelSummary, LabelType, Task, kind_named, kinds_by_precedence

MAX_CLASSES = 1_000


def infer_task(spec: TaskSpec, cells: Counted, source: LabelCell, keeps_type: bool) -> tuple[Task, list[str]]:
    """The task that these cells make, which still lacks its scale. If no kind is set, also the others that they resemble."""
    own_settings = spec.model_extra or {}
    numbers, rows = _distinct_numbers(cells)
    order = tuple(map(str, as_list(own_settings.get("order")) or source.order))
    labels = LabelSummary(
        name=spec.name,
        label=spec.label,
        numbers=numbers,
        rows_of_numbers=rows,
        order=order,
        find_classes=lambda: _checked_classes(spec, cells, source._replace(order=order), keeps_type),
        positive="+" if spec.positive is None and _is_plus_or_minus(spec, cells, source) else spec.positive,
        has_class_weight=spec.class_weight is not None,
    )
    kinds = kinds_by_precedence()
    kind = spec.kind or next(name for name, each in kinds.items() if each.recognises(labels))
    settings = {"name": spec.name, "kind": kind, "given": spec.given, **own_settings}
    task = checked(kinds[kind], settings | kinds[kind].fields_for(labels), f"data.tasks.{spec.name}")
    return task, [] if spec.kind else [name for name, each in kinds.items() if name != kind and each.resembles(labels)]


def _is_plus_or_minus(spec: TaskSpec, cells: Counted, source: LabelCell) -> bool:
    """Whether a task without a kind, or of a kind that has a positive class, has just those two labels."""
    if not source.signs or not (spec.kind is None or kind_named(spec.kind).is_event):
        return False
    labels = {text for text in cells.values.to_pylist() if text in source.signs or not is_missing_label(text)}
    return len(labels) == 2 and "+" in labels


def _distinct_numbers(cells: Counted) -> tuple[np.ndarray | None, np.ndarray]:
    """And the rows of each."""
    if cells.values.type != pa.float64():
        return None, np.empty(0, int)
    values = cells.values.to_numpy()
    numbers, positions = np.unique(values[~np.isnan(values)], return_inverse=True)
    return numbers, np.bincount(positions, cells.counts[~np.isnan(values)]).astype(int)


def _checked_classes(spec: TaskSpec, cells: Counted, source: LabelCell, keeps_type: bool) -> Classes:
    names, sizes = _classes(spec, cells, source, keeps_type)
    if len(names) < 2:
        found = f"only one value, {names[0]!r}" if names else "no values"
        fix = "Check it, or remove the task."
        if names and (
            markers := [text for text in cells.values.to_pylist() if isinstance(text, str) and is_missing_label(text)]
        ):
            fix = f"{markers[0]!r} is read as missing; data.verbatim=[{spec.label}] makes it a class."
        raise PolytaskError(f"The label of {spec.name!r} has {found}: nothing to learn. {fix}")
    if len(names) > MAX_CLASSES or (len(names) > 20 and len(names) > sizes.sum() / 2):
        raise PolytaskError(
            f"The label of {spec.name!r} has {len(names):,} classes in {sizes.sum():,} rows, such as {listing(names, 3)}. "
            f"The limit is {MAX_CLASSES:,}, with two rows each. Merge classes, or set `kind: regression` for numbers."
        )
    return Classes(names, sizes, (source.label_type or _type_of_texts(names)) if keeps_type else "text")


def _type_of_texts(classes: Sequence[str]) -> LabelType:
    """The type that pandas gives such a column of a text file, unless that would change or merge its values."""
    if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", name) for name in classes):
        return "integer"
    if all(re.fullmatch(r"-?(0|[1-9]\d{0,14})(\.\d+)?", name) for name in classes):
        return "float" if len(set(numbers_among(classes))) == len(classes) else "text"
    return "boolean" if {name.lower() for name in classes} == {"false", "true"} else "text"


def _markers_that_are_classes(spec: TaskSpec, cells: Counted, source: LabelCell) -> set[str]:
    """NA means missing, but not beside codes such as EU and APAC. Among words that is never sure, so it is said."""
    rows = dict(zip(cells.values.to_pylist(), cells.counts.tolist(), strict=True))
    markers = sorted(text for text in rows if text is not None and is_missing_label(text) and text not in source.signs)
    words = [text for text in rows if not is_missing_label(text)]
    if source.is_categorical or cells.key is verbatim_key:
        return set(markers)
    if source.order:  # which says what the classes are
        return {text for text in markers if fold(text) in map(fold, source.order)}
    if not markers or means_yes_and_no(words) or len(numbers_among(words)) == len(words):
        return set()
    among_codes = "NA" in markers and all(re.fullmatch(r"[A-Z][A-Z\d_-]{1,5}", word) for word in words)
    if among_codes:
        markers.remove("NA")
        warn(
            f"The label of {spec.name!r} has 'NA' in {count(rows['NA'], 'row')}, beside {listing(words, 3)}. "
            "Read as a class; if it means missing, set data.missing=[NA]."
        )
    if markers:
        warn(
            f"The label of {spec.name!r} has {listing(map(repr, markers), 3)} in "
            f"{count(sum(map(rows.__getitem__, markers)), 'row')}. Read as missing, so they do not train this task; "
            f"data.verbatim=[{spec.label}] makes every text a class."
        )
    return {"NA"} if among_codes else set()


def _classes(spec: TaskSpec, cells: Counted, source: LabelCell, keeps_type: bool) -> tuple[list[str], np.ndarray]:
    """The classes, and how many rows each has."""
    cells = cells._replace(values=cells.values.cast(pa.string()))
    kept = {*source.signs, *_markers_that_are_classes(spec, cells, source)} if keeps_type else set()

    def key(text: str | None) -> str | None:
        return None if is_missing_label(text) and text not in kept else cells.key(text) or text

    names, codes = categories(cells.values, key, cells.counts)
    sizes = np.bincount(codes[codes >= 0], cells.counts[codes >= 0]).astype(int)
    truths = [truth(name) for name in names]
    if None in truths or (keeps_type and not (means_yes_and_no(names) and _is_spelt_loosely(names, cells))):
        warn_of_spellings(spec.label, [text for text in cells.values.to_pylist() if key(text)], cells.key)
        return names, sizes
    present = [value for value in (False, True) if value in truths]  # yes, Y and true are one class
    sizes = np.array([sizes[np.array(truths) == value].sum() for value in present])
    return [names[truths.index(value)] for value in present], sizes


def _is_spelt_loosely(names: Sequence[str], cells: Counted) -> bool:
    """Not the codes 1 and 01, nor Yes and yes under `data.verbatim`. But 1 and 1.0 are both yes."""
    if cells.key is verbatim_key:
        return len(names) == 2
    return not any(re.fullmatch(r"0\d+", name) for name in names) or len(names) == 2
