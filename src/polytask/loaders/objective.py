"""Computes a training step's loss on a user's loaders."""

from collections.abc import Sequence

import torch
from torch import Tensor, distributed

from polytask.core.errors import PolytaskError, first_line, warn
from polytask.loaders.losses import loss_sums
from polytask.loaders.network import BackboneNetwork
from polytask.objectives.jacobians import aggregated, jacobian, zero_with_gradient
from polytask.training.batching.sampler import Step
from polytask.training.settings import TrainingSettings
from polytask.training.stage import Stage
from polytask.training.step import Objective


class LoaderObjective(Objective):
    """Keeps each task's loss in a graph of its own, so that its gradient passes only through its own batches."""

    def __init__(self, network: BackboneNetwork, settings: TrainingSettings, stage: Stage) -> None:
        super().__init__(network, settings, stage)
        # Where gradients accumulate over batches of one task each, the method combines them in the last of those.
        self.pools_lone_tasks, self.ends_step = False, True
        self._has_looked = False
        self._lone: dict[int, tuple[Tensor, Tensor]] = {}  # by task, its gradient and its loss

    def task_losses(self, network: BackboneNetwork, step: Step) -> list[Tensor]:  # type: ignore[override]
        sums = [step.counts.new_zeros((), requires_grad=self.on_features)] * len(
            network.tasks
        )  # a rank may have no label
        for x, labels in step.batch:
            for task, own in loss_sums(network, x, labels, self.entire_space).items():
                sums[task] = sums[task] + own
        if self.world_size > 1:  # the sum over all ranks, with a gradient that DDP's averaging turns into that sum's
            wholes = torch.stack(sums).detach()
            distributed.all_reduce(wholes)
            sums = [whole + self.world_size * (own - own.detach()) for whole, own in zip(wholes, sums, strict=True)]
        return [own / count for own, count in zip(sums, step.counts.clamp_min(1), strict=True)]

    def total(self, network: BackboneNetwork, own: Sequence[Tensor], step: Step, features: list[Tensor]) -> Tensor:  # type: ignore[override]
        if self.aggregator and self.shared and not self.on_features:
            return self._with_aggregated_gradient(network, own, step)
        if self.on_features and not self._has_looked and len(step.tasks) > 1:
            self._warn_if_apart(network, step)
        total = super().total(network, own, step, features)
        if self.world_size > 1 or not step.tasks:  # DDP waits for a gradient of every parameter
            return total + zero_with_gradient(self._trained(network))
        return total

    def _warn_if_apart(self, network: BackboneNetwork, step: Step) -> None:
        self._has_looked = True
        entries = [[network.tasks[task].input for task in labels] for _, labels in step.batch]
        meet = not network.layout.stages and any(len(set(read)) < len(read) for read in entries)
        if not meet and not self.above_encoder and self.world_size == 1:
            warn(
                "No two tasks read the same features, so gradients.wrt=features sees no conflict between them, and can only "
                "balance their sizes. Use gradients.wrt=parameters, which with a loader for each task costs no more."
            )

    def _trained(self, network: BackboneNetwork) -> list[Tensor]:
        """Lists the parameters that train, with the shared ones first."""
        others = (*network.parameters(), *self.moving_along.parameters())
        return list(dict.fromkeys([*self.shared, *(weight for weight in others if weight.requires_grad)]))

    def _with_aggregated_gradient(self, network: BackboneNetwork, own: Sequence[Tensor], step: Step) -> Tensor:
        """Takes each task's gradient on all parameters, so that the step's own backward pass has nothing left to do."""
        assert self.aggregator
        values = torch.stack(list(own)).detach().requires_grad_()
        terms = self.weighting(self.as_losses(network, own, step, values))
        (slopes,) = torch.autograd.grad(terms.sum(), values, retain_graph=True)
        tasks, trained, losses = step.tasks, self._trained(network), slopes * values.detach()
        if not tasks:
            return terms.sum() + zero_with_gradient(trained)
        try:
            matrix = jacobian([slopes[task] * own[task] for task in tasks], trained, self.world_size, self.loss_scale)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            raise PolytaskError(
                f"Cannot take each task's gradient: {first_line(error)}. Use gradients.wrt=features or, under gradient "
                "checkpointing, use_reentrant=False."
            ) from error
        size = sum(weight.numel() for weight in self.shared)
        of_shared = aggregated(self.aggregator, matrix[:, :size], tasks, losses[tasks])
        if len(tasks) == 1 and self.pools_lone_tasks:
            gradient, loss = self._lone.get(tasks[0], (0, 0))
            self._lone[tasks[0]] = (gradient + of_shared, loss + losses[tasks[0]])
        if self.ends_step:
            lone, self._lone = dict(sorted(self._lone.items())), {}
            if len(lone) > 1:
                pooled, pooled_losses = map(torch.stack, zip(*lone.values(), strict=True))
                of_shared = of_shared + aggregated(self.aggregator, pooled, list(lone), pooled_losses) - pooled.sum(0)
        return terms.sum() + zero_with_gradient(trained, torch.cat([of_shared, matrix[:, size:].sum(0)]))
