"""OMoE, CLS and the kinds of expert and gate against plain loops written from their formulas."""

import pytest
import torch
from reference import assert_matches, build, linear, mix, mlp
from support import binary_tasks, network_for, random_rows

from polytask.nn import GATES

T = 3
TASKS = binary_tasks(T)


def test_omoe():
    def reference(net, x):
        return [mix(net.gate, 0, x, [mlp(net.experts, i, x) for i in range(4)])] * T

    assert_matches(build("omoe", TASKS, hidden=(6, 4)), reference, T)


@pytest.mark.parametrize("hidden", [(4,), (6, 4), (6, 3, 4)])
@pytest.mark.parametrize(("blocks", "own", "shared"), [(1, 1, 1), (3, 2, 4)])
@pytest.mark.parametrize("name", ["cls", "cls0"])
def test_cls(name, blocks, own, shared, hidden):
    def expert(block, level, index, u, s):
        stack = block.levels[level - 1]
        h = mlp(stack.first, index, u)
        for j in range(2, len(hidden) + 1):
            h = mlp(stack.later[j - 2], index, torch.cat([h, *s[j - 1 if level == 1 else j]], 1))
        return h

    def reference(net, x):
        u, shared_input = [x] * T, x
        for block in net.blocks:
            s = [[shared_input] * shared]  # s[j][i] is S_j of sub-network i
            for layer in block.shared:
                s.append([mlp(layer, i, s[-1][i]) for i in range(shared)])
            for level in (1, 2):
                experts = [[expert(block, level, own * k + i, u[k], s) for i in range(own)] for k in range(T)]
                seen = u if name == "cls" else [x] * T
                u = [mix(block.gates[level - 1], k, seen[k], experts[k] + s[-1]) for k in range(T)]
            if block is not net.blocks[-1]:
                every = [each for task in experts for each in task] + s[-1]
                shared_input = mix(block.shared_gate, 0, shared_input if name == "cls" else x, every)
        return u

    net = build(name, TASKS, blocks=blocks, own_experts=own, shared_experts=shared, hidden=hidden)
    assert_matches(net, reference, T)


@pytest.mark.parametrize(("layers", "first", "second"), [(1, [], []), (2, [1], [2]), (4, [1, 2, 3], [2, 3, 4])])
@pytest.mark.parametrize("name", ["cls", "cls0"])
def test_which_shared_layer_reaches_which_level_of_cls(name, layers, first, second):
    """Cutting the graph at every S_j and at each level's input leaves only the direct paths."""
    net = build(name, TASKS, hidden=(16,) * layers)
    shared, levels = [], []

    def cut(module, inputs, output):
        shared.append(output.detach().requires_grad_())
        return shared[-1]

    for layer in net.blocks[0].shared:
        layer.register_forward_pre_hook(lambda _, inputs: inputs[0].detach())
        layer.register_forward_hook(cut)
    for level in net.blocks[0].levels:
        level.register_forward_pre_hook(lambda _, inputs: (inputs[0].detach(), inputs[1]))
        level.register_forward_hook(lambda _, inputs, output: levels.append(output))
    net(torch.randn(1, 5, 7).double())
    assert len(shared) == layers
    for output, expected in zip(levels, (first, second), strict=True):
        gradients = torch.autograd.grad(output.sum(), shared, retain_graph=True, materialize_grads=True)
        assert [j for j, gradient in enumerate(gradients, 1) if gradient.any()] == expected


@pytest.mark.parametrize("shared", [1, 4])
@pytest.mark.parametrize("name", ["cls", "cls0"])
def test_every_sub_network_of_cls_gets_a_gradient(name, shared):
    schema, rows = random_rows(TASKS)
    network = network_for(schema, rows, name, blocks=2, own_experts=2, shared_experts=shared)
    network(rows.inputs).square().sum().backward()
    for key, parameter in network.architecture.named_parameters():
        assert parameter.grad.flatten(1).any(1).all(), key


