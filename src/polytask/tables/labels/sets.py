"""Makes a binary task for each item of a label that holds sets, such as a|b or a list."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache

import pyarrow as pa

from polytask.columns.encoding import Texts
from polytask.columns.known import item_keys
from polytask.columns.lists import list_items
from polytask.core.errors import PolytaskError, count, listing, warn
from polytask.core.spellings import warn_of_spellings
from polytask.core.text import category_key, fold
from polytask.tables.io.database import literal
from polytask.tables.io.table import Table
from polytask.tables.spec import TaskSpec
from polytask.tasks.base import kind_named

SEPARATOR = "|"
MOST_ITEMS = 1_000
RARELY = 0.02


def tasks_of_items(table: Table, task: TaskSpec) -> list[TaskSpec]:
    """Returns the task itself unless its labels are sets."""
    if task.item is not None or not _may_hold_sets(table, task):
        return [task]
    cells = dict(table.db.rows(f"SELECT {table.read(task.label, 'text')}, count(*) FROM {table.relation} GROUP BY 1"))
    separator = task.separator or SEPARATOR
    sets = {text: keys for text in cells if (keys := item_keys(text, separator)) is not None}
    is_marked = task.separator or table.items(task.label) or all(text.startswith("[") for text in sets)
    if not is_marked and max(Counter(key for keys in sets.values() for key in keys).values(), default=0) < 2:
        return [task]  # such as the classes "home | garden" and "toys"

    rows, spellings = Counter[str](), defaultdict[str | None, Counter[str]](Counter)
    for text, keys in sorted(sets.items()):
        rows.update(dict.fromkeys(keys, cells[text]))
        for item in list_items(text, separator):
            spellings[category_key(item)][item] += cells[text]
    labelled = sum(cells[text] for text in sets)
    names = {key: spellings[key].most_common(1)[0][0] for key in sorted(rows)}
    kept = [name for key, name in names.items() if 1 < rows[key] < labelled]
    if not 0 < len(kept) <= MOST_ITEMS:
        raise PolytaskError(
            f"The label of {task.name!r} holds sets, with {count(len(kept), 'item')} in some rows and not in others. It "
            f"may have from 1 to {MOST_ITEMS:,}. Merge items, or make each cell a class with data.verbatim=[{task.label}]."
        )
    if unlearnable := [repr(name) for name in names.values() if name not in kept]:
        warn(f"No task is made of {listing(unlearnable, 5)} in {task.label!r}: it is in only one row, or in all.")
    if not is_marked and (several := sum(cells[text] for text in sets if separator in text)) < RARELY * labelled:
        warn(
            f"{task.label!r} is read as sets, though it has {separator!r} in only {count(several, 'row')}. If it holds "
            "classes, mend those, or set its kind to multiclass."
        )
    if markers := [text for text in cells if text and text not in sets and fold(text) in map(fold, kept)]:
        warn(
            f"In {task.label!r}, the cell {markers[0]!r} is read as missing. For that item alone, write [{markers[0]!r}]."
        )
    warn_of_spellings(task.label, [item for own in spellings.values() for item in own], category_key)
    if cells.get(None) and not table.items(task.label):
        warn(
            f"{task.label!r} is empty in {count(cells[None], 'row')}. Read as missing; for a set of no items, write []."
        )
    return [task.model_copy(update={"name": f"{task.name}.{name}", "item": name}) for name in kept]


def _may_hold_sets(table: Table, task: TaskSpec) -> bool:
    if task.label not in table or (task.kind and not kind_named(task.kind).is_event):
        if task.separator:
            raise PolytaskError(f"`separator` of {task.name!r} is for a column of sets, and no `kind`. Remove one.")
        return False
    if table.declared(task.label) == "vector":
        raise PolytaskError(
            f"The label of {task.name!r} holds lists of fractions. Give each number a column of its own."
        )
    if task.separator or table.items(task.label):
        return True
    texts = profile.texts if (profile := table.profile(task.label)) else []
    are_printed = all(text[0] + text[-1] == "[]" for text in texts) and any(
        {*text} & {*"'\""} or text == "[]" or text[1:-1].isalnum() for text in texts
    )
    return are_printed or any(SEPARATOR in text for text in texts)


def warn_of_new_items(table: Table, tasks: Sequence[TaskSpec]) -> None:
    """Looks in a table that is scored for items that none of a model's tasks is for."""
    for label, separator in dict.fromkeys((task.label, task.separator) for task in tasks if task.item is not None):
        known = {category_key(task.item) for task in tasks if task.label == label}
        sets = table.mapped(label, _reader(separator or SEPARATOR))
        items = table.db.rows(f"SELECT DISTINCT unnest({sets}) FROM {table.extended} ORDER BY 1")
        if new := [repr(item) for (item,) in items if item not in known]:
            warn(f"The model has no task for {listing(new, 5)} in {label!r}. Check the items' spelling and separator.")


def has_item(table: Table, task: TaskSpec) -> str:
    """Returns SQL over `table.extended` for whether a row's set has the task's item."""
    sets = table.mapped(task.label, _reader(task.separator or SEPARATOR))
    return f"list_contains({sets}, {literal(str(category_key(task.item)))})"


@cache
def _reader(separator: str) -> Callable[[Texts], pa.Array]:
    return lambda cells: pa.array([item_keys(text, separator) for text in cells.values], pa.list_(pa.string()))
