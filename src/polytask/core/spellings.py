"""Finding the spellings in a column that count as one category, and saying so."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from polytask.core.errors import listing, warn
from polytask.core.text import Key, Lookup, category_key, code_key, truth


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


def find_all(texts: Iterable[str | None], known: Sequence[str]) -> np.ndarray:
    """Each text's index among the `known` classes or tasks. A missing or unknown one gets -1."""
    lookup = Lookup.of_names(known)
    return np.array([lookup.slot(text) - 1 for text in texts], np.int64)
