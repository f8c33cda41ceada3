from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from reference import assert_matches, build, linear, mlp
from sklearn.metrics import roc_auc_score
from support import FUNNEL, prepared, quick_fit, random_rows, shop
from torch.nn.functional import binary_cross_entropy

from polytask import DataWarning, PolytaskError
from polytask.nn.funnels import over_entire_space
from polytask.objectives.losses import CellLosses

BOUGHT = {"name": "bought", "given": "clicked"}


def funnel_rows():
    """Each later step is labelled only where the one before is 1."""
    schema, rows = random_rows(FUNNEL, rows=64)
    buy, click, cart = rows.labels.T
    labels = torch.stack([buy * cart * click, click, cart * click], 1)
    observed = torch.stack([cart * click, torch.ones(64), click], 1).bool()
    return schema, replace(rows, labels=labels, observed=observed)


def test_the_entire_space_loss_has_every_term_whatever_the_order_of_the_tasks():
    schema, rows = funnel_rows()
    logits = torch.randn(3, 64, requires_grad=True)
    buy, click, cart = logits.sigmoid()
    reached = torch.stack([click * cart * buy, click, click * cart])
    plain = binary_cross_entropy(reached, rows.labels.T, reduction="none")
    ours = CellLosses(schema, entire_space=True)(logits, over_entire_space(schema, rows))
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), logits) for each in (ours, plain)))


def test_otherwise_a_step_trains_only_on_rows_that_reached_it():
    schema, rows = funnel_rows()
    assert torch.equal(CellLosses(schema)(torch.randn(3, 64), rows).T > 0, rows.observed)


def test_the_loss_stays_finite_at_logits_of_50_in_bf16():
    schema, rows = funnel_rows()
    logits = (100 * torch.randint(2, (3, 64)) - 50).bfloat16().requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        losses = CellLosses(schema, entire_space=True)(logits, over_entire_space(schema, rows))
    losses.sum().backward()
    assert losses.isfinite().all() and logits.grad.isfinite().all() and losses.max() >= 49


def test_esmm():
    assert_matches(build("esmm", FUNNEL), lambda net, x: [mlp(net.trunks, k, x) for k in range(3)], 3)


def test_aitm():
    def attend(transfer, own, before):
        parts = [linear(transfer.project, 0, u).split(4, 1) for u in (own, mlp(transfer.hand_on, 0, before))]
        weights = torch.stack([(h2 * h3).sum(1) / 2 for _, h2, h3 in parts], 1).softmax(1)
        return sum(weights[:, [u]] * parts[u][0] for u in range(2))

    def reference(net, x):
        buy, click, cart = (mlp(net.towers, k, x) for k in range(3))
        cart = attend(net.transfers[0], cart, click)
        return [attend(net.transfers[1], buy, cart), click, cart]

    assert_matches(build("aitm", FUNNEL, hidden=(6, 4)), reference, 3)


def test_aitm_heads_give_the_chance_of_reaching_a_step_and_disorder_is_penalised():
    net = build("aitm", FUNNEL, strength=2.0)
    heads = torch.tensor([[0.1, 0.6], [0.8, 0.5], [0.4, 0.7]], dtype=torch.float64)  # buy, click, cart
    given = net.link(heads.logit(), random_rows(FUNNEL)[0]).sigmoid()
    torch.testing.assert_close(given, torch.tensor([[0.25, 1], [0.8, 0.5], [0.5, 1]]).double(), atol=2e-4, rtol=0)
    assert net.penalty.item() == pytest.approx(2.0 * 0.2 / 2)


def test_rows_that_break_the_funnel_are_counted():
    frame = shop()
    frame.loc[frame.index[frame.clicked == "no"][:3], "bought"] = 1
    with pytest.warns(DataWarning, match="funnel breaks in 3 rows"):
        data = prepared(frame, tasks=["clicked", BOUGHT], split={"val": 0, "test": 0})
    np.testing.assert_array_equal(data.train.rows.observed[:, 1], frame.clicked == "yes")


@pytest.mark.parametrize("model", ["esmm", {"name": "mmoe", "entire_space": True}, "mmoe"])
def test_a_step_is_scored_where_it_was_reached_and_its_product_on_all_rows(model):
    test = quick_fit(shop(), tasks=[BOUGHT, "clicked"], model=model, run_dir="run").metrics["test"]
    out = pd.read_parquet("run/predictions/test.parquet")
    truth = shop().iloc[out._row]
    clicked = (truth.clicked == "yes").to_numpy()
    np.testing.assert_allclose(out["bought.joint"], out.clicked * out.bought)
    assert test["bought"]["auc"] == pytest.approx(roc_auc_score(truth.bought[clicked], out.bought[clicked]))
    assert test["bought.joint"]["auc"] == pytest.approx(roc_auc_score(truth.bought, out["bought.joint"]))


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        (["clicked", "bought"], "model=esmm needs a funnel"),
        (["clicked", {"name": "spend", "given": "clicked"}], "must be binary"),
    ],
)
def test_what_is_no_funnel_is_refused(tasks, message):
    with pytest.raises(PolytaskError, match=message):
        quick_fit(shop(), tasks=tasks, model="esmm")
