"""The run folder, and run.json, which says what is in it."""

import platform
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from polytask.config.settings import Settings
from polytask.core.errors import PolytaskError
from polytask.core.files import damaged, read_json, write_json

FORMAT = 2
LIBRARIES = ("polytask", "torch", "lightning", "duckdb")


def read_record(path: Path) -> dict[str, Any]:
    if not (path / "run.json").exists():
        raise PolytaskError(f"There is no run in {path}. Name the run folder that training printed, or start again.")
    record = read_json(path / "run.json", FORMAT)
    if lacking := {"id", "status", "settings", "fingerprint"} - record.keys():
        raise damaged(path / "run.json", KeyError(min(lacking)))
    return record


def has_trained(path: Path) -> bool:
    return (path / "model").exists() or any(path.glob("stages/*/last.ckpt"))


def make(path: Path, key: str = "hydra.run.dir") -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        cause = f"{path} is a file" if path.is_file() else f"Cannot make {path}: {error.strerror}"
        raise PolytaskError(f"{cause}. Choose another folder with {key}=DIR.") from None


def require_free(path: Path) -> None:
    """A new run may replace one that failed before it trained, and nothing else."""
    make(path)
    status = read_json(path / "run.json", FORMAT).get("status") if (path / "run.json").exists() else None
    if status == "finished" or has_trained(path):
        resume = "" if status in ("finished", None) else f", or continue that run with resume={path}"
        raise PolytaskError(f"{path} already holds a run, which is never overwritten. Choose another folder{resume}.")
    if status:
        with locked(path):
            pass


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """One process at a time writes to a run. The lock ends with its process; a file system without locks has none."""
    with ExitStack() as stack:
        try:
            with suppress(NotImplementedError):
                stack.enter_context(FileLock(path / ".lock", timeout=0))
        except Timeout:
            raise PolytaskError(f"A run is still going in {path}. Wait for it, or choose another folder.") from None
        except OSError as error:
            raise PolytaskError(f"Cannot write to {path}: {error.strerror}. Choose a writable folder.") from None
        yield


class RunFolder:
    def __init__(self, path: Path, settings: Settings, resume: bool = False) -> None:
        self.path = path
        self.record: dict[str, Any] = {
            "format": FORMAT,
            "id": secrets.token_hex(6),
            "status": "running",
            "settings": settings.model_dump(mode="json"),
            "versions": {"python": platform.python_version(), **{name: version(name) for name in LIBRARIES}},
            "fingerprint": None,
            "warnings": [],
        }
        if resume:
            self.record = read_record(path) | {"format": FORMAT}
        else:
            require_free(path)
            self.update()

    def update(self, **changes: Any) -> None:
        self.record |= changes
        write_json(self.path / "run.json", self.record)
