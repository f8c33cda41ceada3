"""Holds a user's loaders for a run, with the tasks that they have labels for."""

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, zip_longest
from types import SimpleNamespace
from typing import Any

import torch
from lightning.pytorch import LightningDataModule
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch.utils.data import DataLoader

from polytask.core.errors import PolytaskError, suggest
from polytask.core.seeds import all_seeded, derive
from polytask.loaders.batches import Part, described
from polytask.loaders.building import require_labels, with_scales
from polytask.loaders.feeds import Feed, for_tasks
from polytask.loaders.tasks import StatedTask, schema_of
from polytask.schema import Schema

SPLITS = ("train", "val", "test")
DIGESTED = 100_000  # labels of a batch
BATCH_HOOKS = ("on_before_batch_transfer", "on_after_batch_transfer")


@dataclass(frozen=True)
class LoaderData:
    """Has a feed for each loader of the three splits."""

    tasks: Sequence[StatedTask]
    train: Sequence[Feed]
    val: Sequence[Feed]
    test: Sequence[Feed]
    examples: Sequence[Part]  # training batches, among which each task has a label

    @classmethod
    def of(
        cls, data: Any, tasks: Sequence[StatedTask], only: Collection[str], trainer: Mapping[str, Any]
    ) -> "LoaderData":
        """Reads the first batches. With `only`, the other tasks' labels are left out. The `trainer` may limit a stream."""
        names, loaders = [stated.name for stated in tasks], by_split(data)
        kept = [stated for stated in tasks if not only or stated.name in only]
        train, val, test = (
            for_tasks(feeds_of(loaders.get(split), split, names, trainer.get(f"limit_{split}_batches")), only or names)
            for split in SPLITS
        )
        if any(feed.task for feed in (*train, *val, *test)) and any(stated.given for stated in kept):
            raise PolytaskError(
                "The steps of a funnel are labelled on the same rows. Give them one loader, not one each."
            )
        in_turns = chain.from_iterable(zip_longest(*(feed.parts(0) for feed in train)))
        scaled, examples = with_scales(kept, filter(None, in_turns))
        require_labels(scaled, examples)
        return cls(scaled, train, val, test, examples)

    @cached_property
    def schema(self) -> Schema:
        return schema_of(self.tasks)

    @property
    def labelled(self) -> torch.Tensor:
        """Marks the tasks that have training labels, which all do."""
        return torch.ones(len(self.tasks))

    def label_digests(self) -> dict[str, int]:
        """Sums up each task's labels in the first held-out batches, unless they differ from one reading to the next."""

        def digests() -> set[tuple[str, int]]:
            parts = list(filter(None, (next(feed.parts(0)) for feed in (*self.val, *self.test))))
            labels = {stated.name: [part.labels.get(stated.name) for part in parts] for stated in self.tasks}
            return {
                (
                    name,
                    derive(
                        *(repr(own.flatten()[:DIGESTED].tolist()) for own in given if isinstance(own, torch.Tensor))
                    ),
                )
                for name, given in labels.items()
            }

        return dict(sorted(digests() & digests()))

    def names_for(self, tasks: Sequence[int]) -> list[str]:
        """Names these tasks, and the earlier steps of their funnels."""
        return [self.tasks[step].name for step in sorted({step for task in tasks for step in self.schema.chains[task]})]


@all_seeded("data")  # a random split must be the same in every run and on every rank
def by_split(data: Any) -> Mapping[str, Any]:
    if isinstance(data, LightningDataModule):
        data.prepare_data()
        loaders: dict[str, Any] = {}
        for stage, splits in (("fit", ["train", "val"]), ("test", ["test"])):
            if offered := [
                split for split in splits if is_overridden(f"{split}_dataloader", data, LightningDataModule)
            ]:
                data.setup(stage)
                loaders |= {split: _loader_of(data, split) for split in offered}
        data = loaders
    elif isinstance(data, DataLoader):
        data = {"train": data}
    if not isinstance(data, Mapping):
        raise PolytaskError(
            f'With a backbone, the data is {{"train": loader, "val": loader, "test": loader}} or a LightningDataModule, '
            f"and this is {described(data)}. For a table, remove backbone."
        )
    if unknown := [key for key in data if key not in SPLITS]:
        raise PolytaskError(
            f"The data has the unknown split {unknown[0]!r}. {suggest(unknown[0], SPLITS)} "
            'A loader for each task goes within a split: {"train": {task: loader}}.'
        )
    if data.get("train") is None:
        raise PolytaskError('The data has no training loader. Give {"train": loader}.')
    return data


def _loader_of(module: LightningDataModule, split: str) -> Any:
    """Returns its loader for a split, which also calls the module's hooks on each batch."""
    loader = getattr(module, f"{split}_dataloader")()
    hooks = [hook for hook in BATCH_HOOKS if is_overridden(hook, module, LightningDataModule)]
    if not hooks:
        return loader
    if not isinstance(loader, DataLoader):
        raise PolytaskError(
            f"{hooks[0]} works with one DataLoader a split. Move its work into each loader's collate_fn."
        )
    loader, in_split = copy.copy(loader), copy.copy(module)
    states = {"training": "train", "validating": "val", "testing": "test"}
    in_split.trainer = SimpleNamespace(**{state: split == own for state, own in states.items()})  # type: ignore[assignment]
    loader.collate_fn = partial(_collated, loader.collate_fn, in_split)
    return loader


def _collated(collate: Any, module: LightningDataModule, items: Any) -> Any:
    return module.on_after_batch_transfer(module.on_before_batch_transfer(collate(items), 0), 0)


def feeds_of(loaders: Any, split: str, names: Sequence[str], most: Any = None) -> list[Feed]:
    """Takes a loader, a list of DataLoaders, or one for each task by its name."""
    if isinstance(loaders, Mapping):
        if unknown := [key for key in loaders if key not in names]:
            raise PolytaskError(
                f"There is a {split} loader for the unknown task {unknown[0]!r}. {suggest(unknown[0], names)}"
            )
        return [Feed(loader, f"{split} {task!r}", names, task, most) for task, loader in loaders.items()]
    is_several = isinstance(loaders, list | tuple) and all(isinstance(loader, DataLoader) for loader in loaders)
    return [
        Feed(loader, split, names, None, most)
        for loader in (loaders if is_several else [loaders])
        if loader is not None
    ]
