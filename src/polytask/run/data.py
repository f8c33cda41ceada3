"""Prepares a run's data, on one rank or on several.

A run stores the schema and the transform that it has inferred under inputs/, and encodes with those when it resumes.
"""

import warnings
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from polytask.config.settings import Settings
from polytask.core.errors import DataWarning, PolytaskError, noted, warn
from polytask.core.files import damaged
from polytask.core.ranks import RankInfo
from polytask.core.scratch import scratch_folder
from polytask.learners.folds import data_of_all_folds
from polytask.learners.source import with_the_models_settings
from polytask.predictor import Predictor
from polytask.rows.dataset import Split
from polytask.run.job import Order
from polytask.run.world import World
from polytask.schema import Schema
from polytask.store.files import read_stored, write_stored
from polytask.strategies import Traits
from polytask.tables.catalogue import open_dataset
from polytask.tables.continuing import Base
from polytask.tables.dataset import TableDataset
from polytask.tables.prepare import prepare
from polytask.tables.spec import TableSpec
from polytask.tables.storage.cache import is_cached, prepare_or_reuse
from polytask.tables.storage.fingerprint import difference
from polytask.tables.storage.prepared import NOTES, load_dataset, save_dataset
from polytask.tables.transform import Transform
from polytask.training.distributed.devices import device_for, on_gpus

FIRST_FIT = "train"


