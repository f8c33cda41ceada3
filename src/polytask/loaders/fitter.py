"""Fits the stages of a strategy on a user's loaders."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, zip_longest
from typing import Any, Self, cast

import torch
from torch.utils._pytree import tree_leaves

from polytask.core.devices import device_of
from polytask.core.ranks import broadcast, rank_info
from polytask.core.seeds import derive, generator
from polytask.loaders.building import monitor_for
from polytask.loaders.data import LoaderData
from polytask.loaders.feeds import FeedSampler, HeldOutLoader, for_tasks
from polytask.loaders.fisher import fisher_diagonal
from polytask.loaders.layout import looking
from polytask.loaders.network import BackboneNetwork, Weights
from polytask.loaders.scoring import scorer_of
from polytask.loaders.source import LoaderSource
from polytask.metrics.scores import Scores
from polytask.nn.ownership import owned_by
from polytask.objectives.anchors import Anchors
from polytask.rows.schedules import Alternation, marked
from polytask.trained.model import Model
from polytask.training.batching.loader import StepLoader
from polytask.training.callbacks.best_weights import BestWeights
from polytask.training.fitter import LightningFitter, StageParts
from polytask.training.stage import Stage, is_in_scope


@dataclass(repr=False, eq=False, kw_only=True)
class Snapshot(Model):
    """Holds weights for the one network that all stages train, so that the user's own backbone is what trains."""

    weights: Weights
    versions: dict[int, Weights] = field(default_factory=dict)

    def loaded(self) -> BackboneNetwork:
        """Puts the weights into the network, and returns that."""
        network = cast(BackboneNetwork, self.module)
        network.load_state_dict(self.weights)
        network.versions = self.versions
        return network.to(self.device)


@dataclass(kw_only=True)
class LoaderFitter(LightningFitter):
    data: LoaderData  # type: ignore[assignment]
    network: BackboneNetwork

    def __post_init__(self) -> None:
        self.monitor = monitor_for(self.settings, self.data.tasks)

    def fit(self, stage: Stage, init: Model | None = None) -> Model:
        """Freezes what the stage does not train, for so long. What the user has frozen stays so."""
        network = cast(Snapshot, init).loaded() if init else self.network
        named = network.named_parameters()
        frozen = [
            weight for name, weight in named if weight.requires_grad and not is_in_scope(network, name, stage.scope)
        ]
        try:
            for weight in frozen:
                weight.requires_grad_(False)
            return super().fit(stage, init)
        finally:
            for weight in frozen:
                weight.requires_grad_(True)

    def parts_for(self, stage: Stage, init: Model | None = None) -> StageParts:
        settings, data, network = self.settings, self.data, self.network
        tasks = stage.task_indices(data.schema)
        alternation = stage.schedule if isinstance(stage.schedule, Alternation) else None
        feeds = for_tasks(data.train, [data.tasks[task].name for task in tasks])
        sampler = FeedSampler(feeds, alternation, derive(settings.seed, stage.name))
        val = for_tasks(data.val, data.names_for(tasks), settings.trainer.get("limit_val_batches"))
        module = self.module_class(network, LoaderSource(network, settings), settings, stage, self.monitor)
        task_sets = [[task] for task in tasks] if network.independent else [tasks]
        best = BestWeights(module, task_sets, self.patience_for(sampler.steps))
        return StageParts(module, StepLoader(sampler), HeldOutLoader(val, rank_info()) if val else None, best)

    def model_of(self, parts: StageParts) -> Snapshot:
        parts.module.averaged_network()
        model = Snapshot(self.data.schema, self.network, device=self.device, weights=parts.best.weights)
        model.loaded()
        return model

    def scores(self, model: Model, split: Any) -> Scores:
        here = rank_info()
        scores = scorer_of(cast(Snapshot, model).loaded(), chain.from_iterable(HeldOutLoader(split, here))).scores(here)
        return broadcast(lambda: scores)

    def specialists(self, shared: Model) -> "Versions":
        return Versions(cast(Snapshot, shared), self.data)

    def anchors(self, model: Model, tasks: Sequence[int], is_sampled: bool, most_rows: int) -> Anchors:
        network, seed = cast(Snapshot, model).loaded(), derive(self.seed, "fisher", *tasks)
        feeds = for_tasks(self.data.train, [self.data.tasks[task].name for task in tasks])
        parts = filter(None, chain.from_iterable(zip_longest(*(feed.parts(seed) for feed in feeds))))
        fisher = fisher_diagonal(network, parts, most_rows, generator(seed) if is_sampled else None)
        return Anchors(fisher, {name: network.get_parameter(name).detach().cpu().clone() for name in fisher})


@dataclass(frozen=True)
class Versions:
    """Does as `Specialists` does. A version that cannot be folded in keeps only the weights in which it differs."""

    model: Snapshot
    data: LoaderData

    def with_own(self, task: int, version: Model) -> Self:
        network, weights = cast(BackboneNetwork, version.module), cast(Snapshot, version).weights
        own, current = marked([task], len(network.tasks)), self.model.weights
        folded = replace(self.model, weights=dict(current))
        for name, tasks in network.owners.items():
            folded.weights[name] = weights[name].where(owned_by(own, tasks, weights[name]), current[name])
        wanted = self._outputs(self.model) | {task: self._outputs(cast(Snapshot, version))[task]}
        if all(
            map(
                torch.equal,
                *(tree_leaves([outputs[at] for at in wanted]) for outputs in (wanted, self._outputs(folded))),
            )
        ):
            return replace(self, model=folded)
        distinct = [name for name, _ in (*network.named_parameters(), *network.named_buffers()) if name in weights]
        changed = {
            name: weights[name] for name in distinct if name in network.owners or not weights[name].equal(current[name])
        }
        return replace(self, model=replace(self.model, versions=self.model.versions | {task: changed}))

    def _outputs(self, model: Snapshot) -> dict[int, Any]:
        network = model.loaded()
        with looking(network):
            return network(self.data.examples[0].to(device_of(network)).x)
