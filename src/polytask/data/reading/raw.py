"""A file or frame as loaded, before anything is known about what its cells mean."""

from collections.abc import Sequence
from dataclasses import dataclass

from polytask.core.errors import PolytaskError
from polytask.data.portable import fold

MAX_COLUMNS = 5_000


@dataclass(frozen=True)
class Raw:
    """The SQL relation has the columns c0, c1, ...: users' names never become SQL."""

    relation: str
    names: Sequence[str]
    separator: str | None = None


def named(header: Sequence[str], source: str) -> list[str]:
    """The header with a name for every column, none of them twice."""
    if len(header) > MAX_COLUMNS:
        raise PolytaskError(f"{source} has {len(header):,} columns; the limit is {MAX_COLUMNS:,}. Keep fewer.")
    names = [name.strip() or f"column{index}" for index, name in enumerate(header)]
    seen = set()
    for name in names:
        if fold(name) in seen:
            raise PolytaskError(
                f"{source} has two columns called {name!r}. Rename one; or, if that line is not the header, "
                "set data.csv.skip or data.csv.header=false."
            )
        seen.add(fold(name))
    return names