@dataclass(frozen=True)
class RunData:
    """Reads, splits and encodes a run's rows. The scratch files that they may need last until `cleanup` closes."""

    order: Order
    settings: Settings  # with what the run inherits from `source`
    source: Predictor | None
    frames: Mapping[str, Any]
    world: World | None
    cleanup: ExitStack

    def prepare(self, train_on_val: bool = False, base: Base | None = None) -> TableDataset:
        """Returns the run's rows. With `base` they are encoded for that model, and nothing is said of them again."""
        table = data_of_all_folds(self.settings.data, self.settings.fold_count)
        if base:
            with warnings.catch_warnings(action="ignore", category=DataWarning):
                return prepare(*self._opened(table), base=base, device=backbone_device(self.settings))
        if self.order.prepared and not train_on_val:
            data, messages = load_dataset(self.order.prepared)
            for message in messages:
                warn(message)
            return data

        streamed = self.order.streamed if self.settings.streams else False
        table = table if streamed is None else table | {"streaming": streamed}
        name = "refit" if train_on_val else FIRST_FIT
        if self.world:
            return self._once_per_node(self.world, name, table, train_on_val)
        return self._read(name, table, self.cleanup.enter_context(scratch_folder()), train_on_val)

    def prepare_fold(self, fold: str, table: dict[str, Any], folder: Path) -> None:
        """Prepares one fold for the runs that are given `folder` as `prepared`."""
        with noted() as messages:
            data = self._read(f"fold-{fold}", table, folder, train_on_val=False)
        save_dataset(folder, data, messages)

    def _once_per_node(self, world: World, name: str, table: dict[str, Any], train_on_val: bool) -> TableDataset:
        """Has each node's first rank do the work. All its ranks map the result into memory."""
        here = world.rank_info
        if here.local_rank == 0:
            scratch = self.cleanup.enter_context(scratch_folder())
            data = self._read(name, table, scratch, train_on_val)
            save_dataset(scratch, data)
            world.put(f"data/{name}/{here.node}", [str(scratch), data.fingerprint])
        nodes = range(here.ranks // here.per_node)
        folders, fingerprints = zip(*(world.get(f"data/{name}/{node}") for node in nodes), strict=True)
        if differing := [node for node in nodes if fingerprints[node] != fingerprints[0]]:
            change = difference(fingerprints[0], fingerprints[differing[0]]) or "one streams and one does not"
            raise PolytaskError(f"Nodes 0 and {differing[0]} read different data: {change}. Give them the same files.")
        data, _ = load_dataset(Path(folders[here.node]))
        return data

    def _read(self, name: str, table: dict[str, Any], scratch: Path, train_on_val: bool) -> TableDataset:
        """Infers the schema and the transform, unless the stored ones of this name still give the same rows."""
        file, has_begun = self.order.path / "inputs" / f"{name}.json", self.order.has_begun
        spec, frames = self._opened(table)
        base = None
        if self.source:
            new_heads = Traits.of(self.settings.strategy["name"]).new_heads
            grows = new_heads or bool(self.settings.init)
            base = Base(self.source.schema, self.source.transform, keeps_tasks=not new_heads, grows=grows)
        device = backbone_device(self.settings)
        encode = partial(prepare_or_reuse, spec, frames, train_on_val=train_on_val, device=device)
        # Cached shards have their transform with them, and save encoding the rows again.
        is_stored = has_begun and file.exists() and not is_cached(spec, frames, train_on_val, base)
        if is_stored and (data := self._as_stored(file, partial(encode, scratch / "as-stored"))):
            return data

        data = encode(scratch, base=base)
        may_be_refused = has_begun and name == FIRST_FIT
        if not may_be_refused and not (self.world and self.world.rank_info.rank):
            inferred = {"schema": data.schema, "transform": data.transform.model_copy(update={"joins": ()})}
            content = {key: record.model_dump(mode="json") for key, record in inferred.items()}
            write_stored(file, content | {key: getattr(data, key) for key in NOTES}, "dataset.json")
        return data

    def _as_stored(self, file: Path, encode: Callable[..., TableDataset]) -> TableDataset | None:
        """Returns None if the table has changed, or a backbone has left the cache. Inferring names or mends that."""
        stored = read_stored(file, "dataset.json")
        kept = self.source.transform if self.source else None
        of_source = {"joins": kept.joins, "model_folder": kept.model_folder} if kept else {}
        try:
            transform = Transform.model_validate(stored["transform"]).model_copy(update=of_source)
            base = Base(Schema.model_validate(stored["schema"]).with_features(transform.features), transform)
            notes = {key: stored[key] for key in NOTES}
        except (ValueError, KeyError, TypeError) as error:
            raise damaged(file, error) from None
        with suppress(PolytaskError), warnings.catch_warnings(action="ignore", category=DataWarning):
            for backbone in () if kept else transform.backbones:
                backbone.folder(None, list(backbone.files))
            data = encode(base=base)
            has_new_columns = data.left_out.keys() - notes["left_out"].keys()
            if not has_new_columns and not difference(notes["fingerprint"], data.fingerprint):
                return replace(data, **notes)
        return None

    def _opened(self, table: Mapping[str, Any]) -> tuple[TableSpec, Mapping[str, Any]]:
        spec, frames = open_dataset(table, self.frames)
        return with_the_models_settings(spec, self.source) if self.source and self.settings.init else spec, frames


def backbone_device(settings: Settings) -> str:
    """Frozen backbones encode a run's rows on the trainer's first GPU, if this machine has it."""
    return str(device_for(settings.trainer, RankInfo())) if on_gpus(settings.trainer) else "cpu"


def with_only_targets(data: TableDataset, names: Collection[str]) -> TableDataset:
    """Returns the same rows without the other targets' labels."""
    kept = [at for at, target in enumerate(data.schema.targets) if target.name in names]

    def narrowed(split: Split) -> Split:
        rows = split.rows.with_labels_mapped(split.rows.inputs, lambda cells: cells[:, kept])
        return replace(split, rows=rows, values=split.values[:, kept])

    scales = {name: by_group for name, by_group in data.schema.scales.items() if name in names}
    return replace(
        data,
        schema=data.schema.replace(targets=tuple(data.schema.targets[at] for at in kept), scales=scales),
        transform=data.transform.model_copy(update={"labels": tuple(data.transform.labels[at] for at in kept)}),
        train=narrowed(data.train),
        val=narrowed(data.val),
        test=narrowed(data.test),
    )
