"""Prepare raw rows for an exported polytask model. Needs only Python and NumPy.

    spec = json.loads(Path("model_inputs.json").read_text("utf-8"))
    feed = Preparer(spec)([{"age": 41, "city": "Oslo", "signup": "2024-01-31"}])
    outputs = onnxruntime.InferenceSession("model.onnx").run(None, feed)

Numbers must be numbers (or plain text such as "12.5") and dates ISO text or date objects; None is missing.
polytask matches names and categories with these same functions, so the two cannot disagree.
"""

import math
import re
import unicodedata
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np

TRUE = ("1", "true", "t", "yes", "y")
FALSE = ("0", "false", "f", "no", "n")
MISSING = ("na", "n/a", "n.a.", "nan", "nat", "null", "\\n", "<na>", "?", "-", "--", "–", "—", ".")
ITEM_SEPARATOR = "\x1f"  # joins the items of a real list, as opposed to text that spells one
LIMIT_SIGNS = "<>≤≥= "  # before a number that is only a limit, such as <0.5
# What says nothing about a value: .0 and .00 (but .000 may be a thousand), and midnight.
EMPTY_ENDING = r"([.,](0|00|0{4,})| 00:00:00)$"
_NUMBER = re.compile(r"[+-]?(\d{1,40}(\.\d*)?|\.\d+)(e[+-]?\d{1,2})?")
_PRINTED_ITEM = re.compile(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|([^,\s][^,]*)""")

Key = Callable[[str | None], str | None]


def fold(text: str) -> str:
    """One spelling for text that differs only in letter case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("\0", "").split())


def name_key(name: str, exact_names: Collection[str]) -> str:
    """What a column is matched by. `exact_names` has the folded names that two columns share, as b and B do."""
    return name if fold(name) in exact_names else fold(name)


def category_key(text: str | None, verbatim: bool = False) -> str | None:
    """What a category is matched by: 7, "7.0" and "007" are one, as are "Oslo" and " OSLO"."""
    if text is None or verbatim:
        return text
    if text.isascii() and text.isalnum() and (text[0] != "0" if text.isdigit() else text[0].isalpha()):
        return text.lower()  # what the rest would give, sooner: ids come by the million
    key = fold(text).removesuffix(" 00:00:00")
    if _NUMBER.fullmatch(key):
        number = f"{Decimal(key):f}"
        return number.rstrip("0").rstrip(".") if "." in number else number
    return key.removesuffix(".") or key or None


def code_key(text: str | None) -> str | None:
    """As `category_key`, but a number keeps its spelling: for a column that has both 007 and 7."""
    if text is not None and _NUMBER.fullmatch(folded := fold(text)):
        return folded
    return category_key(text)


def verbatim_key(text: str | None) -> str | None:
    return text


def key_for(verbatim: bool, codes: bool) -> Key:
    return verbatim_key if verbatim else code_key if codes else category_key


def truth(text: str | None) -> bool | None:
    key = category_key(text)
    return True if key in TRUE else False if key in FALSE else None


def list_items(text: str | None, separator: str, printed: bool = True) -> list[str]:
    """The items of "a|b", '["a", "b"]' or a real list. With `printed`, of any list as Python or NumPy prints it."""
    text = text or ""
    if ITEM_SEPARATOR in text:
        separator = ITEM_SEPARATOR
    elif printed and (text[:1] + text[-1:] == "[]" or re.fullmatch(r"""[({]['"\d-].*[)}]|\(\)""", text)):
        return _printed_items(text[1:-1])
    elif text.startswith("[") and text.endswith("]"):
        text, separator = text[1:-1], ","
    return [item.strip().strip("'\"") for item in text.split(separator)]


def _printed_items(text: str) -> list[str]:
    if all(_NUMBER.fullmatch(word) for word in text.split()):  # NumPy prints no commas
        return text.split()
    found = _PRINTED_ITEM.findall(text)
    return [(single or double or bare).strip() for single, double, bare in found if bare not in ("None", "null", "nan")]


class Lookup:
    """Numbers the categories that training kept, from 1. Others get one of the `buckets` after those, or else 0."""

    def __init__(self, keys: Sequence[str | None], key: Key = category_key, buckets: int = 0) -> None:
        self.slots = {each: slot for slot, each in enumerate(keys, 1)}
        self.key, self.buckets = key, buckets

    @classmethod
    def of_names(cls, names: Sequence[str]) -> "Lookup":
        """For classes or tasks: matches as loosely as keeps the names apart."""
        for key in (category_key, code_key):
            if len(set(map(key, names))) == len(names):
                return cls([key(name) for name in names], key)
        return cls(names, verbatim_key)

    def slot(self, text: str | None) -> int:
        return self._slot_of(self.key(text))

    def slots_of_items(self, items: Sequence[str]) -> list[int]:
        """A repeated item counts once."""
        return [self._slot_of(key) for key in dict.fromkeys(map(self.key, items)) if key]

    def _slot_of(self, key: str | None) -> int:
        if key in self.slots or key is None:
            return self.slots.get(key, 0)
        if self.key is code_key and key.removesuffix(".0") in self.slots:  # pandas writes 7.0 in a column with gaps
            return self.slots[key.removesuffix(".0")]
        return len(self.slots) + 1 + zlib.crc32(key.encode()) % self.buckets if self.buckets else 0


