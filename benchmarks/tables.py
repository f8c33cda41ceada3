"""The real tables of $POLYTASK_DATA/suite, which its suite.json describes."""

import json
import os
from pathlib import Path
from typing import Any

import pandas as pd

FOLDER = Path(os.environ.get("POLYTASK_DATA", "."), "suite")


def described() -> dict[str, Any]:
    return json.loads((FOLDER / "suite.json").read_text("utf-8"))


def suite_table(name: str) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The rows, and their description."""
    about = described()[name]
    return pd.read_parquet(FOLDER / about["file"]), about


def fit_settings(about: dict[str, Any]) -> dict[str, Any]:
    """Those of `polytask.fit` for a table's tasks, columns and split."""
    settings = {
        "tasks": [{"name": target, "kind": kind} for target, kind in about["targets"].items()],
        "drop": about["drop"],
        "categorical": about.get("categorical", []),
        "lists": about.get("lists", []),
        "split": {},
    }
    if about["split"] != "random":
        ((by, column),) = about["split"].items()
        settings["split"] = {"by": by, "column": column}
    return settings
