"""Shows that a refactoring changes no result: seeded loss curves, metrics and predictions, before and after.

    python scripts/seeded_runs.py record DIR    # before the change
    python scripts/seeded_runs.py check DIR     # after it, on the same machine; exits with 1 if anything differs

Names after DIR choose some of the runs.
"""

import argparse
import json
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import pandas as pd
import torch

import polytask

sys.path.append(str(Path(__file__).parents[1] / "tests/helpers"))
from support import EVERY_KIND, shop

POOL, CLASSES = shop(100, 1), ["clicked", "tier"]
WEIGHTED = [{"name": "spend", "weight": "visits"}, {"name": "tier", "class_weight": "balanced"}]
PER_CITY = {"tasks": ["clicked", "spend"], "task_column": "city"}
RUNS: dict[str, dict[str, Any]] = {
    "ple": {"tune_thresholds": True, "importance": True},
    "mmoe_dropout": {"model": {"name": "mmoe", "dropout": 0.2}, "weighting": "uncertainty", "encoder": {"bins": 8}},
    "single_task": {"model": "single_task", "encoder": {"sparse": True}, "refit": True},
    "esmm": {"model": "esmm", "weighting": "random"},
    "aitm": {"model": "aitm", "weighting": "dwa"},
    "snr": {"model": "snr", "weighting": "gradnorm"},
    "pcgrad": {"model": "cross_stitch", "gradients": "pcgrad", "trainer": {"accumulate_grad_batches": 2}},
    "weights": {"model": "shared_bottom", "tasks": WEIGHTED, "group": "city"},
    "task_column": {"model": "cgc", **PER_CITY},
    "streamed": {"model": "shared_bottom", "streaming": True, "optimizer": "sgd"},
    "alternating": {"model": "shared_bottom", "strategy": "alternating"},
    "ewc": {"model": "shared_bottom", "strategy": "ewc"},
    "finetune": {"model": "shared_bottom", "strategy": "finetune"},
    "pretrain": {"model": "shared_bottom", "strategy": {"name": "pretrain", "epochs": 1}},
    "bagging": {"model": "shared_bottom", "strategy": {"name": "bagging", "members": 2, "feature_fraction": 0.7}},
    "adaboost": {"model": "shared_bottom", "strategy": {"name": "adaboost", "members": 2}, "tasks": CLASSES},
    "co_training": {"model": "ridge", "strategy": {"name": "co_training", "rounds": 1}, "unlabelled_path": POOL},
    "domains": {"model": "shared_bottom", "strategy": {"name": "domain_adaptation", "epochs": 1}, "target_path": POOL},
    "maml": {"model": "shared_bottom", "strategy": {"name": "maml", "tasks": 2, "adapt_steps": 1}, **PER_CITY},
    "shared_ridge": {"model": {"name": "shared_ridge", "scale": False}, **PER_CITY},
    "lspc": {"model": "lspc", "tasks": CLASSES},
    "mtgp": {"model": {"name": "mtgp", "steps": 3}, "strategy": {"name": "ensemble", "members": 2}},
    "lightgbm": {"model": "lightgbm"},
    "random_forest": {"model": {"name": "random_forest", "trees": 5}},
}


def results_of(settings: dict[str, Any]) -> dict[str, Any]:
    trainer = {"max_epochs": 2, "accelerator": "cpu"} | settings.get("trainer", {})
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "run")
        arguments = {"tasks": EVERY_KIND} | settings | {"trainer": trainer}
        model = polytask.fit(shop(300), run_dir=folder, verbose=False, **arguments)
        histories = {path.parent.name: pd.read_csv(path) for path in folder.glob("stages/*/history.csv")}
    return {
        "curves": {name: rows.filter(regex="^(train|val)/").to_dict("list") for name, rows in histories.items()},
        "metrics": {name: part for name, part in model.metrics.items() if name != "train"},
        "predictions": model.predict(POOL).to_dict("list"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["record", "check"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("runs", nargs="*", default=list(RUNS))
    options, changed = parser.parse_args(), []
    options.folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", polytask.DataWarning)
    torch.set_num_threads(1)
    for name in options.runs:
        file = options.folder / f"{name}.json"
        found = {part: json.dumps(values, sort_keys=True) for part, values in results_of(RUNS[name]).items()}
        if options.action == "record":
            file.write_text(json.dumps(found))
        else:
            recorded = json.loads(file.read_text())
            changed += [f"{name} ({part})" for part in found if found[part] != recorded[part]]
    print(f"Changed: {', '.join(changed)}" if changed else f"{options.action}: {len(options.runs)} runs, all well")
    sys.exit(bool(changed))


if __name__ == "__main__":
    main()
