"""Sets a blend's members against each other on held-out rows, and says in metrics.json what each of them adds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from polytask.learners.blend.weights import blend_weights, blended, cross_blended, least_error
from polytask.learners.folds import FinishedFolds
from polytask.learners.registry import shares
from polytask.metrics.scores import Scores, mean, score
from polytask.metrics.values import main_value, with_weights
from polytask.rows.dataset import Predicted
from polytask.tables.dataset import TableDataset

LEAST_GAIN = 0.001  # the share of the blend's squared error that a member must take away


@dataclass(frozen=True)
class Weighed:
    """Holds the members' scored folds. Those are out-of-fold rows, or a single holdout."""

    data: TableDataset
    members: Mapping[str, FinishedFolds]

    @cached_property
    def takes(self) -> np.ndarray:
        """Marks the targets [M, S] that each member has learned."""
        targets = self.data.schema.targets
        return np.array([[target.name in own.plan.targets for target in targets] for own in self.members.values()])

    @cached_property
    def _of_members(self) -> list[Predicted]:
        return [folds.out_of_fold(self.data) for folds in self.members.values()]

    @property
    def rows(self) -> Predicted:
        """All members have the same."""
        return self._of_members[0]

    @cached_property
    def predictions(self) -> np.ndarray:
        """[M, N, O]."""
        return np.stack([member.predictions for member in self._of_members])

    @cached_property
    def weights(self) -> np.ndarray:
        """[M, S]."""
        return blend_weights(self.data.schema, self.predictions, self.rows.split, self.takes)

    @property
    def with_weight(self) -> set[str]:
        return {name for name, weights in zip(self.members, self.weights, strict=True) if weights.any()}

    def idle_members(self) -> list[str]:
        """Takes away, from the last and dearest on, each member without which the blend is as good. Two always stay."""
        schema, kept = self.data.schema, np.ones(len(self.members), bool)
        if not all(target.predicts_mean for target in schema.targets):
            return []

        def error(members: np.ndarray) -> float:
            return least_error(schema, self.predictions[members], self.rows.split, self.takes[members])

        for at in reversed(range(len(kept))):
            others = kept & (np.arange(len(kept)) != at)
            if others.sum() > 1 and self.takes[others].any(0).all() and error(others) < (1 + LEAST_GAIN) * error(kept):
                kept = others
        return [name for name, is_kept in zip(self.members, kept, strict=True) if not is_kept]

    @cached_property
    def held_out_blend(self) -> Predicted:
        return self._blend_of(range(len(self.members)))

    def _blend_of(self, members: Sequence[int]) -> Predicted:
        schema, rows = self.data.schema, self.rows
        predictions, takes = self.predictions[list(members)], self.takes[list(members)]
        if rows.folds is None or len(np.unique(rows.folds)) < 2:
            weights = blend_weights(schema, predictions, rows.split, takes)
            return Predicted(rows.split, blended(schema, predictions, weights))
        return replace(rows, predictions=cross_blended(schema, predictions, rows.split, rows.folds, takes))

    def held_out(self) -> dict[str, Predicted]:
        """Returns `cv`, and as `val` the rows that the folds stopped on. A single holdout is `val` itself."""
        if self.held_out_blend.folds is None:
            return {"val": self.held_out_blend}
        val = [folds.validated(self.data) for folds in self.members.values()]
        predictions = blended(self.data.schema, np.stack([member.predictions for member in val]), self.weights)
        return {"val": replace(val[0], predictions=predictions), "cv": self.held_out_blend}

    @cached_property
    def scores(self) -> dict[str, Scores]:
        """Scores each member on the targets that it has."""
        return {
            name: self._scored(replace(rows, split=rows.split.with_only_labels(np.tile(taken, (len(rows.split), 1)))))
            for name, rows, taken in zip(self.members, self._of_members, self.takes, strict=True)
        }

    @cached_property
    def best_apart(self) -> str | None:
        """Names the best member that shares nothing, of those that have every target."""
        apart = [name for name, taken in zip(self.members, self.takes, strict=True) if taken.all() and not shares(name)]
        scores = {name: self._by_target(self.scores[name])["score"] for name in apart}
        return max((name for name in apart if scores[name] is not None), key=scores.__getitem__, default=None)

    def summary(self) -> dict[str, Any]:
        """Makes the entry `blend` of metrics.json. `without_sharing` blends the members that fit each task on its own."""
        names, described = [target.name for target in self.data.schema.targets], {}
        for (model, folds), weights in zip(self.members.items(), self.weights, strict=True):
            described[model] = {
                **self._by_target(self.scores[model]),
                "weights": dict(zip(names, weights.tolist(), strict=True)),
                "tasks_left_out": [name for name in names if name not in folds.plan.targets],
                "shares": shares(model),
                "seconds": round(sum(training["seconds"] for training in folds.trainings.values()), 1),
            }
        apart = [at for at, model in enumerate(self.members) if not shares(model)]
        without_sharing = None
        if self.takes[apart].any(0).all():
            without_sharing = self._by_target(self._scored(self._blend_of(apart)))
        whole = self._by_target(self._scored(self.held_out_blend))
        return {**whole, "without_sharing": without_sharing, "members": described}

    def _scored(self, rows: Predicted) -> Scores:
        schema = self.data.schema
        return score(schema, rows.predictions, rows.split, only={target.main_metric for target in schema.targets})

    def _by_target(self, scores: Scores) -> dict[str, Any]:
        schema = self.data.schema
        return {
            "score": with_weights(scores.overall)["score"],
            "scores": {each.name: mean(map(main_value, scores.of_target(schema, each))) for each in schema.targets},
        }
