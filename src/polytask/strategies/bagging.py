import math
from dataclasses import replace

import torch

from polytask.core.seeds import generator
from polytask.core.settings import Count, Share
from polytask.strategies import STRATEGIES, Traits
from polytask.strategies._views import fit_on_columns
from polytask.strategies.ensemble import Combine, joined
from polytask.trained.model import Model
from polytask.training.stage import Fitter, Stage


@STRATEGIES.register("bagging")
@Traits(needs_rows=True)
def bagging(fitter: Fitter, *, members: Count = 5, feature_fraction: Share = 1.0, combine: Combine = "mean") -> Model:
    """Trains members on bootstrap samples (Breiman 1996) and on a random `feature_fraction` of the columns (Ho 1998).

    A row that is drawn k times gets k times its weight, so that no cross-validation holds out a copy of a row it fits.
    """
    rows = fitter.data.train.rows
    columns = fitter.data.columns
    fitted = []
    for number in range(1, members + 1):
        random = generator(fitter.seed, "bagging", number)
        order = torch.randperm(len(columns), generator=random)[: math.ceil(feature_fraction * len(columns))]
        draws = torch.randint(len(rows), (len(rows),), generator=random).bincount(minlength=len(rows))[:, None]
        sample = replace(rows, observed=rows.observed & (draws > 0), weights=rows.weights * draws)
        fitted.append(fit_on_columns(fitter, Stage(f"member-{number}", sample), [columns[at] for at in order]))
    return joined(fitter, fitted, combine)
