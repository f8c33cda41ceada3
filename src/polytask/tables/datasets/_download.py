"""Finds the files of data sets that do not ship with polytask under $POLYTASK_DATA, or downloads them to there."""

import os
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from polytask.core.errors import PolytaskError, first_line, listing
from polytask.core.files import replace

T = TypeVar("T")
TIMEOUT = 30  # seconds of silence from the server


def data_home() -> Path:
    """Returns $POLYTASK_DATA, or else the user's cache folder."""
    if chosen := os.environ.get("POLYTASK_DATA"):
        return Path(chosen).expanduser().absolute()
    import pooch

    return Path(pooch.os_cache("polytask"))


@dataclass(frozen=True)
class Download:
    """Describes what one address provides: a single file, or with `zipped` the files of an archive.

    `files` are paths under the data folder, and an archive has them under the same paths.
    `sha256` is that of the download. A file that is present is never hashed or replaced.
    """

    url: str
    sha256: str
    files: tuple[str, ...]
    zipped: bool = False

    def read(self, file: str, parse: Callable[[Path], T]) -> T:
        """Parses one of the files, and downloads it if it is missing. `parse` raises ValueError for bad content."""
        home = data_home()
        try:
            if not (home / file).exists():
                self._fetch(home)
        except (OSError, ValueError, KeyError, zipfile.BadZipFile) as error:
            raise PolytaskError(
                f"Cannot download {self.url}: {_reason(error)}. Fetch it yourself and {self._placing(home)}, "
                "or set POLYTASK_DATA to another folder."
            ) from None
        try:
            return parse(home / file)
        except (OSError, ValueError, EOFError, zlib.error) as error:
            raise PolytaskError(
                f"{home / file} is damaged or unreadable: {_reason(error)}. "
                f"Delete it, and the next run downloads it from {self.url}."
            ) from None

    def _fetch(self, home: Path) -> None:
        import pooch

        missing = [file for file in self.files if not (home / file).exists()]
        folder = (home / missing[0]).parent
        folder.mkdir(parents=True, exist_ok=True)
        # Beside the files, so that renaming is atomic even where several processes download at once.
        with tempfile.TemporaryDirectory(prefix=".partial.", dir=folder, ignore_cleanup_errors=True) as scratch:
            received = Path(scratch) / "received"
            pooch.HTTPDownloader(timeout=TIMEOUT)(self.url, str(received), None)
            if (found := pooch.file_hash(str(received))) != self.sha256:
                raise ValueError(f"its SHA-256 is {found}, not {self.sha256}")
            if not self.zipped:
                _place(received, home / missing[0])
                return
            with zipfile.ZipFile(received) as archive:
                for file in missing:
                    _place(Path(archive.extract(file, scratch)), home / file)

    def _placing(self, home: Path) -> str:
        first = home / self.files[0]
        if self.zipped:
            return f"unpack {listing(Path(file).name for file in self.files)} into {first.parent}"
        return f"save it as {first}"


def _place(received: Path, target: Path) -> None:
    if not target.exists():  # another process may have been quicker, and be reading it
        replace(received, target)


def _reason(error: BaseException) -> str:
    """Returns the system's own words where there are any, since requests wraps "Connection refused" in three errors."""
    cause: BaseException | None = error
    while cause is not None and not getattr(cause, "strerror", None):
        cause = cause.__context__
    text = getattr(cause, "strerror", None) or first_line(error)
    return "".join(letter if letter.isprintable() else "?" for letter in text[:200])  # a parser may quote raw bytes
