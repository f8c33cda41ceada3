"""Makes a LightningDataModule of a table, and builds the module for it."""

import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningDataModule

from polytask.config.arguments import sorted_arguments
from polytask.config.composing import config_for, nested, settings_of
from polytask.config.settings import Settings
from polytask.config.sweepers import without_search
from polytask.config.unused import refuse_unused
from polytask.core.errors import PolytaskError, suggest
from polytask.core.process import torch_defaults
from polytask.core.scratch import no_room
from polytask.core.seeds import seeded
from polytask.lightning_api.keys import JOINT, TABLE_KEYS, Module, require_keys, require_network
from polytask.metrics.monitor import Monitor
from polytask.predictor.columns import check_names
from polytask.pretrained.settings import Backbones
from polytask.tables.catalogue import open_dataset
from polytask.tables.monitor_checks import check_monitor
from polytask.tables.spec import TableSpec
from polytask.tables.storage.cache import prepare_or_reuse
from polytask.training.batching.building import sampler_for
from polytask.training.batching.loader import SplitLoader, StepLoader
from polytask.training.batching.source import RowSource
from polytask.training.fitter import untrained_network
from polytask.training.module import TrainingModule

PASS_ON = "Pass it to MultiTaskModule.from_data."


class TableDataModule(LightningDataModule):
    """Reads, splits and encodes a table for a `lightning.Trainer` at once, as `polytask.fit` does it.

    The validation rows and the test rows each come as one batch. On several ranks, `batch_size` is the rows of a
    step over all of them.

    Args:
        data: A path, glob or folder, or a pandas, Polars or Arrow frame.
        targets: The label columns.
        **settings: The keys under `data.`, without that prefix: `tasks`, `batch_size`, `split`, `drop` and so on.
            Also `encoder`, for its keys `text` and `image`.

    Attributes:
        dataset: The schema, the fitted transforms and the three splits.

    Example:
        ```python
        data = polytask.TableDataModule("my.csv", targets=["clicked", "spend"], batch_size=256)
        module = polytask.MultiTaskModule.from_data(data)
        lightning.Trainer(max_epochs=10).fit(module, datamodule=data)
        ```
    """

    def __init__(self, data: Any = None, targets: Sequence[str] | str = (), **settings: Any) -> None:
        super().__init__()
        frames, self.table_settings, others = sorted_arguments(data, targets, settings)
        of_backbones = {"encoder": others.pop("encoder")} if "encoder" in others else {}
        if others:
            key = next(iter(others))
            fix = PASS_ON if key in TABLE_KEYS else suggest(key, TableSpec.model_fields)
            raise PolytaskError(f"{key} is not a setting of the data. {fix}")
        prefixes = tuple(f"encoder.{role}" for role in Backbones.model_fields)
        if of_the_module := [key for key in nested(of_backbones) if not key.startswith(prefixes)]:
            raise PolytaskError(f"{of_the_module[0]} is not a setting of the data. {PASS_ON}")
        checked = _composed(self.table_settings, of_backbones)
        refuse_unused([checked], frames)
        if checked.data["known"]:
            raise PolytaskError("known is fitted after training, which polytask.fit does. Use that, or remove it.")
        self._checked = checked.data
        with torch_defaults():
            spec, frames = open_dataset(self._checked, frames)
            self.dataset = prepare_or_reuse(spec, frames, self._scratch_folder())
        check_names(self.dataset.schema, False)

    def _scratch_folder(self) -> Path:
        """Makes a folder for the shards of a streamed table, which lasts as long as this object."""
        try:
            folder = tempfile.mkdtemp(prefix="polytask-")
        except OSError as error:
            raise no_room(error) from None
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)

    def setup(self, stage: str) -> None:
        transform = getattr(self._module(), "transform", None)
        ours = self.dataset.transform
        if transform is not None and transform is not ours and repr(transform) != repr(ours):
            raise PolytaskError(
                "The module was built from another table, whose columns are encoded otherwise. Build it from this "
                "one, or score new rows with module.predictor().evaluate(rows)."
            )

    def _module(self) -> TrainingModule | None:
        module = self.trainer.lightning_module if self.trainer else None
        return module if isinstance(module, TrainingModule) else None

    def train_dataloader(self) -> StepLoader:
        """Returns the training batches, in the order that the seed of the Trainer's module gives."""
        module = self._module()
        return self.loader(module.settings.seed, module.settings.model["entire_space"]) if module else self.loader()

    def loader(self, seed: int = 0, entire_space: bool = False) -> StepLoader:
        """Returns the training batches for a `seed` and a value of `model.entire_space`."""
        batch_size = self._checked["batch_size"]
        unknown_rate = self._checked["unknown_rate"]
        return StepLoader(sampler_for(self.dataset, JOINT, seed, batch_size, unknown_rate, entire_space), entire_space)

    def val_dataloader(self) -> SplitLoader:
        return SplitLoader(self.dataset.val)

    def test_dataloader(self) -> SplitLoader:
        return SplitLoader(self.dataset.test)


def module_for_table(cls: Callable[..., Module], data: TableDataModule, given: Mapping[str, Any]) -> Module:
    if not isinstance(data, TableDataModule):
        raise PolytaskError(
            f"from_data takes a TableDataModule, not a {type(data).__name__}. "
            "Make one with polytask.TableDataModule(frame_or_path, targets=[...])."
        )
    require_keys(given, TABLE_KEYS)
    settings = _composed(data.table_settings, given)
    require_network(settings.model["name"])
    refuse_unused([settings], but=["data"])  # which the TableDataModule has checked, with its frames
    if settings.backbones.changed and settings.data["backbones"] != data._checked["backbones"]:
        raise PolytaskError(
            "encoder.text and encoder.image decide how the data is prepared. Pass them to TableDataModule."
        )
    dataset = data.dataset
    check_monitor(settings.monitor, dataset, False)
    monitor = Monitor(settings.monitor, dataset.schema, dataset.val)
    source = RowSource(data.loader(settings.seed, settings.model["entire_space"]))
    with torch_defaults(), seeded(settings.seed, JOINT.name):
        network = untrained_network(dataset, settings, JOINT.name)
        return cls(network, source, settings, JOINT, monitor, transform=dataset.transform)


def _composed(table: Mapping[str, Any], others: Mapping[str, Any]) -> Settings:
    given = nested({"data": {"name": "table", **table}, "logger": "csv", **others})
    return settings_of(without_search(config_for(given)))
