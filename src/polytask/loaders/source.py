"""Reads the batches `(x, {task: labels})` of a user's own loaders for the LightningModule."""

import math
from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import distributed, nn
from torch.utils.data import DistributedSampler

from polytask.core.errors import PolytaskError
from polytask.core.ranks import RankInfo, broadcast
from polytask.loaders.batches import Part, is_labelled, labels_in, parts_in, take_rows
from polytask.loaders.meetings import Meetings, meetings_for
from polytask.loaders.network import BackboneNetwork
from polytask.loaders.objective import LoaderObjective
from polytask.loaders.scoring import Scorer
from polytask.metrics.scores import JOINT, Scores
from polytask.nn.copies import Copies
from polytask.training.batching.loader import StepLoader, WholeSplit
from polytask.training.batching.sampler import Step
from polytask.training.optimizers import ParamGroups, param_groups_for
from polytask.training.settings import MODULE_KEYS, TrainingSettings
from polytask.training.source import Source
from polytask.training.stage import Stage

BATCH_SIZE = 16  # the loader's is unknown; at this one Adam's default rate is 0.001


class LoaderSource(Source):
    """Checks each batch's labels, and scores each loader's batches together, over all ranks."""

    draws_at_random = True
    network: BackboneNetwork
    objective: LoaderObjective

    def __init__(self, network: BackboneNetwork, settings: TrainingSettings) -> None:
        super().__init__(BATCH_SIZE)
        self.network, self.settings = network, settings
        self.names = [stated.name for stated in network.tasks]
        self.backbone_apart = True  # in the optimiser
        self._meetings: Meetings | None = None
        self._held: list[nn.Module] = []

    def objective_for(self, network: Any, settings: TrainingSettings, stage: Stage) -> LoaderObjective:
        self.objective = LoaderObjective(network, settings, stage)
        return self.objective

    def setup(self, here: RankInfo) -> None:
        super().setup(here)
        for copies in (layer for layer in self.network.modules() if isinstance(layer, Copies)):
            copies.update_copies()

    def param_groups(self, network: Any, objective: Any) -> ParamGroups:
        """Splits the parameters by whether they are the backbone's, and by whether they decay."""
        first, *others = param_groups_for(network, objective.weighting, objective.moving_along)
        if not self.backbone_apart:
            return [first, *others]
        of_backbone = network.backbone_parameters
        undecayed = {weight for name, weight in network.named_parameters() if weight.ndim < 2 or name.endswith("bias")}
        norms = (layer for layer in network.modules() if "Norm" in type(layer).__name__ and not list(layer.children()))
        undecayed |= {weight for norm in norms for weight in norm.parameters()}
        split: dict[tuple[bool, bool], list[nn.Parameter]] = defaultdict(list)
        for weight in first["params"]:
            split[weight in of_backbone, weight in undecayed].append(weight)
        param_groups = [
            {"params": weights, "is_backbone": is_backbone} | ({"weight_decay": 0.0} if is_undecayed else {})
            for (is_backbone, is_undecayed), weights in sorted(split.items())
        ]
        return [*param_groups, *others]

    def start_training(self, trainer: Trainer) -> None:
        self.objective.pools_lone_tasks = trainer.accumulate_grad_batches > 1
        self._meetings = meetings_for(self.objective, self.settings, len(self.names))

    def start_epoch(self, trainer: Trainer) -> None:
        """Keeps frozen layers from updating their running statistics, until they are unfrozen."""
        if isinstance(trainer.train_dataloader, StepLoader):
            trainer.train_dataloader.follow(trainer)
        self.end_training()
        is_frozen = not any(weight.requires_grad for weight in self.network.backbone_parameters)
        for layer in self.network.modules():
            weights = [weight.requires_grad for weight in layer.parameters(recurse=False)]
            if (
                layer.training
                and getattr(layer, "track_running_stats", False)
                and (not any(weights) if weights else is_frozen)
            ):
                self._held.append(layer.eval())

    def end_training(self) -> None:
        while self._held:
            self._held.pop().train()

    def step(self, batch: Any, device: torch.device) -> Step:
        """Joins a batch of each loader into one step, and counts each task's labels over all ranks."""
        labelled, counts, rows = [], torch.zeros(len(self.names), device=device), 0
        for part in self._parts(batch):
            labels = labels_in(part, self.network.tasks, self.network.schema, device, self.objective.entire_space)
            for task, own in labels.items():
                counts[task] += own.observed.sum()
            rows += max((len(own.observed) for own in labels.values()), default=0)
            labelled.append((part.x, {task: own for task, own in labels.items() if own.observed.any()}))
        if self.here.ranks > 1:
            distributed.all_reduce(counts)
        return Step(labelled, counts, (counts > 0).cpu(), rows * self.here.ranks)

    def _parts(self, batch: Any) -> list[Part]:
        _refuse_rows(batch)
        return parts_in(batch, self.names)

    def start_step(self, trainer: Trainer, step: Step, index: int) -> None:
        if self._meetings:
            self.objective.ends_step = (index + 1) % trainer.accumulate_grad_batches == 0 or trainer.is_last_batch
            self._meetings.count(step.active, self.objective.ends_step)

    def end_epoch(self) -> None:
        if self._meetings:
            self._meetings.require_some()

    def inputs(self, batch: Any, device: torch.device) -> Any:
        _refuse_rows(batch)
        is_wrapped = is_labelled(batch) or (isinstance(batch, list | tuple) and len(batch) == 1)
        return batch[0] if is_wrapped else batch

    def predictions(self, network: Any, x: Any) -> dict[str, Any]:
        return self.network.predictions(x)

    def start_scoring(self, loaders: dict[Any, Any]) -> None:
        super().start_scoring(loaders)
        self._scorers = [Scorer(self.network) for _ in loaders]
        self._items_seen: Counter[int] = Counter()

    def collect(self, network: Any, batch: Any, loader: int) -> None:
        key = list(self.loaders)[loader]
        for part in self._parts({key: batch} if key in self.names else batch):
            if real := self._unpadded(part, loader):
                self._scorers[loader].add(real)

    def _unpadded(self, part: Part, index: int) -> Part | None:
        """Drops the item with which a `DistributedSampler` fills up a rank's short share, since another rank has it."""
        loader = list(self.loaders.values())[index]
        batch_sampler = getattr(loader, "batch_sampler", None)
        sampler = getattr(batch_sampler or loader, "sampler", None)
        if not isinstance(sampler, DistributedSampler):
            return part
        rows, seen = len(next(iter(part.labels.values()))), self._items_seen[index]
        items = min(getattr(batch_sampler, "batch_size", rows), len(sampler) - seen) if batch_sampler else 1
        real_items = len(range(sampler.rank, len(sampler.dataset), sampler.num_replicas)) - seen  # type: ignore[arg-type]
        self._items_seen[index] += items
        if real_items >= items:
            return part
        real = slice(rows * real_items // items)
        return Part(take_rows(part.x, real, rows), take_rows(part.labels, real, rows)) if real_items > 0 else None

    def scores(self) -> tuple[Scores | None, dict[int, Scores]]:
        """Scores each loader apart. For the callbacks, it scores each task on the first loader that has its labels."""
        own = [scorer.scores(self.here) for scorer in self._scorers]
        apart, self._scorers = broadcast(lambda: own, self.here), []
        if not apart:
            return None, {}
        tasks, evidence = {}, {}
        for name in dict.fromkeys(name for scores in apart for name in scores.tasks):
            first = next((scores for scores in apart if scores.tasks[name.removesuffix(JOINT)]["rows"]), apart[0])
            tasks[name] = first.tasks[name]
            evidence[name] = first.evidence.get(name, math.inf)
        return replace(apart[0], tasks=tasks, evidence=evidence), dict(enumerate(apart)) if len(apart) > 1 else {}

    def stored(self) -> dict[str, Any]:
        return {
            "backbone_apart": self.backbone_apart,
            "network": self.network.description(),
            "settings": self.settings.model_dump(mode="json", include=MODULE_KEYS),
        }

    def restore(self, stored: Any) -> None:
        self.backbone_apart = stored["backbone_apart"]


def _refuse_rows(batch: Any) -> None:
    if isinstance(batch, Step | WholeSplit):
        raise PolytaskError("This module was built for a loader of (x, {task: labels}). Give the Trainer that.")
