"""Reads and writes stored files, so that the rest of polytask sees only today's format.

A file's `kind` is a key of `FORMATS`. It is the file's name unless it is given.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from polytask.core.errors import PolytaskError
from polytask.core.files import damaged, write_json
from polytask.store.migrate import FORMATS, migrated


def stamped(kind: str, content: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the content with today's format number as its first key."""
    return {"format": FORMATS[kind]} | {key: value for key, value in content.items() if key != "format"}


def current(path: Path, content: Any, kind: str | None = None) -> dict[str, Any]:
    """Brings what was read from `path` into today's format. A newer format is refused."""
    kind = kind or path.name
    try:
        number = int(content["format"])
        if number <= FORMATS[kind]:
            return stamped(kind, migrated(kind, number, content))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise damaged(path, error) from None
    raise PolytaskError(
        f"{path} has format {number}, and this polytask reads up to format {FORMATS[kind]}. Upgrade polytask."
    )


def read_stored(path: Path, kind: str | None = None) -> dict[str, Any]:
    try:
        content = json.loads(path.read_text("utf-8"))
    except (OSError, ValueError) as error:
        raise damaged(path, error) from None
    return current(path, content, kind)


def write_stored(path: Path, content: Mapping[str, Any], kind: str | None = None) -> None:
    write_json(path, stamped(kind or path.name, content))
