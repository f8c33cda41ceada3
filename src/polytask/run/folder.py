"""The run folder, and run.json, which says what is in it."""

import platform
import secrets
from importlib.metadata import version
from pathlib import Path
from typing import Any

from polytask.core.errors import PolytaskError
from polytask.core.files import read_json, write_json
from polytask.run.settings import Settings

FORMAT = 1
LIBRARIES = ("polytask", "torch", "lightning", "duckdb")


def require_free(path: Path) -> None:
    """A new run may replace one that failed before it trained, and nothing else."""
    if path.exists() and not path.is_dir():
        raise PolytaskError(f"{path} is a file. Choose a folder for the run with hydra.run.dir=DIR.")
    finished = (path / "run.json").exists() and read_json(path / "run.json", FORMAT).get("status") == "finished"
    if finished or (path / "model").exists() or any(path.glob("stages/*/last.ckpt")):
        raise PolytaskError(f"{path} already holds a run, which is never overwritten. Choose another folder.")


class RunFolder:
    def __init__(self, path: Path, settings: Settings) -> None:
        require_free(path)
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
        self.update()

    def update(self, **changes: Any) -> None:
        self.record |= changes
        write_json(self.path / "run.json", self.record)
