"""Finds the spellings in a column that count as one category, and warns of them."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from polytask.core.errors import listing, warn
from polytask.core.text import (
    DOUBLED,
    Key,
    Lookup,
    cased_key,
    category_key,
    code_key,
    has_usual_case,
    id_key,
    is_word,
    key_for,
    truth,
)

CASED_SHARE = 0.25  # of a column's values, whose mixed case shows that all are ids
MANY_IDS = 10
COMMON_SPELLING = 0.1  # of the rows of all its spellings; a slip is rarer
INITIALS = set("mfynt")  # of male, female, yes, no, true and false


def spellings(texts: Iterable[str | None], key: Key) -> list[list[str]]:
    """Returns the sets of texts that differ, and that `key` takes for one."""
    by_key = defaultdict(set)
    for text in filter(None, texts):
        by_key[key(text)].add(text)
    return sorted(sorted(same) for shared, same in by_key.items() if shared is not None and len(same) > 1)


def look_alike_codes(texts: Iterable[str | None]) -> list[str]:
    """Returns different spellings of one number, such as 007 and 7, if there are any. They are different categories."""
    return next((same for same in spellings(texts, category_key) if len(set(map(code_key, same))) > 1), [])


def case_matters(texts: Collection[str | None], rows: Mapping[str | None, int] | None = None) -> bool:
    """Tells whether a column holds codes that differ by case, and not only words whose case is a matter of style.

    `rows` has those of each text. Without them, a pair such as A and a is taken for a slip.
    """
    if all(text == text.lower() for text in texts if text):
        return False
    alike = spellings(texts, code_key)
    short = [same for same in alike if len(set(map(cased_key, same))) > 1]
    is_sloppy = any(all(map(is_word, same)) for same in alike)
    is_lone_letter = len(short) == 1 and len(short[0][0]) == 1 and len(set(filter(None, texts))) > 2
    heeds_rows = not (is_sloppy or is_lone_letter)
    codes = [same for same in short if _are_codes(same) or (rows and heeds_rows and _may_be_codes(same, rows))]
    return 2 * len(codes) >= len(short) > 0 or are_cased_ids(texts)


def are_cased_ids(texts: Collection[str | None]) -> bool:
    """Tells whether so many mix their case, as aB3 and xKqPz do, that another case would be another id."""
    mixed = [text for text in texts if text and _is_mixed(text)]
    if len(mixed) < MANY_IDS:  # a few names, such as eBay and PhD, show nothing
        mixed = list(filter(_is_mixed_code, mixed))
    return len(mixed) >= CASED_SHARE * len(texts) > 0


def _is_mixed(text: str) -> bool:
    """Tells whether a text mixes its case as aB3 and Ab3 do, and not as a name such as McDonald or Shop3 does."""
    if text.islower() or text.isupper() or re.search(r"\s|[a-z]{3}", text):
        return False
    return not has_usual_case(text) or bool(re.search(r"[a-z]\d+[A-Z]|[A-Z]\d+[a-z]|^[A-Z][a-z]\d", text))


def _is_mixed_code(text: str) -> bool:
    return _is_mixed(text) and (len(text) <= 2 or any(map(str.isdigit, text)))


def _are_codes(same: Sequence[str]) -> bool:
    """Tells whether nobody would write one word in these ways."""
    is_genotype = any(DOUBLED.fullmatch(text) and not (text.islower() or text.isupper()) for text in same)
    return is_genotype or any(map(_is_mixed_code, same)) or sum(map(_is_mixed, same)) > 1


def _may_be_codes(same: Sequence[str], rows: Mapping[str | None, int]) -> bool:
    """Tells whether they are two short spellings that are both common: A and a, or Co and CO, but not US and us."""
    letters = "".join(filter(str.isalpha, same[0])).lower()
    if len(same) != 2 or same[0].lower() in INITIALS or truth(same[0]) is not None:
        return False
    is_short = len(set(letters)) == 1 or (len(letters) == 2 and any(map(str.istitle, same)))
    return is_short and min(rows[text] for text in same) >= COMMON_SPELLING * sum(rows[text] for text in same)


def key_that_suits(
    texts: Collection[str | None], rows: Mapping[str | None, int] | None = None, keeps_case: bool = True
) -> Key:
    return key_for(False, bool(look_alike_codes(texts)), keeps_case and case_matters(texts, rows))


def warn_of_spellings(column: str, texts: Sequence[str | None], key: Key) -> None:
    if merged := [" and ".join(map(repr, same[:4])) for same in spellings(texts, key)]:
        warn(
            f"Column {column!r} spells some categories in several ways: {listing(merged, 3)}. "
            f"Each counts as one; data.verbatim=[{column}] keeps them apart."
        )
    if key in (code_key, cased_key, id_key):
        look_alikes = (same for same in spellings(texts, category_key) if len(set(map(key, same))) > 1)
        if apart := next((same for same in look_alikes if not _are_codes(same)), None):
            warn(
                f"Column {column!r} has {' and '.join(map(repr, apart[:4]))}, which count as different categories. "
                "If they are one, spell them alike."
            )


def means_yes_and_no(texts: Sequence[str]) -> bool:
    """Tells whether all are truth values. Y beside T, or N beside F, are the letters of some other code."""
    letters = {text.lower() for text in texts}
    return all(truth(text) is not None for text in texts) and not ({"y", "t"} <= letters or {"n", "f"} <= letters)


def find_all(texts: Iterable[str | None], known: Sequence[str], cased: bool = False) -> np.ndarray:
    """Returns each text's index among the `known` classes or tasks. A missing or unknown one gets -1."""
    lookup = Lookup.of_names(known, cased)
    return np.array([lookup.slot(text) - 1 for text in texts], np.int64)
