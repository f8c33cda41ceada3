"""The wording of the warnings about leakage. Each ends on its setting, so that no full stop is copied with it."""

import re
import shlex
from collections.abc import Sequence

from polytask.core.errors import listing
from polytask.tables.leakage.evidence import Evidence

GROUP_IS_NO_SPLIT = (
    "data.group does not keep groups apart: it adds ranking metrics, and makes intervals resample whole groups."
)
DROP_IS_NO_CURE = "data.drop does not prevent this, since other columns can tell the ids apart."
MAY_BE_RIGHT = "The scores hold if you will predict for these same ids."


def shared_by_chance(column: Evidence, ids: Sequence[Evidence], rows: str, aside: str | None) -> str:
    """`rows` is such as "80 of the 90 test rows", and `ids` are all the columns that qualify."""
    others = dict.fromkeys(repr(each.name) for each in ids if each.name != column.name)
    also = f" (as {'do' if len(others) > 1 else 'does'} {listing(others, 3)})" if others else ""
    finding = (
        f"Column {column.name!r} looks like an id{also}, and the split is random: {rows} have an id that is also in "
        f"training, and rows of one id have similar {column.target!r} (intraclass correlation {column.correlation:.2f})."
    )
    return _joined(finding, aside, MAY_BE_RIGHT, f"To score on new ones, set {_group_split(column.name)}")


def shared_with_files(name: str, counts: Sequence[str], aside: str | None) -> str:
    finding = f"The training file shares values of {name!r} with held-out rows: {', and '.join(counts)}."
    fix = f"To score on new ones, keep each id in one file, or put all rows in data.path with {_group_split(name)}"
    return _joined(finding, aside, MAY_BE_RIGHT, fix)


def not_later(name: str, counts: Sequence[str]) -> str:
    return (
        f"The split is by time, but in {' and '.join(counts)}, {name!r} is no later than in the last training row. "
        "Those scores are not a forecast's. Remove the overlap, or put all rows in data.path."
    )


def no_gauc(group: str) -> str:
    fix = f"To hold out whole groups, set {_group_split(group)}"
    return _joined("No task has ranking metrics, since unordered classes rank nothing.", GROUP_IS_NO_SPLIT, fix)


def _joined(*sentences: str | None) -> str:
    return " ".join(filter(None, sentences))


def _group_split(name: str) -> str:
    """The settings, quoted for our command line and then for a shell."""
    is_keyword = name.lower() in ("null", "true", "false", "nan", "inf")
    if is_keyword or not re.fullmatch(r"[^\W\d][\w #.-]*", name):
        name = '"' + name.replace('"', '\\"') + '"'
    return f"data.split.by=group data.split.column={shlex.quote(name)}"