def residual(experts, index, h):
    for block in experts.blocks:
        change = linear(block.outer, index, mlp(block.inner, index, h))
        h = (change + (h if h.shape == change.shape else linear(block.skip, index, h))).relu()
    return h


def cross(experts, index, x):
    x0 = linear(experts.project, index, x)
    c = x0 / (1 + x0.square().mean(1, keepdim=True)).sqrt()
    x1 = c * linear(experts.crosses[0], index, x0) + x0
    x2 = c * linear(experts.crosses[1], index, x1) + x1
    return mlp(experts.deep, index, x2)


@pytest.mark.parametrize("hidden", [(5,), (6, 6, 4)])
@pytest.mark.parametrize("plain", [residual, cross])
def test_experts(plain, hidden):
    """In PLE the experts read one input for all, then one per task."""

    def reference(net, x):
        u, shared_input = [x] * T, x
        for level in net.levels:
            own = [[plain(level.own, 2 * k + i, u[k]) for i in range(2)] for k in range(T)]
            shared = [plain(level.shared, i, shared_input) for i in range(2)]
            u = [mix(level.gates, k, u[k], own[k] + shared) for k in range(T)]
            if level.shared_gate:
                shared_input = mix(level.shared_gate, 0, shared_input, [e for task in own for e in task] + shared)
        return u

    assert_matches(build("ple", TASKS, own_experts=2, hidden=hidden, expert=plain.__name__), reference, T)


def test_a_stack_of_cross_experts_grows_no_faster_than_its_input():
    net, x = build("cls", TASKS, blocks=2, expert="cross"), 1e12 * torch.randn(1, 5, 7).double()
    assert net(x).abs().max() < x.abs().max()


def mlp_weights(gate, index, row):
    return linear(gate.logits, index, linear(gate.hidden, index, row).relu()).softmax(0)


def top_two_weights(gate, index, row):
    p = linear(gate.logits, index, row).softmax(0)
    kept = p * (p >= sorted(p.tolist())[-2:][0])
    return kept / kept.sum()


@pytest.mark.parametrize("experts", [1, 2, 3, 6])
@pytest.mark.parametrize(("gate", "plain"), [("mlp", mlp_weights), ("topk", top_two_weights)])
def test_gates(gate, plain, experts):
    def reference(net, x):
        weights = [torch.stack([plain(net.gates[0].gate, k, row) for row in x]) for k in range(T)]
        return [sum(each[:, [i]] * mlp(net.experts[0], i, x) for i in range(experts)) for each in weights]

    assert_matches(build("mmoe", TASKS, experts=experts, gate=gate), reference, T)


@pytest.mark.parametrize("repeats", [1, 5])
def test_topk_penalty_whatever_the_batch_size(repeats):
    torch.manual_seed(0)
    gate, x = GATES["topk"](T, 5, 4).double(), torch.randn(1, 5, 7).double()
    gate(x.repeat(1, 1, repeats))
    plain = 0
    for k in range(T):
        picks = sum((top_two_weights(gate, k, row) > 0).double() for row in x[0].T)
        plain = plain + 0.01 * 4 * (picks / picks.sum()) @ linear(gate.logits, k, x[0].T).softmax(1).mean(0)
    torch.testing.assert_close(*((y, torch.autograd.grad(y, list(gate.parameters()))) for y in (gate.penalty, plain)))


@pytest.mark.parametrize("experts", [2, 3])
def test_the_tasks_train_a_topk_gate_over_few_experts(experts):
    net = build("mmoe", TASKS, experts=experts, gate="topk")
    net(torch.randn(1, 5, 50).double()).square().sum().backward()
    assert (net.gates[0].gate.logits.weight.grad.norm(dim=2) > 1e-6).all()


def test_topk_keeps_k_experts_on_a_tie_and_a_subclass_can_change_k():
    class TopThree(GATES["topk"]):
        K = 3

    gate = TopThree(T, 5, 6)
    gate.logits.bias.data.zero_()
    assert ((gate(torch.zeros(1, 5, 7)) > 0).sum(1) == 3).all()
