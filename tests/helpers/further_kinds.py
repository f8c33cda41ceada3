"""A generated table with a count, an amount, ordered classes, quantiles and a proportion, and its truth."""

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit
from support import quick_fit

GRADES = ["poor", "fair", "good", "excellent"]
CUTS = np.array([-1.5, 0.0, 2.0])
TASKS = {
    "count": {"name": "claims", "kind": "count", "exposure": "years"},
    "amount": {"name": "cost", "kind": "amount"},
    "ordinal": {"name": "grade", "kind": "ordinal", "order": GRADES},
    "quantile": {"name": "days", "kind": "quantile"},
    "proportion": {"name": "share", "kind": "proportion"},
}
FUNNEL = ["bought", {"name": "spend", "kind": "amount", "given": "bought"}]
ALL = [*TASKS.values(), *FUNNEL]
NAMES = ["claims", "cost", "grade", "days", "share", "bought", "spend"]
SMALL = {"name": "shared_bottom", "hidden": [32], "tower": [16], "dropout": 0}


def truth(x, years):
    """By column of `predict`."""
    chances = np.diff(expit(CUTS - 2 * x[:, None]), prepend=0, append=1)
    return {
        "claims": years * np.exp(0.5 + x),
        "cost": expit(x) * np.exp(5 + x / 2 + 0.5**2 / 2),  # the mean of a lognormal, not its median
        "cost.nonzero": expit(x),
        **{f"grade.{name}": chances[:, at] for at, name in enumerate(GRADES)},
        **{f"days{end}": 10 * x + (3 + x) * stats.norm.ppf(q) for end, q in ((".q10", 0.1), ("", 0.5), (".q90", 0.9))},
        "share": expit(1.5 * x),
        "spend.joint": expit(-x) * 40 * np.exp(x / 3),
    }


def table(rows=500, seed=0):
    rng = np.random.default_rng(seed)
    x, years = rng.uniform(-1.5, 1.5, rows), rng.uniform(0.1, 2, rows)
    means, bought = truth(x, years), rng.random(rows) < expit(-x)
    return pd.DataFrame(
        {
            "x": x,
            "z": rng.normal(size=rows),
            "years": years,
            "claims": rng.poisson(means["claims"]),
            "cost": (rng.random(rows) < expit(x)) * rng.lognormal(5 + x / 2, 0.5),
            "grade": np.array(GRADES)[np.searchsorted(CUTS, 2 * x + rng.logistic(size=rows))],
            "days": rng.normal(10 * x, 3 + x),
            "share": rng.beta(5 * means["share"], 5 * (1 - means["share"])),
            "bought": bought,
            "spend": bought * rng.gamma(4, 10 * np.exp(x / 3)),
        }
    )


def fit(tasks=ALL, frame=None, **settings):
    named = [task if isinstance(task, str) else task["name"] for task in tasks]
    frame = (table() if frame is None else frame).drop(columns=[name for name in NAMES if name not in named])
    return quick_fit(frame, tasks=tasks, **{"model": SMALL} | settings)


def assert_is_sound(model):
    rows = table(60, seed=5).assign(shop="a")
    predicted = model.predict(rows)
    assert np.isfinite(predicted.select_dtypes("number")).all(axis=None)
    assert (predicted[["claims", "cost", "spend", "spend.joint"]] >= 0).all(axis=None)
    assert (predicted["days.q10"] <= predicted["days"]).all() and (predicted["days"] <= predicted["days.q90"]).all()
    np.testing.assert_allclose(predicted[[f"grade.{name}" for name in GRADES]].sum(axis=1), 1)
    np.testing.assert_allclose(model.predict(rows.assign(years=2 * rows.years)).claims, 2 * predicted.claims)
