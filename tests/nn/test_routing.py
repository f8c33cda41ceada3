import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from support import MIXED, assert_export_matches, network_for, quick_fit, random_rows

import polytask
from polytask.nn.growth import Growth
from polytask.nn.network import Network
from polytask.nn.routing import ROUTES_FROM
from polytask.training.idle import ActiveSlices, IdleGuard

GROUPS = tuple(f"g{each}" for each in range(ROUTES_FROM))


def routing(name, targets=MIXED, **settings):
    """With weights that differ between groups, as after training."""
    schema, rows = random_rows(targets, 200, GROUPS)
    network = network_for(schema, rows, name, routing=True, **settings).eval()
    with torch.no_grad():
        for parameter in network.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return network, rows


def shops(count=ROUTES_FROM, rows=1500):
    rng = np.random.default_rng(0)
    x, shop = rng.normal(size=rows), np.arange(rows) % count
    return pd.DataFrame({"x": x, "shop": [f"s{each}" for each in shop], "y": x + 2 * (shop % 2), "up": x > 0})


@pytest.mark.parametrize("name", ["cgc", "mmoe", "omoe", "shared_bottom"])
@pytest.mark.parametrize("members", [1, 2])
def test_outputs_and_gradients_are_those_of_the_dense_network(name, members):
    network, rows = routing(name, members=members)
    dense = network_for(network.schema, rows, name, members=members).eval()
    dense.load_state_dict(network.state_dict())
    assert network.routes and not dense.routes and network.owners == dense.owners
    ours, expected = network(rows.inputs), dense(rows.inputs)
    torch.testing.assert_close(ours, expected)
    gradients = (torch.autograd.grad(y.sum(), list(of.parameters())) for y, of in ((ours, network), (expected, dense)))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-5)  # sums over rows, in another order


@pytest.mark.parametrize("expert", ["mlp", "residual", "cross"])
def test_a_row_gets_the_ple_of_its_own_tasks(expert):
    network, rows = routing("ple", own_experts=2, expert=expert)
    settings, group = network.settings, int(rows.inputs.group[0])
    alone = Network(network.schema.ungrouped(), encoder=settings["encoder"], model=settings["model"]).eval()
    state = network.state_dict()
    for name, tasks in network.owners.items():
        state[name] = state[name].unflatten(0, (len(tasks) // len(GROUPS), len(GROUPS), -1))[:, group].flatten(0, 1)
    alone.load_state_dict(state)
    own = rows.inputs.group == group
    torch.testing.assert_close(network(rows.inputs)[:, own], alone(rows.inputs)[:, own])


def test_few_groups_and_parts_that_are_not_linear_stay_dense():
    assert not network_for(*random_rows(MIXED, groups=GROUPS[1:]), "ple", routing=True).routes
    for name in ("single_task", "snr"):
        network = network_for(*random_rows(MIXED[:1], groups=GROUPS), name, routing=True)
        assert not network.routes and not network.settings["model"]["routing"]


def test_threads_do_not_see_each_others_groups():
    network, rows = routing("ple")
    batches = [rows.inputs.take(slice(start, start + 5)) for start in range(0, 200, 5)]
    with ThreadPoolExecutor(4) as threads:
        torch.testing.assert_close(list(threads.map(network, batches)), list(map(network, batches)))


def test_a_new_target_leaves_the_old_ones_as_they_were():
    network, rows = routing("ple", MIXED[:2])
    grown = Growth(network, *random_rows(MIXED, 200, GROUPS)).network
    torch.testing.assert_close(grown(rows.inputs)[:4], network(rows.inputs))


def test_stepping_on_the_active_slices_equals_undoing_the_step_on_the_others():
    start, rows = routing("ple")
    ends = []
    for kind in (IdleGuard, ActiveSlices):
        network = copy.deepcopy(start)
        optimizer = torch.optim.AdamW(network.parameters(), 0.01, fused=True)
        owners = {network.get_parameter(name): tasks for name, tasks in network.owners.items()}
        guard = kind(optimizer, owners, len(network.schema.tasks))
        for batch in (rows.take(slice(at, at + 40)) for at in range(0, 200, 40)):
            optimizer.zero_grad()
            network(batch.inputs).square().mean().backward()
            guard.active |= batch.labelled(len(GROUPS)) > 0
            guard.save(optimizer)
            optimizer.step()
        ends.append((network.state_dict(), optimizer.state_dict()["state"]))
    torch.testing.assert_close(*ends)


@pytest.mark.slow
def test_a_routing_model_learns_its_tasks_and_is_a_model_like_any_other():
    frame, settings = shops(), {"task_column": "shop", "optimizer": {"lr": 0.02}}
    quick_fit(frame, ["y", "up"], 8, run_dir="run", **settings)
    model = polytask.load("run")
    assert model.module.routes and np.corrcoef(model.predict(frame).y, frame.y)[0, 1] > 0.9  # 0.71 without the shop
    assert_export_matches(model, frame[:70])
    assert model.embed(frame[:3]).shape == (3, 2 * model.module.architecture.width)

    still = {"optimizer": {"lr": 1e-12}}
    continued = quick_fit(shops(ROUTES_FROM + 2), epochs=1, init="run", **still)
    np.testing.assert_allclose(continued.predict(frame).y, model.predict(frame).y, atol=1e-4)
    transferred = quick_fit(frame.drop(columns="y"), ["up"], 5, strategy={"name": "transfer", "source": "run"})
    assert transferred.metrics["val"]["up"]["auc"] > 0.9


@pytest.mark.slow
def test_a_routing_run_resumes_exactly():
    frame, settings = shops(), {"task_column": "shop"}
    whole = quick_fit(frame, ["y", "up"], 2, **settings)
    quick_fit(frame, ["y", "up"], 1, run_dir="cut", **settings)
    resumed = polytask.fit(frame, resume="cut", trainer={"max_epochs": 2}, verbose=False)
    torch.testing.assert_close(resumed.module.state_dict(), whole.module.state_dict(), rtol=0, atol=0)
