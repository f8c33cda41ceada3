"""`polytask compare` and the metrics' intervals, where the answer is known.

    python benchmarks/comparisons.py [calibration] [known] [grouped_verdicts] [verdicts_over_folds] [covered] [cost]

Exits with 1 if a verdict is not the expected one, or intervals miss too often.
"""

import contextlib
import io
import json
import tempfile
import time
from collections import Counter
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from common import header, main, plain, row, run
from simulated import TASKS, Design, coverage, false_verdicts, false_verdicts_over_folds, split_of

from polytask.cli import main as command
from polytask.comparison.verdicts import ModelRuns
from polytask.metrics.scores import score
from polytask.metrics.uncertainty import intervals_and_counts
from polytask.rows.dataset import Predicted
from polytask.schema import Schema
from polytask.tables.catalogue import open_dataset
from polytask.tables.prepare import prepare
from polytask.tasks import Task

GROUPED = {f"{groups} groups": Design(20 * groups, groups) for groups in (10, 30, 100)}
TRUSTED = {  # intervals must cover 90% here
    "300 rows": Design(300),
    "30 groups": GROUPED["30 groups"],
    "100 groups": GROUPED["100 groups"],
    "500 times, correlation 0.9": Design(500, memory=0.9),
    "5,000 times, correlation 0.98": Design(5000, memory=0.98),
}
SCARCE = {
    "30 rows": Design(30),
    "about 3 events": Design(150, event_rate=0.02),
    "about 10 events": Design(500, event_rate=0.02),
    "10 groups": GROUPED["10 groups"],
    "500 times, correlation 0.98": Design(500, memory=0.98),
}
SHOWN = ("number.mse", "number.r2", "event.auc", "event.log_loss", "score")


def calibration() -> bool:
    """One network against itself: 12 seeds in 4 teams of 3, every pair of teams, on 10 tasks in 3 generated tables."""
    verdicts: Counter[str] = Counter()
    for table in range(3):
        settings = {"task_count": 10, "rows": 3000, "seed": table}
        words = plain("data=synthetic", "model=shared_bottom", "trainer.max_epochs=15")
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
        command(["compare", *words, "logger=csv", "folds=0", f"hydra.run.dir={folder}/compared"])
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


def grouped_verdicts() -> bool:
    """Two equally good models, 1,000 times. Resampling rows shows what ignoring the groups would do."""
    header("verdicts other than `unclear`", "MSE", "AUC", "MSE, resampling rows", "AUC, resampling rows")
    worst = 0.0
    for name, design in (GROUPED | {"500 times, correlation 0.9": Design(500, memory=0.9)}).items():
        found, by_rows = false_verdicts(design, 1000), false_verdicts(design, 1000, as_independent=True)
        row([name, *(f"{each[metric]:.1%}" for each in (found, by_rows) for metric in ("mse", "auc"))])
        worst = max(worst, *found.values())
    return worst <= 0.08


def verdicts_over_folds() -> bool:
    """Two equally good learners in five folds of groups, 1,000 times."""
    signals = {"no signal": 0.0, "weak": 0.5, "strong": 2.0}
    header("over folds", *(f"{metric}, {name}" for name in signals for metric in ("MSE", "AUC")))
    worst = 0.0
    for name, design in GROUPED.items():
        found = [share for each in signals.values() for share in false_verdicts_over_folds(design, 1000, each).values()]
        row([name, *(f"{share:.1%}" for share in found)])
        worst = max(worst, *found)
    return worst <= 0.08


def covered() -> bool:
    """How often a 95% interval holds the fitted model's true metric, in 200 simulations."""
    header("test rows", "MSE", "R2", "AUC", "log loss", "score", "least of all metrics", "flagged")
    least = {}
    for name, design in (TRUSTED | SCARCE).items():
        shares = coverage(design, 200)
        flagged, least[name] = shares.pop("flagged"), min(shares.values())
        row([name, *(f"{share:.1%}" for share in (*map(shares.get, SHOWN), least[name], flagged))])
    return all(least[name] >= 0.9 for name in TRUSTED)


def cost() -> None:
    """CPU seconds for one split of random predictions."""
    number, event = TASKS
    many_classes = Task(name="class", kind="multiclass", classes=tuple(map(str, range(1000))))
    cases = {  # the schema, the rows, and the values of data.group
        "90 rows, 2 tasks": (Schema(targets=TASKS), 90, 0),
        "50,000 rows, 2 binary tasks": (Schema(targets=(event, event.model_copy(update={"name": "other"}))), 50_000, 0),
        "200,000 rows, 2 tasks, GAUC on 5,000 groups": (Schema(targets=(number, event)), 200_000, 5000),
        "50,000 rows, 1,000 binary tasks": (Schema(targets=(event,), groups=tuple(map(str, range(1000)))), 50_000, 0),
        "20,000 rows, 1,000 classes": (Schema(targets=(many_classes,)), 20_000, 0),
    }
    header("seconds", "metrics", "their intervals")
    rng = np.random.default_rng(0)
    for name, (schema, rows, users) in cases.items():
        labels = np.column_stack([rng.integers(len(each.classes) or 100, size=rows) for each in schema.targets])
        split = split_of(schema, 1.0 * labels, rng.integers(schema.group_count, size=rows))
        split = replace(split, users=rng.integers(users, size=rows) if users else None)
        predictions = rng.random((rows, schema.offsets[-1]))
        score(schema, predictions[:50], split.take(torch.arange(50)))  # imports torchmetrics
        start = time.process_time()
        scores = score(schema, predictions, split)
        scored = time.process_time()
        intervals_and_counts(schema, Predicted(split, predictions), scores)
        row([name, f"{scored - start:.3f}", f"{time.process_time() - scored:.3f}"])


if __name__ == "__main__":
    main(calibration, known, grouped_verdicts, verdicts_over_folds, covered, cost)
