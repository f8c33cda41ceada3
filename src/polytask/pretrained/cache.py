"""Keeps what has been worked out for a text or an image on disk, under a hash of its content."""

import hashlib
import json
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from polytask.core.errors import PolytaskError
from polytask.core.files import cache_folder

KEY_BYTES = 16
COMMIT_SECONDS = 2.0  # of work, which is the most that a kill loses
WAIT_SECONDS = 600  # for another process that is writing
KEYS_AT_ONCE = 500


def key_of(content: bytes) -> bytes:
    return hashlib.blake2b(content, digest_size=KEY_BYTES).digest()


class Cache:
    """Uses one SQLite file for each `recipe`, which is everything but the content that decides a value."""

    def __init__(self, recipe: Any) -> None:
        self.name = key_of(json.dumps(recipe, sort_keys=True).encode()).hex()

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        path = cache_folder() / "encoded" / f"{self.name}.sqlite"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(path, WAIT_SECONDS)) as db, db:
                db.execute("CREATE TABLE IF NOT EXISTS cells (key BLOB PRIMARY KEY, value BLOB)")
                yield db
        except (OSError, sqlite3.Error) as error:
            raise PolytaskError(f"Cannot use {path}: {error}. Delete it, or set POLYTASK_CACHE elsewhere.") from None

    def _select(self, column: str, keys: Sequence[bytes]) -> dict[bytes, Any]:
        found: dict[bytes, Any] = {}
        with self._opened() as db:
            for some in (keys[at : at + KEYS_AT_ONCE] for at in range(0, len(keys), KEYS_AT_ONCE)):
                found.update(
                    db.execute(f"SELECT key, {column} FROM cells WHERE key IN ({','.join('?' * len(some))})", some)
                )
        return found

    def read(self, keys: Sequence[bytes], dtype: Any) -> np.ndarray:
        """Returns an array [keys, values]."""
        found = self._select("value", keys)
        if len(found) < len(set(keys)):
            raise PolytaskError(f"The cache in {cache_folder()} was emptied while it was in use. Run or resume again.")
        return np.stack([np.frombuffer(found[key], dtype) for key in keys])

    def fill(
        self, keys: Sequence[bytes], work: Callable[[list[int]], Iterator[tuple[int, np.ndarray]]], title: str
    ) -> None:
        """Stores what is new. `work` gets the new keys' positions, and yields each with its value, in any order."""
        known = self._select("1", keys)
        new = list({key: at for at, key in enumerate(keys) if key not in known}.values())
        if not new:
            return
        waiting, written = [], time.monotonic()
        with _progress(is_long=len(new) > 100) as progress:
            for at, value in progress.track(work(new), len(new), description=title):
                waiting.append((keys[at], value.tobytes()))
                if time.monotonic() - written > COMMIT_SECONDS:
                    self._write(waiting)
                    waiting, written = [], time.monotonic()
        self._write(waiting)

    def _write(self, pairs: list[tuple[bytes, bytes]]) -> None:
        with self._opened() as db:
            db.executemany("INSERT OR IGNORE INTO cells VALUES (?, ?)", pairs)


def _progress(is_long: bool) -> Progress:
    console = Console(stderr=True)
    is_shown = is_long and (console.is_terminal or console.is_jupyter)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    return Progress(*columns, console=console, transient=True, disable=not is_shown)
