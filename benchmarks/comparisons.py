"""`polytask compare` where the answer is known.

    python benchmarks/comparisons.py [calibration] [known]

Exits with 1 if a verdict is not the expected one.
"""

import contextlib
import io
import json
import tempfile
from collections import Counter
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import header, main, row, run

from polytask.cli import main as command
from polytask.comparison.verdicts import ModelRuns
from polytask.data.catalogue import open_dataset
from polytask.data.prepare import prepare


def calibration() -> bool:
    """One network against itself: 12 seeds in 4 teams of 3, every pair of teams, on 10 tasks in 3 generated tables."""
    verdicts: Counter[str] = Counter()
    for table in range(3):
        settings = {"task_count": 10, "rows": 3000, "seed": table}
        words = ["data=synthetic", "model=shared_bottom", "trainer.max_epochs=15"]
        runs = [run(*words, *(f"data.{k}={v}" for k, v in settings.items()), f"seed={seed}") for seed in range(12)]
        data = prepare(*open_dataset({"name": "synthetic", **settings}, {}))
        for one, other in combinations([ModelRuns(data, runs[at::4], True) for at in range(4)], 2):
            verdicts.update(one.against(other)["verdicts"])
    header("a model against itself", *verdicts)
    row(["tasks", *verdicts.values()])
    return verdicts["unclear"] >= 0.95 * verdicts.total()


def _compared(frame: pd.DataFrame | None, *words: str) -> Any:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        if frame is not None:
            frame.to_csv(f"{folder}/rows.csv", index=False)
            words += ("data=table", f"data.path={folder}/rows.csv", f"data.targets=[{','.join(frame.columns[20:])}]")
        command(["compare", *words, "logger=csv", f"hydra.run.dir={folder}/compared"])
        return json.loads(Path(folder, "compared", "compare.json").read_text())["models"]


def known() -> bool:
    rng = np.random.default_rng(0)
    x, noise = pd.DataFrame(rng.normal(size=(6000, 20))).add_prefix("x"), rng.normal(0, 0.3, (3, 6000))
    signal = np.sin(x.x0 + x.x1) + x.x2 * x.x3
    related = x.assign(rich=signal + noise[0], small=(signal + 0.2 * x.x4 + noise[1]).where(x.index < 300))
    unrelated = x.assign(a=x.x0 + noise[0], b=x.x1 + noise[1], c=x.x2 + noise[2])
    school = _compared(None, "data=school", "models=[shared_ridge]")["shared_ridge"]
    helped = _compared(related, "models=[shared_bottom]")["shared_bottom"]
    squeezed = _compared(unrelated, "models=[shared_bottom]", "model.hidden=[8,1]")["shared_bottom"]
    cases = {
        "`shared_ridge` on School, overall score": (school["overall"], "helps"),
        "a task of 300 labels beside a related one of 6,000, MSE": (helped["tasks"]["small"], "helps"),
        "three unrelated tasks through one unit, overall score": (squeezed["overall"], "hurts"),
    }
    header("case", "gain", "95% interval", "verdict")
    for case, (found, _) in cases.items():
        row([case, f"{found['gain']:+.3f}", "{:+.3f} to {:+.3f}".format(*found["ci"]), found["verdict"]])
    return all(found["verdict"] == expected for found, expected in cases.values())


if __name__ == "__main__":
    main(calibration, known)
