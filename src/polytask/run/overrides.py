"""Values as users type them, and as Python or YAML holds them, in Hydra's override grammar.

That grammar has no non-ASCII text, spaces with quotes or brackets, or keys absent from the YAML.
Here values are quoted and keys prefixed; unknown keys are caught afterwards, on the composed config.
"""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser

from polytask.core.errors import PolytaskError

JSON = "json:"  # Hydra cannot quote a key, so a mapping from users' names travels as text with this prefix
PLAIN = re.compile(r"[\w./+@*?%-]+", re.ASCII)
HYDRA_FUNCTION = re.compile(r"(choice|range|interval|glob|sort|shuffle|tag|int|float)\([\w\s.,=()\[\]*+-]*\)", re.ASCII)
QUOTED = re.compile(r"'(?:[^'\\]|\\.)*'|\"(?:[^\"\\]|\\.)*\"")
# A quote opens only after a mark or a space, so that the apostrophe in `owner's age` is a letter.
TOKEN = re.compile(rf"(?<![\w'\"])(?:{QUOTED.pattern})|\\.|.", re.DOTALL)
KEY_VALUE = re.compile(rf"\s*({QUOTED.pattern}|[^:]*?)\s*:(.*)", re.DOTALL)


@dataclass(frozen=True)
class Typed:
    """A word from the command line, whose type is Hydra's to decide."""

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
        return text[1:-1].replace("\\" + text[0], text[0])
    return re.sub(r"\\([,= \[\]{}()])", r"\1", text)


def render(value: Any) -> str:
    if isinstance(value, Typed):
        return value.text
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII) for key in value):
            return "{" + ",".join(f"{key}:{render(item)}" for key, item in value.items()) + "}"
        text = json.dumps({str(key): item for key, item in value.items()}, ensure_ascii=False, default=_number)
        return _quote(JSON + text)
    if isinstance(value, str | os.PathLike):
        return _quote(os.fspath(value))
    if hasattr(value, "tolist"):  # NumPy and pandas
        return render(value.tolist())
    if isinstance(value, list | tuple):
        return f"[{','.join(map(render, value))}]"
    if value is None or isinstance(value, int | float):
        return "null" if value is None else str(value)
    raise PolytaskError(f"A setting cannot be a {type(value).__name__}. Use numbers, text, lists and dicts.")


def unpacked(value: Any) -> Any:
    """A composed config, with the mappings that `render` packed as text restored."""
    if isinstance(value, dict):
        return {key: unpacked(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(unpacked, value))
    return json.loads(value.removeprefix(JSON)) if str(value).startswith(JSON + '{"') else value


def _number(value: Any) -> Any:
    return value.text if isinstance(value, Typed) else float(value)


def _quote(text: str) -> str:
    return "'" + re.sub(r"(\\*)('|\Z)", lambda found: 2 * found[1] + ("\\'" if found[2] else ""), text) + "'"


def alternatives(text: str) -> list[Any]:
    """The values that `a,b` sweeps over. A comma with nothing beside it is a value."""
    parts = split_commas(text)
    return [parse(part) for part in parts] if all(part.strip() for part in parts) else [text]


def plain_value(text: str) -> Any:
    """One typed value as Python holds it, for the commands that compose no config."""
    value = alternatives(text)[0] if len(alternatives(text)) == 1 else text
    return OverridesParser.create().parse_override(f"key={render(value)}").value()