def numbers_among(texts: Sequence[str]) -> list[float]:
    return [float(text) for text in texts if _NUMBER.fullmatch(text.lower())]


def marker_key(text: str) -> str:
    """What a value of `data.missing` is matched by."""
    return re.sub(EMPTY_ENDING, "", text.lower())


class Preparer:
    """Turns rows, each a mapping from column name to raw value, into the inputs of the ONNX file."""

    def __init__(self, spec: Mapping[str, Any]) -> None:
        self.spec = spec
        self.lookups = [
            Lookup(each["categories"], key_for(each["verbatim"], each["codes"]), each["buckets"])
            for each in spec["features"]
        ]
        self.groups = Lookup.of_names(spec["groups"])

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
        encoded = [self._encode(row) for row in rows]
        return {name: np.array([row[name] for row in encoded], kind) for name, kind in self.spec["inputs"].items()}

    def _encode(self, row: Mapping[str, Any]) -> dict[str, Any]:
        exact_names = self.spec["exact_names"]
        by_key = {name_key(str(name), exact_names): value for name, value in row.items()}

        def cell(name: str, optional: bool = False) -> Any:
            if name in row:
                return row[name]
            key = name_key(name, exact_names)
            return by_key.get(key) if optional else by_key[key]

        encoded: dict[str, Any] = {"numeric": [], "categorical": [], "lists": []}
        for feature, lookup in zip(self.spec["features"], self.lookups, strict=True):
            text = _part(_text(cell(feature["column"], feature["optional"]), feature), feature)
            if feature["input"] == "numeric":
                encoded["numeric"].append(_scaled(text, feature))
            elif feature["input"] == "categorical":
                encoded["categorical"].append(lookup.slot(text))
            else:
                slots = lookup.slots_of_items(list_items(text, feature["separator"], feature["printed"]))
                encoded["lists"] += (slots + [-1] * feature["items"])[: feature["items"]]
        if groups := self.spec["groups"]:
            task = str(cell(self.spec["task_column"]))
            if not (slot := self.groups.slot(task)) and not self.spec["takes_unseen_tasks"]:
                raise KeyError(task)
            encoded["group"] = slot - 1 if slot else len(groups)
        return encoded


def _text(value: Any, feature: Mapping[str, Any]) -> str | None:
    """A cell as text, or None if it is missing."""
    if isinstance(value, list | tuple | set | np.ndarray):
        return ITEM_SEPARATOR.join(str(item) for item in value if not _is_null(item)) + ITEM_SEPARATOR
    if _is_null(value):
        return None
    if feature["role"] == "numeric":
        value = _as_number(value)
    text = str(value).strip()
    return None if not text or marker_key(text) in map(marker_key, feature["missing"]) else text


def _is_null(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or bool(value != value)  # pandas' NA has no truth value


def _as_number(value: Any) -> Any:
    """A duration or a time of day counts in seconds."""
    if isinstance(value, time):
        return 3600 * value.hour + 60 * value.minute + value.second + value.microsecond / 1e6
    if isinstance(value, timedelta | np.timedelta64):
        return value.total_seconds() if isinstance(value, timedelta) else value / np.timedelta64(1, "s")
    return int(value) if isinstance(value, bool | np.bool_) else value


def _part(text: str | None, feature: Mapping[str, Any]) -> str | None:
    """The part of a cell that a feature reads."""
    if text is not None and feature["role"] == "boolean":
        return {True: "true", False: "false", None: None}[truth(text)]
    if text is None or feature["role"] != "date":
        return text
    when = datetime.fromisoformat(text)
    when = when.astimezone(UTC) if when.tzinfo else when.replace(tzinfo=UTC)
    parts = {"trend": when.timestamp() / 86400, "weekday": when.isoweekday()}
    return str(parts[feature["part"]] if feature["part"] in parts else getattr(when, feature["part"]))


def _scaled(text: str | None, feature: Mapping[str, Any]) -> float:
    if text is None or fold(text) in MISSING:
        return math.nan
    number = float(text.lstrip(LIMIT_SIGNS) if feature["reads_limits"] else text)
    if number in numbers_among(feature["missing"]):
        return math.nan
    if feature["clip"]:
        number = min(max(number, feature["clip"][0]), feature["clip"][1])
    return float((number - feature["center"]) / feature["scale"])
