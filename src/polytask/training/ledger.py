"""Records which stages of a run are finished: each of those has a result.json beside its checkpoint."""

import shutil
from dataclasses import asdict
from pathlib import Path

from polytask.core.files import damaged
from polytask.store.files import read_stored, write_stored
from polytask.training.stage import StageResult


def record(folder: Path, number: int, result: StageResult) -> None:
    write_stored(folder / "result.json", {"number": number, "result": asdict(result)})


def recorded(folder: Path) -> tuple[int, StageResult] | None:
    """Returns a finished stage's position in its run, and its result."""
    if not (path := folder / "result.json").exists():
        return None
    content = read_stored(path)
    try:
        return int(content["number"]), StageResult(**content["result"])
    except (KeyError, TypeError, ValueError) as error:
        raise damaged(path, error) from None


def reopen(stages: Path) -> None:
    """Prepares for a higher epoch limit: the first stage that was cut short goes on, and later ones start again."""
    finished = sorted((*entry, folder) for folder in stages.glob("*/") if (entry := recorded(folder)))
    cut = [at for at, (_, result, _) in enumerate(finished) if result.cut_short]
    if cut:
        for *_, folder in reversed(finished[cut[0] + 1 :]):
            (folder / "result.json").unlink()
            shutil.rmtree(folder)
        (finished[cut[0]][2] / "result.json").unlink()
