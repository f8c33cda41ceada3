from collections.abc import Sequence
from typing import Annotated

import torch
from pydantic import Field

from polytask.core.errors import PolytaskError, listing, suggest
from polytask.core.seeds import generator
from polytask.core.settings import Count, Names, Positive
from polytask.core.text import fold
from polytask.strategies import STRATEGIES, Traits
from polytask.strategies._labelling import newly_labelled, open_cells, pseudo_labelled
from polytask.strategies._rounds import best_round, val_score
from polytask.strategies._views import fit_on_columns
from polytask.trained.model import Model
from polytask.trained.modules.combined import combined
from polytask.training.stage import Fitter, Stage


@STRATEGIES.register("co_training")
@Traits(needs_rows=True, needs_validation=True)
def co_training(
    fitter: Fitter,
    *,
    views: Annotated[tuple[Names, ...], Field(max_length=2)] = (),
    rounds: Count = 3,
    growth: Positive = 3.0,
) -> Model:
    """Trains two models on two `views` of the columns, and each labels rows for the other (Blum and Mitchell 1998).

    Rounds grow as in self-training, and the result is the mean of the two. One view implies the rest as the other;
    with none, the columns are halved at random.
    """
    known = fitter.data.train.rows
    cells = open_cells(fitter.data, "co_training")
    columns = _views(fitter, views)
    rows, models, report = [known, known], [], []
    for number in range(rounds + 1):
        stages = (Stage(f"round-{number}-view-{view}", labelled) for view, labelled in enumerate(rows, 1))
        pair = [fit_on_columns(fitter, stage, view) for stage, view in zip(stages, columns, strict=True)]
        models.append(combined(pair))
        score = val_score(fitter, f"round-{number}", models[-1])
        report.append({"round": number, "labelled": newly_labelled(known, *rows), "val_score": score})
        rows = [pseudo_labelled(known, cells, teacher, (number + 1) * growth) for teacher in reversed(pair)]
    return models[best_round(fitter, "round", report)]


def _views(fitter: Fitter, given: Sequence[Sequence[str]]) -> list[list[str]]:
    columns = {fold(name): name for name in fitter.data.columns}
    if unknown := [name for view in given for name in view if fold(name) not in columns]:
        name = unknown[0]
        raise PolytaskError(f"strategy.views names {name!r}, which is no input. {suggest(name, columns.values())}")
    order = torch.randperm(len(columns), generator=generator(fitter.seed, "views"))
    names = list(columns.values())
    views = [[columns[fold(name)] for name in view] for view in given] or [[names[at] for at in order[::2]]]
    views.append([name for name in names if name not in views[0]])
    if not all(views[:2]):
        raise PolytaskError(f"strategy=co_training needs two views with a column each, from: {listing(names)}.")
    return views[:2]
