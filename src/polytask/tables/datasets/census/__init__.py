"""Provides UCI Census-Income (KDD), all 299,285 rows. README.md beside this file gives the credit."""

from pathlib import Path
from typing import Any

from polytask.tables.catalogue import DATASETS


@DATASETS.register("census")
@DATASETS.register("census_mmoe")
@DATASETS.register("census_education")
def census() -> dict[str, Any]:
    """Serves three data sets, which differ only in the tasks and inputs that their configs state."""
    here = Path(__file__).parent
    return {"path": here / "train.parquet", "test_path": here / "test.parquet"}
