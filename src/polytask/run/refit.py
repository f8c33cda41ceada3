"""`refit=true`: the same strategy once more, on training and validation rows together."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

from polytask.rows.dataset import Dataset
from polytask.trained.model import Model
from polytask.training.stage import Fitter, NetworkFitter, Stage


class Refitter:
    """With no rows left to validate on, each stage runs for the epochs that served it best, and choices stand."""

    def __init__(self, fitter: Fitter, earlier: Fitter) -> None:
        self.fitter, self.earlier, self.decisions = fitter, earlier, earlier.decisions
        self.data = fitter.data
        self.seed = fitter.seed
        self.results = fitter.results
        self.report = fitter.report

    @property
    def source(self) -> Model | None:
        return cast(NetworkFitter, self.fitter).source

    def fit(self, stage: Stage, init: Model | None = None) -> Model:
        epochs = self.earlier.results[stage.name].best_epochs
        return self.fitter.fit(replace(stage, name=f"refit-{stage.name}", epochs=epochs), init)

    def on(self, data: Dataset) -> "Refitter":
        return Refitter(self.fitter.on(data), self.earlier)

    def untrained(self, name: str) -> Model:
        return cast(NetworkFitter, self.fitter).untrained(name)

    def decide(self, name: str, choose: Callable[[], Any]) -> Any:
        return self.decisions[name]
