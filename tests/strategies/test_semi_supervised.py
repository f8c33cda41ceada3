from dataclasses import replace

import pandas as pd
import pytest
import torch
from support import fitter_for, prepared, quick_fit, shop

import polytask
from polytask.strategies._labelling import open_cells, pseudo_labelled
from polytask.trained.model import class_chances
from polytask.training.stage import Stage

LABELS = ["clicked", "tier"]
KNOWN, POOL = (shop(rows, seed).drop(columns=["id", "spend", "bought"]) for rows, seed in ((150, 0), (900, 1)))


def test_an_unlabelled_file_equals_empty_labels_and_its_own_labels_are_not_read():
    apart = [
        quick_fit(KNOWN, LABELS, strategy={"name": "self_training", "rounds": 1}, unlabelled_path=pool)
        for pool in (POOL, POOL.drop(columns=LABELS))
    ]
    assert apart[0].predict(POOL).equals(apart[1].predict(POOL))
    data = prepared(pd.concat([KNOWN, POOL.drop(columns=LABELS)]), targets=LABELS)
    assert len(data.train) - data.labelled_rows == len(POOL)
    assert len(data.val) == apart[0].metrics["val"]["tier"]["rows"]


def test_the_surest_open_cells_are_filled_by_a_quota_per_class():
    data = prepared(pd.concat([KNOWN, POOL.drop(columns=LABELS)]), targets=LABELS)
    rows, teacher = data.train.rows, fitter_for(data).fit(Stage("teacher", epochs=[20]))
    filled = pseudo_labelled(rows, open_cells(data, "test"), teacher, 0.5)
    assert torch.equal(filled.labels[rows.observed], rows.labels[rows.observed])
    for target, chances in class_chances(teacher, rows.inputs).items():
        known, new = rows.observed[:, target], (filled.observed & ~rows.observed)[:, target]
        for label, chance in enumerate(chances.T):
            chosen = new & (filled.labels[:, target] == label)
            assert chosen.sum() == round(0.5 * int((rows.labels[known, target] == label).sum()))
            assert chance[chosen].min() >= chance[~known & ~new & (chances.argmax(1) == label)].max()


@pytest.mark.parametrize("model", ["ple", "ridge"])
@pytest.mark.parametrize("strategy", ["self_training", "co_training"])
@pytest.mark.slow(but=["self_training-ridge", "co_training-ridge"])
def test_each_round_reports_its_rows_and_the_best_one_is_kept(cli, strategy, model):
    KNOWN.to_csv("known.csv", index=False)
    POOL.drop(columns=LABELS).to_csv("pool.csv", index=False)
    words = "data=table data.path=known.csv data.unlabelled_path=pool.csv data.targets=[clicked,tier] logger=csv"
    more = (
        f"strategy={strategy} strategy.rounds=2 strategy.growth=1 model={model} trainer.max_epochs=4 hydra.run.dir=run"
    )
    status, output, _ = cli("train", *words.split(), *more.split())
    metrics = polytask.load("run").metrics
    rounds = metrics["rounds"]["round"]
    assert status == 0 and "Without labels: 900" in output and "labelled" in output
    assert 0 == rounds[0]["labelled"] < rounds[1]["labelled"] < rounds[2]["labelled"]
    assert metrics["summary"]["val"]["score"] == pytest.approx(max(each["val_score"] for each in rounds))


def test_each_view_reads_only_its_own_columns():
    strategy = {"name": "co_training", "views": [["Visits", "city"]], "rounds": 1}
    model = quick_fit(KNOWN, LABELS, strategy=strategy, unlabelled_path=POOL)
    for member, unseen, seen in zip(model.module.members, ("income", "visits"), ("visits", "income"), strict=True):
        predict = replace(model, module=member).predict
        assert predict(KNOWN.assign(**{unseen: 1})).equals(predict(KNOWN))
        assert not predict(KNOWN.assign(**{seen: 1})).equals(predict(KNOWN))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"strategy": "self_training"}, "data.unlabelled_path"),
        ({"strategy": {"name": "co_training", "views": [["visit"]]}, "unlabelled_path": POOL}, "'visits'"),
        ({"strategy": "co_training", "unlabelled_path": POOL.drop(columns="income")}, "income"),
    ],
)
def test_refusals_name_the_fix(settings, message):
    with pytest.raises(polytask.PolytaskError, match=message):
        quick_fit(KNOWN, LABELS, **settings)
