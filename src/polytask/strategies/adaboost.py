from dataclasses import replace

import torch
from torch import Tensor

from polytask.core.batch import Batch
from polytask.core.errors import PolytaskError, listing
from polytask.core.settings import Count
from polytask.schema import Schema
from polytask.strategies import STRATEGIES, Traits
from polytask.strategies._rounds import best_round, val_score
from polytask.trained.model import Model, class_chances
from polytask.trained.modules.combined import combined
from polytask.training.stage import Fitter, Stage

LEAST_ERROR = 1e-4


@STRATEGIES.register("adaboost")
@Traits(needs_rows=True, fits_errors=True)
def adaboost(fitter: Fitter, *, members: Count = 10, epochs: Count = 3) -> Model:
    """Trains members in turn, on rows that the earlier ones' mistakes re-weight for each task. They then vote.

    It is SAMME (Zhu et al. 2009), which for two classes is AdaBoost (Freund and Schapire 1997) with twice its alpha.
    A network trains for `epochs`, and LightGBM for as many rounds, so that it stays weak.
    As many members are kept as validate best.
    """
    schema, original = fitter.data.schema, fitter.data.train.rows
    if values := [repr(target.name) for target in schema.targets if not target.classes]:
        raise PolytaskError(f"strategy=adaboost is for classes, not for {listing(values, 5)}. Use strategy=bagging.")
    rows = original
    fitted = []
    alphas = []
    models = []
    rounds = []
    bound = torch.ones(len(schema.tasks))
    for number in range(1, members + 1):
        fitted.append(fitter.fit(Stage(name := f"member-{number}", rows, epochs=[epochs])))
        alpha, shrink, rows = boosted(schema, rows, _mistakes(fitted[-1], rows))
        alphas.append(alpha.view(len(schema.targets), -1))
        models.append(combined(fitted, "boost", torch.stack(alphas)))
        error = _errors(schema, original, _mistakes(models[-1], original)).mean()
        bound = bound * shrink
        metrics = {"train_error": float(error), "bound": float(bound.clamp_max(1).mean())}
        rounds.append({"members": number, **metrics, "val_score": val_score(fitter, name, models[-1])})
    return models[best_round(fitter, "members", rounds)]


def boosted(schema: Schema, rows: Batch, wrong: Tensor) -> tuple[Tensor, Tensor, Batch]:
    """Turns a member's mistakes [N, S] into each task's alpha, the factor on its error bound, and the new weights.

    A member that is no better than chance at a task gets no vote there. Each task's weights keep their sum.
    """
    error = _errors(schema, rows, wrong)
    classes = torch.tensor([len(task.classes) for task in schema.tasks])
    alpha = ((classes - 1).log() - error.logit(LEAST_ERROR)).clamp_min(0)
    total = 1 - error + error * alpha.exp()
    weights = rows.weights * (rows.cells_of(alpha) * wrong).exp() / rows.cells_of(total)
    return alpha, total * (-alpha / 2).exp(), replace(rows, weights=weights)


def _errors(schema: Schema, rows: Batch, wrong: Tensor) -> Tensor:
    weights = (rows.weights * rows.observed).T
    totals = rows.per_task(weights, schema.group_count).clamp_min(1e-30)
    return rows.per_task(weights * wrong.T, schema.group_count) / totals


def _mistakes(model: Model, rows: Batch) -> Tensor:
    return torch.stack([chances.argmax(1) for chances in class_chances(model, rows.inputs).values()], 1) != rows.labels
