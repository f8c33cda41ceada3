"""`refit=true`: the same strategy once more, on training and validation rows together."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

from polytask.data.dataset import Dataset
from polytask.predictor import Predictor
from polytask.stage import Learner, NetworkLearner, Stage


class Refitter:
    """With no rows left to validate on, each stage runs for the epochs that served it best, and choices stand."""

    def __init__(self, learner: Learner, earlier: Learner) -> None:
        self.learner, self.earlier, self.decisions = learner, earlier, earlier.decisions
        self.data = learner.data
        self.seed = learner.seed
        self.results = learner.results
        self.report = learner.report

    def fit(self, stage: Stage, init: Predictor | None = None) -> Predictor:
        epochs = self.earlier.results[stage.name].best_epochs
        return self.learner.fit(replace(stage, name=f"refit-{stage.name}", epochs=epochs), init)

    def on(self, data: Dataset) -> "Refitter":
        return Refitter(self.learner.on(data), self.earlier)

    def untrained(self, name: str) -> Predictor:
        return cast(NetworkLearner, self.learner).untrained(name)

    def decide(self, name: str, choose: Callable[[], Any]) -> Any:
        return self.decisions[name]
