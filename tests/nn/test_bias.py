"""`data.bias`."""

import numpy as np
import pandas as pd
import pytest
from support import assert_export_matches, no_warning, quick_fit

from polytask import PolytaskError


def positioned(rows=5000):
    """An earlier ranker put `promoted` items first. Only `quality` makes an item relevant."""
    rng = np.random.default_rng(0)
    quality, promoted = rng.normal(size=(2, rows))
    position = np.clip(np.round(3 - 1.5 * promoted + rng.normal(size=rows)), 0, 6).astype(int)
    click = rng.random(rows) < 1 / (1 + np.exp(-(quality + 1.5 - 0.7 * position)))
    return pd.DataFrame({"quality": quality, "promoted": promoted, "position": position, "click": click})


@pytest.mark.slow
def test_the_model_ranks_by_relevance_and_never_reads_the_position():
    log = positioned()
    aware, unaware = (quick_fit(log, "click", epochs=8, **{key: "position"}) for key in ("bias", "drop"))
    with no_warning():
        predicted = aware.predict(log.drop(columns="position")).click
    assert (
        predicted.corr(log.quality, "spearman") > 0.95 > 0.8 > unaware.predict(log).click.corr(log.quality, "spearman")
    )
    assert aware.predict(log).click.equals(predicted) and predicted.mean() == pytest.approx(log.click.mean(), abs=0.05)
    assert_export_matches(aware, log[["quality", "promoted"]][:9])


@pytest.mark.parametrize(
    "settings",
    [{"model": {"name": "mmoe", "members": 2}, "task_column": "shop"}, {"model": "single_task", "folds": 2}],
    ids=["members-by-shop", "separate-folds"],
)
@pytest.mark.slow
def test_it_suits_other_kinds_and_models(settings):
    log = positioned(2000).assign(shop=["a", "b"] * 1000)
    log["stars"] = np.digitize(log.quality - 0.7 * log.position, [-3, -2, -1])
    model = quick_fit(log, tasks=["click", {"name": "stars", "kind": "ordinal"}], bias="position", epochs=8, **settings)
    assert model.predict(log)["stars.mean"].corr(log.quality, "spearman") > 0.9


@pytest.mark.parametrize("strategy", ["bagging", "ensemble", "self_training", "co_training"])
@pytest.mark.slow
def test_it_suits_the_strategies_that_take_any_model(strategy):
    log = positioned(3000)
    log["click"] = log.click.astype(float).where(log.index % 5 > 0)
    chosen = {"name": strategy, "members": 2} if strategy in ("bagging", "ensemble") else strategy
    models = (quick_fit(log, "click", epochs=8, strategy=chosen, **{key: "position"}) for key in ("bias", "drop"))
    aware, unaware = (model.predict(log.drop(columns="position")).click for model in models)
    assert aware.corr(log.quality) > unaware.corr(log.quality)
    assert aware.corr(log.promoted) < unaware.corr(log.promoted) - 0.2


@pytest.mark.parametrize(
    "settings", [{"model": "ridge"}, {"model": "auto"}, {"strategy": "pretrain"}, {"strategy": "adaboost"}], ids=str
)
def test_what_cannot_train_the_term_is_refused(settings):
    with pytest.raises(PolytaskError, match=r"data\.bias"):
        quick_fit(positioned(100), "click", bias="position", **settings)
