"""Writes files whole or not at all."""

import csv
import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from polytask.core.errors import PolytaskError, first_line

PAUSES = [0.01, 0.03, 0.1, 0.3, 1.0, 0]  # seconds after each try to replace a file


class FileInUseError(PolytaskError):
    """Reports that a file cannot be replaced, as on Windows while a program has it open."""


def cache_folder() -> Path:
    import pooch  # which would slow the start of `predict`

    return Path(os.environ.get("POLYTASK_CACHE") or pooch.os_cache("polytask")).expanduser().absolute()


def replace(source: Path, target: Path) -> None:
    """Renames a file, and waits out a brief reader, such as a virus scanner or a comparison's progress bar."""
    for pause in PAUSES:
        try:
            source.replace(target)
            return
        except PermissionError as error:
            cause = error.strerror
            time.sleep(pause)
    raise FileInUseError(f"Cannot replace {target}: {cause}. If another program has it open, close it.")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a scratch path that replaces `path` once the block has ended without an error."""
    scratch = path.with_name(f".{os.getpid()}.partial.{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            replace(scratch, path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise PolytaskError(
            f"Cannot write {path}: {error.strerror or first_line(error)}. Choose a writable place with free space."
        ) from None


def json_text(content: Any) -> str:
    return json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def write_json(path: Path, content: Any) -> None:
    with atomic(path) as scratch:
        scratch.write_text(json_text(content), "utf-8")


def write_rows(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list({key: None for row in rows for key in row}))
        writer.writeheader()
        writer.writerows(rows)


def damaged(path: Path, error: BaseException) -> PolytaskError:
    return PolytaskError(
        f"{path} is missing, cut short or damaged ({first_line(error)}). Copy it again, or train again."
    )
