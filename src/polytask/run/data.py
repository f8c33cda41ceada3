"""Preparing a run's data, on one rank or on several."""

import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from polytask.config.settings import Settings
from polytask.core.errors import DataWarning, PolytaskError, noted, warn
from polytask.core.ranks import RankInfo
from polytask.core.scratch import scratch_folder
from polytask.run.continuing import with_the_models_settings
from polytask.run.folds import data_settings
from polytask.run.job import Job
from polytask.run.world import World
from polytask.strategies import Traits
from polytask.tables.catalogue import open_dataset
from polytask.tables.continuing import Base
from polytask.tables.dataset import TableDataset
from polytask.tables.prepare import prepare
from polytask.tables.storage.cache import prepare_or_reuse
from polytask.tables.storage.fingerprint import difference
from polytask.tables.storage.prepared import load_dataset, save_dataset
from polytask.training.distributed.devices import device_for, on_gpus


def prepare_data(
    job: Job,
    frames: Mapping[str, Any],
    world: World | None,
    cleanup: ExitStack,
    train_on_val: bool = False,
    base: Base | None = None,
) -> TableDataset:
    """Read, split and encode the rows. The scratch files that they may need last until `cleanup` closes.

    With `base` they are encoded for that model, and nothing is said of them again. On several ranks, each node's first rank does the work, and all its ranks map the result into memory.
    """
    if base:
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            spec, sources = open_dataset(data_settings(job.settings), frames)
            old = job.source_model() if job.settings.init else None
            spec = with_the_models_settings(spec, old) if old else spec
            return prepare(spec, sources, base=base, device=backbone_device(job.settings))
    if job.prepared and not train_on_val:
        data, messages = load_dataset(job.prepared)
        for message in messages:
            warn(message)
        return data
    if not world:
        return _prepare(job, frames, cleanup.enter_context(scratch_folder()), train_on_val)

    here, key = world.rank_info, f"data/{train_on_val}"
    if here.local_rank == 0:
        scratch = cleanup.enter_context(scratch_folder())
        data = _prepare(job, frames, scratch, train_on_val)
        save_dataset(scratch, data)
        world.put(f"{key}/{here.node}", [str(scratch), data.fingerprint])
    nodes = range(here.ranks // here.per_node)
    folders, fingerprints = zip(*(world.get(f"{key}/{node}") for node in nodes), strict=True)
    for node in nodes:
        if fingerprints[node] != fingerprints[0]:
            change = difference(fingerprints[0], fingerprints[node]) or "one streams and one does not"
            raise PolytaskError(f"Nodes 0 and {node} read different data: {change}. Give them the same files.")
    data, _ = load_dataset(Path(folders[here.node]))
    return data


def backbone_device(settings: Settings) -> str:
    """Where frozen backbones encode a run's rows: on the trainer's first GPU, if this machine has it."""
    return str(device_for(settings.trainer, RankInfo())) if on_gpus(settings.trainer) else "cpu"


def prepare_for_many(folder: Path, settings: Mapping[str, Any], frames: Mapping[str, Any], device: str) -> TableDataset:
    """For runs that are given `folder` as `prepared`. `settings` are those under `data.`."""
    with noted() as messages:
        data = prepare_or_reuse(*open_dataset(settings, frames), folder, device=device)
    save_dataset(folder, data, messages)
    return data


def _prepare(job: Job, frames: Mapping[str, Any], scratch: Path, train_on_val: bool) -> TableDataset:
    settings, base = job.settings, None
    streamed = job.streamed if settings.streams else False
    streaming = {} if streamed is None else {"streaming": streamed}
    spec, sources = open_dataset(data_settings(settings) | streaming, frames)
    if source := job.source_model():
        new_heads = Traits.of(settings.strategy["name"]).new_heads
        base = Base(source.schema, source.transform, keeps_tasks=not new_heads, grows=new_heads or bool(settings.init))
        spec = with_the_models_settings(spec, source) if settings.init else spec
    return prepare_or_reuse(
        spec, sources, scratch, train_on_val=train_on_val, base=base, device=backbone_device(settings)
    )
