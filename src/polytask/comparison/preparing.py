"""Prepares a comparison's data once for all its runs, and decides whether it is small enough to need folds."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from polytask.comparison.plan import Begun
from polytask.config.settings import Settings
from polytask.core.errors import PolytaskError, noted, unshown_warnings
from polytask.learners.folds import FoldPlan, data_of_all_folds, require_averageable
from polytask.run.data import backbone_device
from polytask.tables.catalogue import open_dataset
from polytask.tables.dataset import TableDataset
from polytask.tables.folds import DEFAULT_FOLDS
from polytask.tables.monitor_checks import require_defined
from polytask.tables.storage.cache import prepare_or_reuse
from polytask.tables.storage.prepared import save_dataset

PREPARED = ".prepared"  # removed once the comparison has a result
FEW_TEST_ROWS = 1000
FEW_TEST_CLUSTERS = 30
QUICK_ROWS = 50_000  # past which folds cost too much time to be used unasked


def prepare_once(folder: Path, models: Sequence[Settings], frames: Mapping[str, Any]) -> TableDataset:
    """Prepares the data for all runs. With folds, each fold's data goes into a subfolder of its name."""
    begun = Begun.in_folder(folder)
    first = models[0].with_rules(begun.rules) if begun else models[0]
    streaming = {} if all(settings.streams for settings in models) else {"streaming": False}
    device = backbone_device(first)
    data = _prepare_into(folder / PREPARED, data_of_all_folds(first.data, first.folds) | streaming, frames, device)
    if not begun:
        require_defined(first.monitor, data)
    if first.folds:
        require_averageable(data.schema.targets)
        with unshown_warnings():
            for name, fold in FoldPlan.of(first).runs.items():
                _prepare_into(folder / PREPARED / name, fold.settings.data, frames, device)
    return data


def _prepare_into(folder: Path, table: Mapping[str, Any], frames: Mapping[str, Any], device: str) -> TableDataset:
    with noted() as messages:
        data = prepare_or_reuse(*open_dataset(table, frames), folder, device=device)
    save_dataset(folder, data, messages)
    return data


def with_folds_if_small(
    folder: Path, models: Sequence[Settings], frames: Mapping[str, Any], data: TableDataset
) -> tuple[int, TableDataset]:
    """Returns the number of folds and the data for it. `data` has none, and stays so if the table cannot have them."""
    with_folds = [settings.model_copy(update={"folds": DEFAULT_FOLDS}) for settings in models]
    if not _is_small(data) or _has_chosen_test_rows(models[0], frames) or with_folds[0].why_no_folds():
        return 0, data
    try:
        with unshown_warnings():  # all said once already
            return DEFAULT_FOLDS, prepare_once(folder, with_folds, frames)
    except PolytaskError:  # such as too few groups
        with unshown_warnings():
            return 0, prepare_once(folder, models, frames)


def _is_small(data: TableDataset) -> bool:
    test = data.test
    has_few_clusters = test.clusters is not None and len(np.unique(test.clusters)) < FEW_TEST_CLUSTERS
    return data.training_rows <= QUICK_ROWS and not data.shards and (len(test) < FEW_TEST_ROWS or has_few_clusters)


def _has_chosen_test_rows(settings: Settings, frames: Mapping[str, Any]) -> bool:
    """Someone who names the test rows wants a verdict on those."""
    spec, sources = open_dataset(settings.data, frames)
    return bool(spec.test_path or "test_path" in sources or spec.split.test_start)
