from collections.abc import Sequence
from typing import Literal

import torch

from polytask.core.settings import Count
from polytask.metrics.values import with_weights
from polytask.predictor import Predictor
from polytask.predictor.modules.combined import combined
from polytask.predictor.predictor import scores_on
from polytask.stage import Learner, Stage
from polytask.strategies import STRATEGIES

Combine = Literal["mean", "weighted", "vote"]


@STRATEGIES.register("ensemble")
def ensemble(learner: Learner, *, members: Count = 5, combine: Combine = "mean") -> Predictor:
    """The same model under several seeds, averaged.

    `weighted` weighs a member, for each label, by the inverse of its validation loss. `vote` counts the members' classes.
    """
    return joined(learner, [learner.fit(Stage(f"member-{number}")) for number in range(1, members + 1)], combine)


def joined(learner: Learner, members: Sequence[Predictor], combine: Combine) -> Predictor:
    if combine != "weighted":
        return combined(members, combine)
    trust = 1 / torch.tensor(learner.decide("losses", lambda: [_losses(learner, each) for each in members])).double()
    return combined(members, "mean", (trust / trust.sum(0)).unsqueeze(2))


def _losses(learner: Learner, member: Predictor) -> list[float]:
    scores = scores_on(member, learner.data.val, {target.loss_metric for target in member.schema.targets})
    metrics = scores.pooled or scores.tasks
    return [with_weights(metrics[t.name])[t.loss_metric] or 1e-12 for t in member.schema.targets]
