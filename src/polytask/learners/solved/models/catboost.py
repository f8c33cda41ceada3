"""Boosted symmetric trees through CatBoost, with a model per task."""

import json
import math
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from scipy.special import logit

from polytask.core.settings import Count, Positive, Share
from polytask.learners.base import Learner
from polytask.learners.registry import LEARNERS
from polytask.learners.solved.base import Problem, Solved
from polytask.learners.solved.models.trees import UNVALIDATED_ROUNDS, column_share, floors_for, rows_for
from polytask.predictor.modules.symmetric_trees import SymmetricTrees
from polytask.predictor.modules.trees import BoosterPlace, booster_places, library

# By LightGBM's name for an objective, CatBoost's loss, and the function from a mean to a raw score.
LOSSES: dict[str, tuple[str, Any]] = {
    "regression": ("RMSE", np.asarray),
    "quantile": ("Quantile:alpha={alpha}", np.asarray),
    "binary": ("CrossEntropy", logit),
    "cross_entropy": ("CrossEntropy", logit),
    "multiclass": ("MultiClass", np.log),
    "poisson": ("Poisson", np.log),
    "gamma": ("Tweedie:variance_power=1.9", np.log),
}


@dataclass(frozen=True)
class Grown:
    start: np.ndarray  # [W] the raw scores before any tree
    trees: list[dict[str, Any]]  # as in CatBoost's JSON


@LEARNERS.register("catboost")
@dataclass(kw_only=True)
class CatBoost(Learner):
    """CatBoost (Prokhorenkova et al. 2018). A category enters as its rank by frequency, so that a model is only trees."""

    needs = "lightgbm_objective"

    rounds: Count = 2000
    patience: Count = 25
    lr: Positive = 0.1
    depth: Annotated[int, Field(ge=1, le=10)] = 5
    feature_fraction: Share | None = None
    bins: Annotated[int, Field(ge=2, le=255)] = 33
    seconds: Positive | None = None

    def solve(self, problem: Problem) -> Solved:
        schema, grown = problem.schema, []
        places, floors = booster_places(schema), floors_for(schema, problem.rows)
        end = time.perf_counter() + (self.seconds or math.inf)
        for number, place in enumerate(places):
            rounds = problem.rounds[number % len(problem.rounds)] if problem.rounds else None
            seconds = (end - time.perf_counter()) / (len(places) - number)
            grown.append(self._grown(problem, place, floors, rounds, seconds))
            problem.tick()
        counts = [len(own.trees) for own in grown]
        history = [{"task": schema.tasks[at.task].name, "rounds": n} for at, n in zip(places, counts, strict=True)]
        return Solved(_module(problem, places, grown, self.depth), schema, history, counts)

    def _grown(
        self, problem: Problem, place: BoosterPlace, floors: list[float], rounds: int | None, seconds: float
    ) -> Grown:
        catboost, schema, width = library("catboost", "catboost"), problem.schema, place.width
        loss, link = LOSSES[place.objective["objective"]]
        x, y, weights = rows_for(schema, problem.rows, place, floors)
        if not len(y):
            return Grown(np.zeros(width), [])
        mean = np.average(np.eye(width)[y.astype(int)] if width > 1 else y[:, None], 0, weights)
        floor = floors[place.task // schema.group_count]
        start = link(mean if link is np.asarray else mean.clip(floor, 1 - floor if link is logit else None))
        if y.min() == y.max() or not (np.nan_to_num(x, nan=np.inf) != np.nan_to_num(x[0], nan=np.inf)).any():
            return Grown(start, [])

        def pool(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Any:
            labels = y.astype(int) if width > 1 else y
            return catboost.Pool(x, labels, weight=weights, baseline=np.tile(start, (len(y), 1)))

        val = rows_for(schema, problem.val.rows, place, floors) if problem.val and not problem.rounds else None
        if val and width > 1:  # CatBoost cannot judge a class that it has not seen
            val = tuple(part[np.isin(val[1], y)] for part in val)  # type: ignore[assignment]
        stops_on = pool(*val) if val and len(val[1]) else None
        settings = {
            "loss_function": loss.format(**place.objective),
            "iterations": rounds or (self.rounds if stops_on else min(self.rounds, UNVALIDATED_ROUNDS)),
            **{"learning_rate": self.lr, "depth": self.depth, "border_count": self.bins - 1},
            **{"rsm": column_share(self.feature_fraction, x.shape[1]), "random_seed": problem.seed % 2**31},
            **{"thread_count": torch.get_num_threads(), "allow_writing_files": False, "logging_level": "Silent"},
            **({"classes_count": width} if width > 1 else {}),
        }
        model = catboost.CatBoost(settings).fit(
            pool(x, y, weights),
            eval_set=stops_on,
            early_stopping_rounds=self.patience,
            callbacks=[_Deadline(time.perf_counter() + seconds)] if self.seconds else None,
        )
        with TemporaryDirectory() as folder:
            model.save_model(str(file := Path(folder, "trees.json")), "json")
            return Grown(start, json.loads(file.read_text("utf-8"))["oblivious_trees"])


@dataclass(frozen=True)
class _Deadline:
    end: float

    def after_iteration(self, _: Any) -> bool:
        return time.perf_counter() < self.end


def _module(problem: Problem, places: list[BoosterPlace], grown: list[Grown], depth: int) -> SymmetricTrees:
    """Gives each output of a tree a tree of its own. A shallow one gets further splits that no row passes."""
    schema, outputs = problem.schema, problem.schema.offsets[-1]
    count = sum(len(own.trees) * place.width for place, own in zip(places, grown, strict=True))
    module, at = SymmetricTrees(schema, trees=max(count, 1), depth=depth), 0
    for place, own in zip(places, grown, strict=True):
        first = place.task % schema.group_count * outputs + place.outputs.start
        module.starts[first : first + place.width] = torch.tensor(own.start)
        for tree in own.trees:
            rows, splits = slice(at, at + place.width), tree["splits"] or []
            module.features[rows, : len(splits)] = torch.tensor([split["float_feature_index"] for split in splits])
            module.borders[rows, : len(splits)] = torch.tensor([split["border"] for split in splits])
            leaves = torch.tensor(tree["leaf_values"]).view(2 ** len(splits), -1).T
            module.leaves[rows, : leaves.shape[1]], module.owners[rows] = leaves, first + torch.arange(place.width)
            at += place.width
    return module
