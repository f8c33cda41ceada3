"""Decides when two spellings of a name, a category or a truth value are the same. An export has this code too."""

import re
import unicodedata
import zlib
from collections.abc import Callable, Collection, Sequence
from decimal import Decimal

TRUE = ("1", "true", "t", "yes", "y")
FALSE = ("0", "false", "f", "no", "n")
MISSING = ("na", "n/a", "n.a.", "nan", "nat", "null", "\\n", "<na>", "?", "-", "--", "–", "—", ".")
ITEM_SEPARATOR = "\x1f"  # joins the items of a real list where it must be text, as in a category
DATA_URI = "data:"  # starts the text that stands for a file's bytes
LIMIT_SIGNS = "<>≤≥= "  # before a number that is only a limit, such as <0.5
BOUND = re.compile(r"^=?([<>≤≥])[= ]*[-+−$€£]?[.,]?\d")  # the start of such a limit
# What says nothing about a value: .0 and .00 (but .000 may be a thousand), and midnight.
EMPTY_ENDING = r"([.,](0|00|0{4,})| 00:00:00)$"
NUMBER = re.compile(r"[+-]?(\d{1,40}(\.\d*)?|\.\d+)(e[+-]?\d{1,2})?")
DOUBLED = re.compile(r"(?:([a-z])\1+/?|([a-z])[/|]\2)+", re.IGNORECASE)  # as genotypes are: Aa, AaBb, A/a
SHORTEST_WORD = 4  # letters

Key = Callable[[str | None], str | None]


def fold(text: str) -> str:
    """Returns one spelling for text that differs only in letter case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("\0", "").split())


def printable(text: str) -> str:
    """Puts a space for each line break or control character."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def name_key(name: str, exact_names: Collection[str]) -> str:
    """Returns what a column is matched by. `exact_names` has the folded names that two columns share, as b and B do."""
    return name if fold(name) in exact_names else fold(name)


def category_key(text: str | None) -> str | None:
    """Returns what a category is matched by: 7, "7.0" and "007" are one, as are "Oslo" and " OSLO"."""
    if text is None:
        return None
    if text.isascii() and text.isalnum() and (text[0] != "0" if text.isdigit() else text[0].isalpha()):
        return text.lower()  # what the rest would give, sooner: ids come by the million
    key = fold(text).removesuffix(" 00:00:00")
    if NUMBER.fullmatch(key):
        number = f"{Decimal(key):f}"
        return number.rstrip("0").rstrip(".") if "." in number else number
    return key.removesuffix(".") or key or None


def code_key(text: str | None) -> str | None:
    """Matches as `category_key` does, but a number keeps its spelling, for a column that has both 007 and 7."""
    if text is not None and NUMBER.fullmatch(folded := fold(text)):
        return folded
    return category_key(text)


def cased_key(text: str | None) -> str | None:
    """Matches as `category_key` does, but only a word loses its case, for a column with codes such as AA and Aa."""
    return _in_its_case(category_key(text), text)


def id_key(text: str | None) -> str | None:
    """Matches as `cased_key` does, and a number keeps its spelling."""
    return _in_its_case(code_key(text), text)


def _in_its_case(key: str | None, text: str | None) -> str | None:
    if key is None or text is None or text == key or is_word(text) or NUMBER.fullmatch(key):
        return key
    return " ".join(unicodedata.normalize("NFKC", text).split()).removesuffix(".")


def is_word(text: str) -> bool:
    """Tells whether its case is only a matter of style, as in Oslo or OSLO. That of AABB, Co or ab12 may not be."""
    is_long = sum(map(str.isalpha, text)) >= SHORTEST_WORD and not any(map(str.isdigit, text))
    return is_long and has_usual_case(text) and not DOUBLED.fullmatch(text.strip())


def has_usual_case(text: str) -> bool:
    """Tells whether each run of letters is in capitals, or has none but its first."""
    return all(run.isupper() or run[1:] == run[1:].lower() for run in re.findall(r"[^\W\d_]+", text))


def verbatim_key(text: str | None) -> str | None:
    return text


def key_for(verbatim: bool, codes: bool, cased: bool) -> Key:
    if verbatim:
        return verbatim_key
    return (id_key if codes else cased_key) if cased else (code_key if codes else category_key)


def truth(text: str | None) -> bool | None:
    key = category_key(text)
    return True if key in TRUE else False if key in FALSE else None


class Lookup:
    """Numbers the categories that training kept, from 1. Others get one of the `buckets` after those, or else 0."""

    def __init__(self, keys: Sequence[str | None], key: Key = category_key, buckets: int = 0) -> None:
        self.slots = {category: slot for slot, category in enumerate(keys, 1)}
        self.key, self.buckets = key, buckets

    @classmethod
    def of_names(cls, names: Sequence[str], cased: bool = False) -> "Lookup":
        """Matches classes, tasks or ids as loosely as keeps the names apart. If `cased`, codes match by case."""
        for key in (cased_key, id_key) if cased else (category_key, code_key, cased_key, id_key):
            if len(set(map(key, names))) == len(names):
                return cls([key(name) for name in names], key)
        return cls(names, verbatim_key)

    def slot(self, text: str | None) -> int:
        return self.slot_of_key(self.key(text))

    def slot_of_key(self, key: str | None) -> int:
        if key in self.slots or key is None:
            return self.slots.get(key, 0)
        if self.key in (code_key, id_key) and key.removesuffix(".0") in self.slots:  # pandas writes 7.0 beside gaps
            return self.slots[key.removesuffix(".0")]
        return len(self.slots) + 1 + zlib.crc32(key.encode()) % self.buckets if self.buckets else 0


def numbers_among(texts: Sequence[str]) -> list[float]:
    return [float(text) for text in texts if NUMBER.fullmatch(text.lower())]


def marker_key(text: str) -> str:
    """Returns what a value of `data.missing` is matched by."""
    return re.sub(EMPTY_ENDING, "", text.lower())
