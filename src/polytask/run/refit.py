"""`refit=true`: the same strategy once more, on training and validation rows together."""

from collections.abc import Mapping
from dataclasses import replace

from polytask.predictor import Predictor
from polytask.stage import Learner, Stage, StageResult


class Refitter:
    """With no rows left to validate on, each stage runs for as many epochs as served it best before."""

    def __init__(self, learner: Learner, earlier: Mapping[str, StageResult]) -> None:
        self.learner, self.earlier = learner, earlier
        self.data, self.results = learner.data, learner.results

    def fit(self, stage: Stage, init: Predictor | None = None) -> Predictor:
        epochs = self.earlier[stage.name].best_epochs
        return self.learner.fit(replace(stage, name=f"refit-{stage.name}", epochs=epochs), init)
