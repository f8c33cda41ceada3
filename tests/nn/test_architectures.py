"""Each architecture against a plain loop written from its formula, in outputs and gradients."""

import pytest
import torch
from reference import assert_matches, build, mix, mlp
from support import binary_tasks, network_for, random_rows

T = 3
TASKS = binary_tasks(T)


def test_single_task():
    assert_matches(build("single_task", TASKS), lambda net, xs: [mlp(net.trunks, k, xs[k]) for k in range(T)], T)


def test_shared_bottom():
    assert_matches(build("shared_bottom", TASKS), lambda net, x: [mlp(net.trunk, 0, x)] * T, T)


@pytest.mark.parametrize("levels", [1, 3])
def test_mmoe(levels):
    def reference(net, x):
        inputs = [x] * 4
        for level in range(levels):
            experts = [mlp(net.experts[level], i, inputs[i]) for i in range(4)]
            inputs = [mix(net.gates[level], g, x, experts) for g in range(T if level == levels - 1 else 4)]
        return inputs

    assert_matches(build("mmoe", TASKS, experts=4, levels=levels, hidden=(6, 4)), reference, T)


def extraction(levels, x, shared):
    inputs, shared_input = [x] * T, x
    for level in levels:
        own = [[mlp(level.own, 2 * k + i, inputs[k]) for i in range(2)] for k in range(T)]
        common = [mlp(level.shared, i, shared_input) for i in range(shared)]
        inputs = [mix(level.gates, k, inputs[k], own[k] + common) for k in range(T)]
        if level is not levels[-1]:
            shared_input = mix(level.shared_gate, 0, shared_input, [e for each in own for e in each] + common)
    return inputs


@pytest.mark.parametrize("shared", [1, 4])
def test_cgc(shared):
    net = build("cgc", TASKS, own_experts=2, shared_experts=shared, hidden=(6, 4))
    assert_matches(net, lambda net, x: extraction([net.level], x, shared), T)


@pytest.mark.parametrize("shared", [1, 4])
def test_ple(shared):
    net = build("ple", TASKS, levels=3, own_experts=2, shared_experts=shared, hidden=(6, 4))
    assert_matches(net, lambda net, x: extraction(list(net.levels), x, shared), T)


@pytest.mark.parametrize("name", ["cgc", "ple"])
@pytest.mark.parametrize("shared", [1, 4])
def test_every_expert_gets_a_gradient(name, shared):
    schema, rows = random_rows(TASKS)
    network = network_for(schema, rows, name, own_experts=2, shared_experts=shared)
    network(rows.inputs).square().sum().backward()
    for key, parameter in network.architecture.named_parameters():
        assert parameter.grad.flatten(1).any(1).all(), key


@pytest.mark.parametrize("name", ["cgc", "single_task"])
def test_one_task_never_reaches_what_another_owns(name):
    schema, rows = random_rows(TASKS)
    network = network_for(schema, rows, name)
    network(rows.inputs)[1].square().sum().backward()
    for key, parameter in network.named_parameters():
        if key in network.owners and not key.endswith("missing"):
            assert parameter.grad.reshape(T, -1).any(1).tolist() == [False, True, False], key


def test_single_task_shares_nothing():
    network = network_for(*random_rows(TASKS), "single_task")
    assert network.owners.keys() == dict(network.named_parameters()).keys()


def test_gate_dropout_keeps_a_convex_mix_and_is_off_in_evaluation():
    mixture = build("mmoe", TASKS, gate_dropout=0.5).gates[0]
    x, one_hot = torch.randn(1, 5, 400).double(), torch.eye(4).double().view(1, 4, 4, 1)
    weights = mixture(x, one_hot)
    torch.testing.assert_close(weights.sum(1), torch.ones(T, 400).double())
    assert (weights == 0).double().mean() == pytest.approx(0.5 - 0.5**4, abs=0.03)
    torch.testing.assert_close(mixture.eval()(x, one_hot), mixture.gate(x))
