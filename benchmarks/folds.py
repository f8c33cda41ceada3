"""What the average of folds gains over one model, and which models to average under a time split.

    python benchmarks/folds.py [averaging]

It reads $POLYTASK_DATA/suite. The status is 1 if the saved model is clearly worse than a single one.
"""

import tempfile
from pathlib import Path
from statistics import fmean

import pandas as pd
from common import header, main, row
from sklearn.metrics import r2_score
from tables import fit_settings, suite_table

import polytask

CLEARLY = 0.01


def forward_average(run: Path, frame: pd.DataFrame, targets: list[str]) -> float:
    """The test score that averaging the forward folds would give."""
    test = frame.iloc[pd.read_parquet(run / "predictions" / "test.parquet")["_row"]]
    predictions = [polytask.load(fold).predict(test) for fold in run.glob("folds/[0-9]")]
    mean = sum(predictions) / len(predictions)
    labelled = {target: test[target].notna().to_numpy() for target in targets}
    return fmean(r2_score(test[target][rows], mean[target][rows]) for target, rows in labelled.items())


def averaging() -> bool:
    header("table", "split", "model", "one model", "`folds=5`", "the forward folds, averaged")
    gains = []
    for table in ("emotions", "wq", "seoul_temperature", "bike_sharing"):
        frame, about = suite_table(table)
        settings = fit_settings(about)
        by = settings["split"].get("by", "random")
        for model in ("lightgbm", "ple"):
            with tempfile.TemporaryDirectory() as folder:
                single = polytask.fit(frame, model=model, verbose=False, **settings)
                folded = polytask.fit(frame, model=model, verbose=False, folds=5, run_dir=folder, **settings)
                scores = [each.metrics["summary"]["test"]["score"] for each in (single, folded)]
                targets = [task["name"] for task in settings["tasks"]]
                forward = f"{forward_average(Path(folder), frame, targets):.3f}" if by == "time" else ""
            row([table, by, f"`{model}`", *(f"{score:.3f}" for score in scores), forward])
            gains.append(scores[1] - scores[0])
    return min(gains) > -CLEARLY


if __name__ == "__main__":
    main(averaging)
