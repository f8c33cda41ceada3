"""ndcg, recall, mrr and gauc."""

from itertools import combinations, permutations

import numpy as np
import pandas as pd
import pytest
import torch
from logs import three_tables
from sklearn.metrics import ndcg_score, roc_auc_score
from support import quick_fit
from torchmetrics.retrieval import RetrievalMRR, RetrievalRecall

import polytask
from polytask import PolytaskError
from polytask.core.ranked_lists import RankedLists
from polytask.metrics.values import task_metrics
from polytask.tasks import Task

NUMBER = Task(name="y", kind="regression", top_k=3)
LOG = three_tables()[0]


def drawn(seed, levels, ties):
    rng = np.random.default_rng(seed)
    users = rng.integers(-1, 30, 400)
    gains = rng.integers(0, levels, 400) * (rng.random(400) < 0.4) * (users > 3)
    scores = rng.random(400) + 0.2 * gains / levels
    return scores.round(1) if ties else scores, gains.astype(float), users


@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize("levels", [2, 40])
def test_ndcg_is_scikit_learns_and_gauc_the_share_of_pairs_in_order(levels, ties):
    scores, gains, users = drawn(levels, levels, ties)
    groups = [users == user for user in range(30) if gains[users == user].any()]
    found = task_metrics(NUMBER, scores, gains, users=users)
    assert found["ndcg@3"] == pytest.approx(np.mean([ndcg_score([gains[at]], [scores[at]], k=3) for at in groups]))

    def in_order(at):
        pairs = [(a, b) for a, b in combinations(np.flatnonzero(at), 2) if gains[a] != gains[b]]
        return np.mean([(1 + np.sign((gains[a] - gains[b]) * (scores[a] - scores[b]))) / 2 for a, b in pairs])

    sizes = [at.sum() for at in groups]
    assert found["gauc"] == pytest.approx(np.average(list(map(in_order, groups)), weights=sizes))
    if levels == 2:
        assert found["gauc"] == pytest.approx(
            np.average([roc_auc_score(gains[at], scores[at]) for at in groups], weights=sizes)
        )


def test_recall_and_mrr_are_those_of_torchmetrics():
    scores, gains, users = drawn(0, 5, ties=False)
    found = task_metrics(NUMBER, scores, gains, users=users)
    rows = [torch.tensor(each[users >= 0]) for each in (scores, gains > 0, users)]
    assert found["recall@3"] == pytest.approx(RetrievalRecall("skip", top_k=3)(*rows).item())
    assert found["mrr"] == pytest.approx(RetrievalMRR("skip")(*rows).item())


@pytest.mark.parametrize("gains", [[0, 0, 1, 0, 2, 0], [0, 1, 1, 1, 1, 0], [3, 0, 0, 0, 0, 1], [0, 0, 0, 0, 0, 1]])
def test_a_tie_scores_the_mean_over_all_its_orders(gains):
    scores, gains, users = np.array([9.0, 5, 5, 5, 5, 1]), np.array(gains), np.zeros(6, int)

    def values(scores):
        lists = RankedLists(scores, gains, users)
        return np.concatenate([lists.ndcg(3), lists.recall(3), lists.reciprocal_rank(), lists.concordance()])

    broken = [values(np.array([9.0, *order, 1])) for order in permutations([2, 3, 4, 5])]
    assert values(scores) == pytest.approx(np.mean(broken, 0))


def test_a_group_weighs_as_its_rows_do_and_ordered_classes_gain_their_number():
    scores, labels, users = np.array([2.0, 1, 2, 1]), np.array([1.0, 0, 0, 1]), np.array([0, 0, 1, 1])
    found = task_metrics(NUMBER, scores, labels, users=users, weights=np.array([3.0, 3, 1, 1]))
    assert (found["mrr"], found["weighted_mrr"]) == pytest.approx((0.75, 0.875))
    stars = Task(name="y", kind="ordinal", classes=("1", "3", "5"), top_k=3)
    chances = np.array([[0.1, 0.8, 0.1], [0.3, 0.0, 0.7], [0.9, 0.1, 0.0]])
    found = task_metrics(stars, chances, np.array([2.0, 0, 1]), users=np.zeros(3, int))
    assert found["ndcg@3"] == pytest.approx(ndcg_score([[5, 1, 3]], [[3, 3.8, 1.2]]))


def test_a_run_monitors_counts_and_stores_its_groups(cli):
    LOG.to_csv("log.csv", index=False)
    words = (
        "data=table data.path=log.csv data.group=user data.top_k=2 logger=csv trainer.max_epochs=2 hydra.run.dir=run"
    )
    status, out, _ = cli("train", *words.split(), "data.tasks=[click,{name: spend, kind: amount}]", "monitor=ndcg@2")
    metrics, stored = polytask.load("run").metrics, pd.read_parquet("run/predictions/test.parquet")
    assert status == 0 and stored.user.tolist() == LOG.user[stored["_row"]].tolist()
    assert pd.read_csv("run/stages/joint/history.csv")["val/ndcg@2"].max() == pytest.approx(
        metrics["summary"]["val"]["mean"]["ndcg@2"]
    )
    labels = stored.groupby("user")["click.label"]
    relevant, varied = (labels.max() > 0).sum(), (labels.nunique() > 1).sum()
    assert metrics["counts"]["test"]["click"].items() >= {"relevant_groups": relevant, "varied_groups": varied}.items()
    assert f"click {relevant} ({varied})" in out
    for name in ("gauc", "ndcg@2", "recall@2", "mrr"):
        low, high = metrics["intervals"]["test"]["spend"][name]
        assert 0 < low < metrics["test"]["spend"][name] < high <= 1


def test_a_monitor_needs_its_group_and_its_k():
    with pytest.raises(PolytaskError, match=r"data\.group is not set"):
        quick_fit(LOG, "click", monitor="mrr")
    with pytest.raises(PolytaskError, match=r"needs data\.top_k=5, which is 10"):
        quick_fit(LOG, "click", monitor="click.ndcg@5", group="user")


@pytest.mark.slow
def test_a_comparison_judges_by_a_ranking_metric():
    settings = {"models": "ridge", "seeds": 1, "folds": 0, "group": "user", "verbose": False}
    result = polytask.compare(LOG, ["click", "spend"], metric="ndcg@10", run_dir="all", **settings)
    judged = result["models"]["lightgbm"]["tasks"]["spend"]
    assert judged["metric"] == "ndcg@10" and judged["ci"][0] < judged["gain"] < judged["ci"][1]
    assert judged["mean"] == pytest.approx(polytask.load("all/runs/lightgbm-seed0").metrics["test"]["spend"]["ndcg@10"])
    with pytest.raises(PolytaskError, match="no ranking metric"):
        polytask.compare(LOG, ["click", "spend"], metric="f1", **settings)
