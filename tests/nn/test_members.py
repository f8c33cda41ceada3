"""`model.members`: networks that share nearly all their weights."""

import pytest
import torch
from support import (
    EVERY_KIND,
    MIXED,
    assert_export_matches,
    fitter_for,
    network_for,
    prepared,
    quick_fit,
    random_rows,
    shop,
)

from polytask import PolytaskError
from polytask.nn import MODELS
from polytask.objectives.losses import CellLosses
from polytask.trained.outputs import activate
from polytask.training.stage import Stage


def alone(network, member):
    """One member as an ordinary network, and what it scales the encoded rows by."""
    single = type(network)(
        network.schema, encoder=network.settings["encoder"], model=network.settings["model"] | {"members": 1}
    )
    state = network.state_dict()
    scales = state.pop("member_scales.scales")[:, :, member]
    own = {
        name: each.unflatten(1, (network.members, -1))[:, member]
        for name, each in state.items()
        if name.startswith("heads.outputs")
    }
    single.load_state_dict(state | own)
    return lambda inputs: single.eval()(inputs, single.encoder(inputs) * scales)


@pytest.mark.parametrize("name", [name for name in MODELS.names() if not MODELS[name].needs_funnel])
def test_any_architecture_predicts_the_mean_of_its_members(name):
    schema, rows = random_rows(MIXED)
    network = network_for(schema, rows, name, members=3).eval()
    each = torch.stack([activate(schema, alone(network, member)(rows.inputs), rows.inputs) for member in range(3)])
    torch.testing.assert_close(activate(schema, network(rows.inputs), rows.inputs), each.mean(0))
    assert each.std(0).mean() > 0


def test_each_member_is_trained_on_its_own_loss():
    data = prepared(shop(100), targets=["clicked", "spend", "tier"])
    parts = fitter_for(data, **{"model.members": 3, "model.dropout": 0}).parts_for(Stage("joint"))
    network, step = parts.module.network, parts.loader.sampler(0, 0)
    own = [CellLosses(data.schema)(alone(network, member)(step.batch.inputs), step.batch) for member in range(3)]
    torch.testing.assert_close(parts.module.objective(network, step).per_task, torch.stack(own).mean((0, 2)))


@pytest.mark.slow
def test_members_train_with_a_task_column_and_a_funnel_and_export():
    settings = {"model": {"name": "ple", "members": 3, "entire_space": True}, "task_column": "member"}
    model = quick_fit(shop(), tasks=EVERY_KIND, epochs=12, run_dir="run", **settings)
    assert model.metrics["summary"]["test"]["pooled"]["spend"]["r2"] > 0.6
    assert_export_matches(model, shop(9, 1))
    with pytest.raises(PolytaskError, match="not a single network"):
        quick_fit(shop(), "spend", strategy={"name": "transfer", "source": "run"})
    with pytest.raises(PolytaskError, match="works on one network"):
        quick_fit(shop(), "spend", model={"members": 2}, strategy="pretrain")
