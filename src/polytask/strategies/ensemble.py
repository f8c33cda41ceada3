from collections.abc import Sequence
from typing import Literal

import torch

from polytask.core.settings import Count
from polytask.metrics.scores import mean
from polytask.metrics.values import with_weights
from polytask.strategies import STRATEGIES
from polytask.trained.model import Model, scores_on
from polytask.trained.modules.combined import combined
from polytask.training.stage import Fitter, Stage

Combine = Literal["mean", "weighted", "vote"]


@STRATEGIES.register("ensemble")
def ensemble(fitter: Fitter, *, members: Count = 5, combine: Combine = "mean") -> Model:
    """Trains the same model under several seeds, and averages them.

    `weighted` weighs a member, for each label, by the inverse of its validation loss.
    `vote` counts the members' classes.
    """
    return joined(fitter, [fitter.fit(Stage(f"member-{number}")) for number in range(1, members + 1)], combine)


def joined(fitter: Fitter, members: Sequence[Model], combine: Combine) -> Model:
    if combine != "weighted":
        return combined(members, combine)
    trust = 1 / torch.tensor(fitter.decide("losses", lambda: [_losses(fitter, member) for member in members])).double()
    return combined(members, "mean", (trust / trust.sum(0)).unsqueeze(2))


def _losses(fitter: Fitter, member: Model) -> list[float]:
    scores = scores_on(member, fitter.data.val, {target.loss_metric for target in member.schema.targets})
    by_target = {target.name: scores.of_target(member.schema, target) for target in member.schema.targets}
    return [
        mean(with_weights(own)[target.loss_metric] for own in by_target[target.name]) or 1e-12
        for target in member.schema.targets
    ]
