"""The run folder, and run.json, which says what is in it."""

import math
import platform
import secrets
import shutil
import traceback
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from polytask.config.settings import Settings
from polytask.config.stored import read_run_json
from polytask.core.errors import PolytaskError, first_line, noted
from polytask.core.files import atomic
from polytask.run.job import Order
from polytask.store.files import read_stored, write_stored
from polytask.tables.storage.fingerprint import difference
from polytask.training.ledger import reopen
from polytask.training.loggers import Tracker

LIBRARIES = ("polytask", "torch", "lightning", "duckdb")


def read_record(path: Path) -> dict[str, Any]:
    if not (path / "run.json").exists():
        raise PolytaskError(f"There is no run in {path}. Name the run folder that training printed, or start again.")
    return read_run_json(path / "run.json")


def discard_if_outdated(path: Path, rounds: tuple[int, ...]) -> None:
    """Removes a blend's refit if its folds have since trained on, and now ask for other rounds."""
    with suppress(PolytaskError):
        if read_record(path).get("rounds", list(rounds)) != list(rounds):
            shutil.rmtree(path)


def has_trained(path: Path) -> bool:
    runs = [path, *path.glob("folds/*/")]
    return any((run / "model").exists() or any(run.glob("stages/*/last.ckpt")) for run in runs)


def is_finished(record: Mapping[str, Any], settings: Settings) -> bool:
    """Says whether a run has nothing left to do. A higher epoch limit reopens a finished run."""
    limit_before = _epoch_limit(record["settings"]["trainer"])
    return record["status"] == "finished" and _epoch_limit(settings.trainer) <= limit_before


def has_finished(path: Path, settings: Settings) -> bool:
    """Says whether the folder holds a run that has nothing left to do."""
    with suppress(PolytaskError):
        return is_finished(read_record(path), settings)
    return False


def status_of(run: Path) -> str:
    """Returns the status in run.json, unless a job has failed there or has yet to start."""
    if (run / "error.txt").exists():
        return "failed"
    with suppress(PolytaskError):
        return str(read_record(run)["status"])
    return "waiting"


def record_error(run: Path, error: Exception) -> str:
    """Writes a failed job's error.txt, with the traceback if the error is a library's, and returns its first line."""
    message, details = str(error), ""
    if not isinstance(error, PolytaskError):
        message, details = f"It failed with {type(error).__name__}: {first_line(error)}.", traceback.format_exc()
    with suppress(PolytaskError), atomic(run / "error.txt") as scratch:
        scratch.write_text(f"{message}\n{details}", "utf-8")
    return message


def job_error(run: Path) -> str | None:
    """Returns the first line of what a failed job left in its error.txt."""
    path = run / "error.txt"
    return path.read_text("utf-8").partition("\n")[0] if path.exists() else None


def make_folder(path: Path, key: str = "hydra.run.dir") -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        cause = f"{path} is a file" if path.is_file() else f"Cannot make {path}: {error.strerror}"
        raise PolytaskError(f"{cause}. Choose another folder with {key}=DIR.") from None


def make_folder_of_runs(path: Path, key: str) -> None:
    """Makes the folder of a sweep or a comparison, which the setting `key` names."""
    make_folder(path, key)
    if (path / "run.json").exists():
        raise PolytaskError(f"{path} holds a single run. Choose another folder with {key}=DIR.")


def require_free(path: Path) -> None:
    """Refuses a folder with a run in it, unless that failed before it trained."""
    make_folder(path)
    status = read_stored(path / "run.json").get("status") if (path / "run.json").exists() else None
    if status == "finished" or has_trained(path):
        resume = "" if status in ("finished", None) else f", or continue that run with resume={path}"
        raise PolytaskError(f"{path} already holds a run, which is never overwritten. Choose another folder{resume}.")
    if status:
        with locked(path):
            pass


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Lets one process at a time write to a run. The lock ends with its process, and needs a file system with locks."""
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
    """Keeps run.json up to date. A new run writes it at once; one that resumes, only once nothing can refuse it."""

    def __init__(self, path: Path, settings: Settings, resume: bool = False) -> None:
        self.path, self.settings, self.resume = path, settings, resume
        self._has_started = not resume
        self._warnings: list[str] = []
        if resume:
            self.record: dict[str, Any] = read_record(path)
            self.settings = settings.with_rules(self.record["settings"]["data"].get("rules", {}))
            return
        require_free(path)
        self.record = {
            "id": secrets.token_hex(6),
            "status": "running",
            "settings": settings.model_dump(mode="json"),
            "versions": {"python": platform.python_version(), **{name: version(name) for name in LIBRARIES}},
            "fingerprint": None,
        }
        self.update()

    @property
    def fingerprint(self) -> dict[str, Any] | None:
        """The data has a fingerprint once the run has read it."""
        return self.record["fingerprint"]

    def update(self, **changes: Any) -> None:
        self.record |= changes | {"warnings": list(dict.fromkeys(self._warnings))}
        write_stored(self.path / "run.json", self.record)

    def order(self, prepared: Path | None, targets: tuple[str, ...], rounds: tuple[int, ...]) -> Order:
        self.record |= {"rounds": list(rounds)} if rounds else {}
        return Order(
            settings=self.settings,
            path=self.path.absolute(),
            resume=self.resume,
            has_begun=bool(self.fingerprint),
            streamed=self.fingerprint["streamed"] if self.fingerprint else None,
            prepared=prepared,
            targets=targets,
            rounds=rounds,
        )

    def require_same_data(self, fingerprint: dict[str, Any]) -> None:
        change = self.fingerprint and difference(self.fingerprint, fingerprint)
        if change:
            raise PolytaskError(
                f"Cannot resume {self.path}: the data has changed: {change}. Restore it, or start a new run."
            )

    def start(self, fingerprint: dict[str, Any]) -> None:
        self.require_same_data(fingerprint)
        if self.record["status"] == "finished":
            reopen(self.path / "stages")
        for scratch in self.path.rglob(".*.partial.*"):  # of a run that was killed while it wrote
            scratch.unlink()
        self._has_started = True
        self.update(status="running", fingerprint=fingerprint, settings=self.settings.model_dump(mode="json"))

    @contextmanager
    def recording(self, tracker: Tracker) -> Iterator[None]:
        """Collects the warnings about the data, and tells run.json and the logger how the block ended."""
        try:
            with noted() as self._warnings:
                self._warnings += self.record.get("warnings", [])  # inferring gave them, and is not repeated
                yield
        except BaseException as error:
            if self._has_started:
                self.update(status="failed" if isinstance(error, Exception) else "interrupted")
            tracker.finish("failed")
            raise
        self.update(status="finished")
        tracker.finish("success")


def _epoch_limit(trainer: dict[str, Any]) -> float:
    return math.inf if trainer["max_epochs"] == -1 else float(trainer["max_epochs"])
