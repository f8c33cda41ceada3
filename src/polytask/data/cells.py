"""Text cells as categories."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from polytask.core.errors import listing, warn
from polytask.data.portable import Key, Lookup, category_key, code_key, truth


class Counted(NamedTuple):
    """A column as its distinct values, the rows that have each, and what makes two of them the same."""

    values: pa.ChunkedArray
    counts: np.ndarray
    key: Key


def distinct(cells: pa.Array | pa.ChunkedArray) -> tuple[list[Any], np.ndarray]:
    """The distinct values, None among them, and each cell's position in that list."""
    whole = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    encoded = whole.dictionary_encode(null_encoding="encode")
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def spellings(texts: Iterable[str | None], key: Key) -> list[list[str]]:
    """The sets of texts that differ, and that `key` takes for one."""
    by_key = defaultdict(set)
    for text in filter(None, texts):
        by_key[key(text)].add(text)
    return sorted(sorted(same) for each, same in by_key.items() if each is not None and len(same) > 1)


def look_alike_codes(texts: Iterable[str | None]) -> list[str]:
    """Different spellings of one number, such as 007 and 7, if there are any. They are different categories."""
    return next((same for same in spellings(texts, category_key) if len(set(map(code_key, same))) > 1), [])


def key_that_suits(texts: Iterable[str | None]) -> Key:
    return code_key if look_alike_codes(texts) else category_key


def warn_of_spellings(column: str, texts: Sequence[str | None], key: Key) -> None:
    if merged := [" and ".join(map(repr, same[:4])) for same in spellings(texts, key)]:
        warn(
            f"Column {column!r} spells some categories in several ways: {listing(merged, 3)}. "
            f"Each counts as one; data.verbatim=[{column}] keeps them apart."
        )
    if key is code_key and (codes := look_alike_codes(texts)):
        warn(
            f"Column {column!r} has {' and '.join(map(repr, codes[:4]))}, which count as different categories. "
            "If they are one, spell them alike."
        )


def means_yes_and_no(texts: Sequence[str]) -> bool:
    """Y, yes and true may stand side by side. Y and T, or N and F, are the letters of some other code."""
    letters = {text.lower() for text in texts}
    return all(truth(text) is not None for text in texts) and not ({"y", "t"} <= letters or {"n", "f"} <= letters)


def categories(
    cells: pa.Array | pa.ChunkedArray, key: Key | None = None, counts: np.ndarray | None = None
) -> tuple[list[str], np.ndarray]:
    """The categories in sorted order, each in its commonest spelling, and each cell's index (-1 if missing)."""
    texts, positions = distinct(cells)
    keys = list(map(key or key_that_suits(texts), texts))
    spelling = {keys[at]: texts[at] for at in np.argsort(np.bincount(positions, counts), kind="stable")}
    ordered = sorted((each for each in spelling if each is not None), key=_numbers_first)
    index: dict[str | None, int] = {each: at for at, each in enumerate(ordered)}
    names = [_plain(spelling[each], each) for each in ordered]
    return names, np.array([index.get(each, -1) for each in keys], np.int64)[positions]


def find_all(texts: Iterable[str | None], known: Sequence[str]) -> np.ndarray:
    """Each text's index among the `known` classes or tasks. A missing or unknown one gets -1."""
    lookup = Lookup.of_names(known)
    return np.array([lookup.slot(text) - 1 for text in texts], np.int64)


def _numbers_first(key: str) -> tuple[float, str]:
    return (float(key) if key.lstrip("-").replace(".", "", 1).isdecimal() else np.inf, key)


def _plain(spelling: str, key: str) -> str:
    """A whole number is called 3, whichever type the reader gave its column."""
    return key if spelling == f"{key}.0" else spelling
