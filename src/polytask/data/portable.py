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
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import numpy as np

TRUE = ("1", "true", "t", "yes", "y")
FALSE = ("0", "false", "f", "no", "n")
MISSING = ("na", "n/a", "n.a.", "nan", "nat", "null", "\\n", "<na>", "?", "-", "--", "–", "—", ".")
ITEM_SEPARATOR = "\x1f"  # joins the items of a real list, as opposed to text that spells one
_NUMBER = re.compile(r"[+-]?(\d{1,40}(\.\d*)?|\.\d+)(e[+-]?\d{1,2})?")


def fold(text: str) -> str:
    """One spelling for text that differs only in letter case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("\0", "").split())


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


def slot_of(key: str | None, slots: Mapping[str | None, int], buckets: int) -> int:
    """A category's own slot, or else one of the `buckets` after those, or else 0 for unknown."""
    if (slot := slots.get(key, 0)) or not buckets or key is None:
        return slot
    return len(slots) + 1 + zlib.crc32(key.encode()) % buckets


def truth(text: str | None) -> bool | None:
    key = category_key(text)
    return True if key in TRUE else False if key in FALSE else None


def list_items(text: str | None, separator: str, verbatim: bool = False) -> list[str]:
    """The distinct categories in "a|b", '["a", "b"]' or a real list, in order."""
    text = text or ""
    if ITEM_SEPARATOR in text:
        separator = ITEM_SEPARATOR
    elif text.startswith("[") and text.endswith("]"):
        text, separator = text[1:-1], ","
    keys = (category_key(item.strip().strip("'\""), verbatim) for item in text.split(separator))
    return list(dict.fromkeys(key for key in keys if key))


class Preparer:
    """Turns rows, each a mapping from column name to raw value, into the inputs of the ONNX file."""

    def __init__(self, spec: Mapping[str, Any]) -> None:
        self.spec = spec
        self.slots = [{key: slot for slot, key in enumerate(f["categories"], 1)} for f in spec["features"]]
        self.groups = {category_key(name): index for index, name in enumerate(spec["groups"])}

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
        encoded = [self._encode({fold(name): value for name, value in row.items()}) for row in rows]
        return {name: np.array([row[name] for row in encoded], kind) for name, kind in self.spec["inputs"].items()}

    def _encode(self, row: Mapping[str, Any]) -> dict[str, Any]:
        encoded: dict[str, Any] = {"numeric": [], "categorical": [], "lists": []}
        for feature, slots in zip(self.spec["features"], self.slots, strict=True):
            name = fold(feature["column"])
            value = _part(row.get(name) if feature["optional"] else row[name], feature)
            if feature["input"] == "numeric":
                missing = value is None or fold(value) in MISSING
                encoded["numeric"].append(
                    ((math.nan if missing else float(value)) - feature["center"]) / feature["scale"]
                )
            elif feature["input"] == "categorical":
                encoded["categorical"].append(
                    slot_of(category_key(value, feature["verbatim"]), slots, feature["buckets"])
                )
            else:
                keys = list_items(value, feature["separator"], feature["verbatim"])
                items = [slot_of(key, slots, feature["buckets"]) for key in keys]
                encoded["lists"] += (items + [-1] * feature["items"])[: feature["items"]]
        if self.groups:
            task = category_key(str(row[fold(self.spec["task_column"])]))
            unseen = task not in self.groups and self.spec["takes_unseen_tasks"]
            encoded["group"] = len(self.groups) if unseen else self.groups[task]
        return encoded


def _part(value: Any, feature: Mapping[str, Any]) -> Any:
    """The text of the part of a cell that a feature reads, or None."""
    if isinstance(value, list | tuple | np.ndarray):
        return ITEM_SEPARATOR.join(str(item) for item in value if item is not None) + ITEM_SEPARATOR
    if value is None or value != value or not (text := str(value).strip()):
        return None
    if feature["role"] == "boolean":
        return {True: "true", False: "false", None: None}[truth(text)]
    if feature["role"] != "date":
        return text
    when = datetime.fromisoformat(text)
    when = when.astimezone(UTC) if when.tzinfo else when.replace(tzinfo=UTC)
    parts = {"trend": when.timestamp() / 86400, "weekday": when.isoweekday()}
    return str(parts[feature["part"]] if feature["part"] in parts else getattr(when, feature["part"]))
