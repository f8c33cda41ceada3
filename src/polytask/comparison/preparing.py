"""Prepares a comparison's data once for all its runs, and decides whether it is small enough to need folds."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from polytask.comparison.plan import Begun, Plan
from polytask.comparison.variants import naming
from polytask.config.settings import Settings
from polytask.core.errors import PolytaskError, noted, unshown_warnings
from polytask.learners.folds import FoldPlan, data_of_all_folds, require_averageable
from polytask.rows.dataset import Split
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
OF_TRAINING = ("batch_size", "unknown_rate")  # the `data.` settings that leave the prepared rows as they are


def prepare_once(
    folder: Path, models: Sequence[Settings], frames: Mapping[str, Any], into: Path | None = None
) -> TableDataset:
    """Prepares the data for all runs. With folds, each fold's data goes into a subfolder of its name."""
    begun, into = Begun.in_folder(folder), into or folder / PREPARED
    first = models[0].with_rules(begun.rules) if begun else models[0]
    streaming = {} if all(settings.streams for settings in models) else {"streaming": False}
    device = backbone_device(first)
    data = _prepare_into(into, data_of_all_folds(first.data, first.folds) | streaming, frames, device)
    if not begun:
        require_defined(first.monitor, data)
    if first.folds:
        require_averageable(data.schema.targets)
        with unshown_warnings():
            for name, fold in FoldPlan.of(first).runs.items():
                _prepare_into(into / name, fold.settings.data, frames, device)
    return data


def prepared_for(folder: Path, plan: Plan, model: str) -> Path:
    has_own_data = model in plan.fingerprints
    return folder / PREPARED / f"of-{plan.folder_of(model)}" if has_own_data else folder / PREPARED


def with_variants_data(folder: Path, plan: Plan, data: TableDataset, frames: Mapping[str, Mapping[str, Any]]) -> Plan:
    """Prepares the data of the variants that change it, from each model's `frames`. Returns the plan with their fingerprints."""

    def read_by(model: str) -> dict[str, Any]:
        table = {key: value for key, value in plan.models[model].data.items() if key not in OF_TRAINING}
        return table | {"frames": {key: id(frame) for key, frame in frames[model].items()}}

    common = read_by(next(iter(plan.models)))
    own = [model for model in plan.variant_of if read_by(model) != common]
    plan = plan.model_copy(update={"fingerprints": {model: {} for model in own}})
    for model in own:
        with naming(plan.variant_of[model]), unshown_warnings():
            settings = plan.models[model].model_copy(update={"folds": plan.folds})
            own_data = prepare_once(folder, [settings], frames[model], prepared_for(folder, plan, model))
            _require_same_labels(data, own_data, bool(plan.folds))
        plan.fingerprints[model] = own_data.fingerprint
    return plan


def _require_same_labels(common: TableDataset, own: TableDataset, has_folds: bool) -> None:
    def tasks(data: TableDataset) -> list[Any]:
        return [(task.name, task.kind, task.classes, task.given, task.main_columns) for task in data.schema.tasks]

    def scored(split: Split) -> list[np.ndarray]:
        return [split.ids, split.values, split.rows.weights.numpy(), split.rows.inputs.group.numpy()]

    splits = ("val", "test", *["train"] * has_folds)
    pairs = (
        pair for name in splits for pair in zip(*(scored(getattr(data, name)) for data in (common, own)), strict=True)
    )
    if tasks(common) != tasks(own) or not all(np.array_equal(ours, theirs, equal_nan=True) for ours, theirs in pairs):
        raise PolytaskError(
            "it changes which rows or labels are scored, so its scores cannot be set against the baseline's. "
            "Give that setting to all variants, or this one a comparison of its own."
        )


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
    if not _is_small(data) or _has_chosen_test_rows(models[0], frames) or any(map(Settings.why_no_folds, with_folds)):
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
