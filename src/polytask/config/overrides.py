"""Values as users type them, and as Python or YAML holds them, in Hydra's override grammar.

That grammar has no non-ASCII text, spaces with quotes or brackets, or keys absent from the YAML.
Here values are quoted and keys prefixed; unknown keys are caught afterwards, on the composed config.
"""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import islice
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser

from polytask.core.errors import PolytaskError

JSON = "json:"  # Hydra cannot quote a key, nor every name, so those travel as JSON with this prefix
PLAIN = re.compile(r"[\w./+@*?%-]+", re.ASCII)
HYDRA_FUNCTION = re.compile(r"(choice|range|interval|glob|sort|shuffle|tag|int|float)\([\w\s.,=()\[\]*+-]*\)", re.ASCII)
QUOTED = re.compile(r"'(?:[^'\\]|\\.)*'|\"(?:[^\"\\]|\\.)*\"")
# A quote opens only after a mark or a space, so that the apostrophe in `owner's age` is a letter.
TOKEN = re.compile(rf"(?<![\w'\"])(?:{QUOTED.pattern})|\\.|.", re.DOTALL)
# In a value with such a path, a backslash parts folders and escapes nothing.
WINDOWS_PATH = re.compile(r"\b[A-Za-z]:\\|(^|[\[,'\"])(\\\\|\.\.?\\)\w|\w\\\w")
BACKSLASH = "\0"  # stands in for one while such a value is parsed
KEY_VALUE = re.compile(rf"\s*({QUOTED.pattern}|[^:]*?)\s*:(.*)", re.DOTALL)


@dataclass(frozen=True)
class Typed:
    """A word from the command line, whose type is Hydra's to decide."""

    text: str


@dataclass(frozen=True)
class Name:
    """Text that must come out of Hydra exactly as it went in."""

    text: str


def split_commas(text: str) -> list[str]:
    """Split at the commas outside quotes and brackets."""
    parts, depth = [""], 0
    for token in TOKEN.findall(text):
        depth += (token in "([{") - (token in ")]}" and depth > 0)
        if token == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += token
    return parts


def parse(text: str) -> Any:
    """One typed value as nested lists, dicts, strings and `Typed` words."""
    text = text.strip()
    if text[:1] + text[-1:] in ("[]", "{}"):
        items = [item for item in split_commas(text[1:-1]) if item.strip()]
        if text[0] == "[":
            return [parse(item) for item in items]
        pairs = [KEY_VALUE.fullmatch(item) for item in items]
        if not all(pairs):
            raise PolytaskError(f"Cannot read {text}. Write {{key: value, key: value}}, and quote values with commas.")
        return {_unquoted(pair[1]): parse(pair[2]) for pair in pairs if pair}
    return Typed(text) if PLAIN.fullmatch(text) or HYDRA_FUNCTION.fullmatch(text) else _unquoted(text)


def _unquoted(text: str) -> str:
    if QUOTED.fullmatch(text):
        text = text[1:-1].replace("\\" + text[0], text[0])
    else:
        text = re.sub(r"\\([,= \[\]{}()])", r"\1", text)
    return text.replace(BACKSLASH + "${", "/${").replace(BACKSLASH, "\\")  # OmegaConf would read \${ as an escape


def render(value: Any) -> str:
    if isinstance(value, Typed):
        return value.text
    if isinstance(value, Name):
        is_special = "${" in value.text or value.text.lstrip("\\") == "???" or value.text.startswith(JSON)
        return _packed(value.text) if is_special else _quote(value.text)
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII) for key in value):
            return "{" + ",".join(f"{key}:{render(item)}" for key, item in value.items()) + "}"
        return _packed({str(key): item for key, item in value.items()})
    if isinstance(value, str | os.PathLike):
        return _quote(os.fspath(value))
    if isinstance(value, date | timedelta):
        return _quote(value.isoformat() if isinstance(value, date) else f"{value.total_seconds()}s")
    if hasattr(value, "tolist"):  # NumPy and pandas
        return render(value.tolist())
    if isinstance(value, list | tuple):
        return f"[{','.join(map(render, value))}]"
    if value is None or isinstance(value, int | float):
        return "null" if value is None else str(value)
    raise PolytaskError(f"A setting cannot be a {type(value).__name__}. Use numbers, text, lists and dicts.")


def _packed(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, default=_plain)
    is_literal = isinstance(value, str) or _has_literal_interpolation(value)
    return _quote(JSON + (text.replace("${", "\\u0024{") if is_literal else text))


def _has_literal_interpolation(value: Any) -> bool:
    """Whether a key or a `Name` holds ${, which OmegaConf must not see."""
    if isinstance(value, Mapping):
        return any("${" in str(key) or _has_literal_interpolation(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return any(map(_has_literal_interpolation, value))
    return isinstance(value, Name) and "${" in value.text


def unpacked(value: Any) -> Any:
    """A composed config, with what `render` packed as JSON restored."""
    if isinstance(value, dict):
        return {key: unpacked(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(unpacked, value))
    return json.loads(value.removeprefix(JSON)) if str(value).startswith((JSON + '{"', JSON + '"')) else value


def _plain(value: Any) -> Any:
    return value.text if isinstance(value, Typed | Name) else float(value)


def _quote(text: str) -> str:
    return "'" + re.sub(r"(\\*)('|\Z)", lambda found: 2 * found[1] + ("\\'" if found[2] else ""), text) + "'"


def alternatives(text: str) -> list[Any]:
    """The values that `a,b` sweeps over. A comma with nothing beside it is a value."""
    parts = split_commas(text.replace("\\", BACKSLASH) if WINDOWS_PATH.search(text) else text)
    return [parse(part) for part in parts] if all(part.strip() for part in parts) else [text]


def swept_overrides(overrides: Sequence[str], most: int) -> dict[str, list[str]]:
    """For each override that sweeps, the first of those that it stands for. None for a range to search, or a glob."""
    swept = {}
    for text, override in zip(overrides, OverridesParser.create().parse_overrides(list(overrides)), strict=True):
        if override.is_sweep_override():
            is_listed = override.is_discrete_sweep() and "glob(" not in text
            values = islice(override.sweep_string_iterator(), most) if is_listed else ()
            swept[text] = [f"{text.partition('=')[0]}={value}" for value in values]
    return swept


def plain_value(text: str) -> Any:
    """One typed value as Python holds it, for the commands that compose no config."""
    values = alternatives(text)
    value = values[0] if len(values) == 1 else text
    return OverridesParser.create().parse_override(f"key={render(value)}").value()
