"""The architectures without gates against plain loops written from their formulas, penalties included."""

import itertools
import math

import pytest
import torch
from reference import assert_matches, build, linear, mlp
from support import MIXED, binary_tasks, network_for, random_rows

from polytask.core.errors import PolytaskError
from polytask.nn.architectures.snr import Switches
from polytask.nn.architectures.soft_sharing import trace_norm

T = 3
TASKS = binary_tasks(T)
READS = {"both": lambda k, j: True, "forward": lambda k, j: j <= k, "backward": lambda k, j: j >= k}


def shaken(net):
    """Moves the weights off their start, whose symmetries would hide a transposed or swapped index."""
    for parameter in net.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    return net


def inputs(rows=7):
    return torch.randn(1, 5, rows, dtype=torch.float64)


def padded(h, width):
    return torch.cat([h, h.new_zeros(len(h), width - h.shape[1])], 1)


def assert_penalty(net, ours, plain):
    torch.testing.assert_close(ours, plain)
    leaves = list(net.parameters())
    torch.testing.assert_close(*(torch.autograd.grad(each, leaves, materialize_grads=True) for each in (ours, plain)))


@pytest.mark.parametrize("direction", READS)
@pytest.mark.parametrize("mix", ["matrix", "attention"])
def test_cross_stitch(mix, direction):
    def weights(stitch, h, k, read):
        if mix == "matrix":
            return stitch.weight[k, read]
        query = linear(stitch.query, k, h[k])
        scores = [(query * linear(stitch.key, j, h[j])).sum(1) / math.sqrt(8) + stitch.bias[k, j] for j in read]
        return torch.stack(scores).softmax(0).unsqueeze(2)

    def reference(net, x):
        u, reads = [x] * T, [[j for j in range(T) if READS[direction](k, j)] for k in range(T)]
        for layer, stitch in zip(net.layers, net.stitches, strict=True):
            h = [mlp(layer, k, u[k]) for k in range(T)]
            u = [
                sum(weight * h[j] for weight, j in zip(weights(stitch, h, k, read), read, strict=True))
                for k, read in enumerate(reads)
            ]
        return u

    assert_matches(shaken(build("cross_stitch", TASKS, hidden=(6, 4), mix=mix, direction=direction)), reference, T)


def test_stitches_start_near_the_identity():
    def start(name, key, **settings):
        return build(name, TASKS, **settings).get_parameter(key).detach().float()

    both = torch.full((T, T), 0.05).fill_diagonal_(0.9)
    forward = torch.tensor([[1, 0, 0], [0.1, 0.9, 0], [0.05, 0.05, 0.9]])
    torch.testing.assert_close(start("cross_stitch", "stitches.0.weight"), both)
    torch.testing.assert_close(start("cross_stitch", "stitches.0.weight", direction="forward"), forward)
    torch.testing.assert_close(start("cross_stitch", "stitches.0.bias", mix="attention").exp(), both)
    alpha = torch.eye(2 * T)
    alpha[::2, ::2] = both
    torch.testing.assert_close(start("sluice", "layers.0.alpha"), alpha)


@pytest.mark.parametrize("hidden", [(3,), (3, 4, 2)])
def test_sluice(hidden):
    def reference(net, x):
        u, outputs = [x] * T, [0] * T
        for layer in net.layers:
            h = [linear(layer.linear, 2 * k + s, u[k]).relu() for k in range(T) for s in range(2)]
            mixed = [sum(layer.alpha[i, j] * h[j] for j in range(2 * T)) for i in range(2 * T)]
            u = [torch.cat(mixed[2 * k : 2 * k + 2], 1) for k in range(T)]
            outputs = [outputs[k] + layer.beta[k] * padded(u[k], 2 * max(hidden)) for k in range(T)]
        return outputs

    assert_matches(shaken(build("sluice", TASKS, hidden=hidden)), reference, T)


def test_sluice_penalty():
    net = build("sluice", TASKS, hidden=(3, 4), orthogonality=0.3)
    net(inputs())
    weights = [layer.linear.weight for layer in net.layers]
    plain = sum((w[2 * k] @ w[2 * k + 1].T).square().sum() for w in weights for k in range(T))
    assert_penalty(net, net.penalty, 0.3 * plain)


@pytest.mark.parametrize("training", [True, False])
def test_snr(training, monkeypatch):
    def uniform(like):
        return torch.rand(like.shape, dtype=like.dtype, generator=torch.Generator().manual_seed(len(like)))

    def reference(net, x):
        v = [x] * 4
        for layer, switches in zip(net.layers, net.switches, strict=True):
            u, log_alpha, draw = (
                [mlp(layer, i, v[i]) for i in range(4)],
                switches.log_alpha,
                uniform(switches.log_alpha),
            )
            s = ((log_alpha + draw.log() - (1 - draw).log()) / (2 / 3) if training else log_alpha).sigmoid()
            v = [sum(z[i] * u[i] for i in range(4)) for z in (1.2 * s - 0.1).clamp(0, 1)]
        return v

    monkeypatch.setattr(torch, "rand_like", uniform)
    net = build("snr", TASKS, hidden=(6, 4)).train(training)
    for switches in net.switches:
        switches.log_alpha.data.normal_(0, 2)
    assert_matches(net, reference, T)


def test_snr_penalty():
    net = shaken(build("snr", TASKS, strength=0.3))
    net(inputs())
    plain = sum((each.log_alpha + 2 / 3 * math.log(11)).sigmoid().sum() for each in net.switches)
    assert_penalty(net, sum(each.penalty for each in net.switches), 0.3 * plain)


@pytest.mark.parametrize("log_alpha", [-3.0, 0.0, 1.0])
def test_the_l0_penalty_is_the_expected_number_of_open_switches(log_alpha):
    torch.manual_seed(0)
    switches = Switches(20_000, 1, strength=1.0)
    switches.log_alpha.data.fill_(log_alpha)
    drawn = switches(torch.ones(1, 1, 1))
    assert (drawn > 0).sum().item() == pytest.approx(switches.penalty.item(), rel=0.04)


def test_soft_sharing():
    net = shaken(build("soft_sharing", TASKS))
    assert_matches(net, lambda net, x: [mlp(net.trunks, k, x) for k in range(T)], T)


@pytest.mark.parametrize("penalty", ["l2", "trace_norm"])
def test_soft_sharing_penalty(penalty):
    def plain(weight):
        if penalty == "l2":
            return sum((a - b).square().sum() for a, b in itertools.combinations(weight, 2)) / T
        return torch.linalg.svdvals(weight.flatten(1)).sum()

    net = shaken(build("soft_sharing", TASKS, hidden=(6, 4), penalty=penalty, strength=0.3))
    net(inputs())
    assert_penalty(net, net.penalty, 0.3 * sum(plain(layer.weight) for layer in net.trunks.layers))


def test_soft_sharing_starts_every_task_from_the_same_weights():
    assert all((parameter == parameter[0]).all() for parameter in build("soft_sharing", TASKS).parameters())


@pytest.mark.parametrize("scale", [1e-10, 1.0, 1e3, 1e15])
@pytest.mark.parametrize("rank", [0, 1, 2])
def test_the_trace_norm_has_a_finite_gradient_at_any_rank(rank, scale):
    torch.manual_seed(0)
    rows = (scale * torch.randn(6, rank) @ torch.randn(rank, 20)).requires_grad_()
    value = trace_norm(rows)
    value.backward()
    assert value.item() == pytest.approx(torch.linalg.svdvals(rows.double()).sum().item(), rel=1e-5, abs=1e-3)
    assert rows.grad.isfinite().all()


def test_the_trace_norm_does_not_raise_on_diverged_weights():
    assert trace_norm(torch.full((4, 5), torch.nan)).shape == ()


def test_shared_private():
    def reference(net, x):
        return [torch.cat([mlp(net.shared, 0, x), mlp(net.private, k, x)], 1) for k in range(T)]

    assert_matches(build("shared_private", TASKS, hidden=(6, 4)), reference, T)


@pytest.mark.parametrize("repeats", [1, 5])
def test_shared_private_penalty_whatever_the_batch_size(repeats):
    def unit(v):
        return v / (v @ v + 1e-6).sqrt()

    net, x = build("shared_private", TASKS, hidden=(6, 4), orthogonality=0.3), inputs()
    net(x.repeat(1, 1, repeats))
    means = [
        sum(unit(mlp(net.shared, 0, row)).outer(unit(mlp(net.private, k, row))) for row in x[0].T) / 7 for k in range(T)
    ]
    assert_penalty(net, net.penalty, 0.3 * sum(mean.square().sum() for mean in means))


@pytest.mark.parametrize(
    ("depths", "expected", "width"),
    [(None, [1, 2, 3], 6), ({"t1": 2}, [3, 2, 3], 4), ({"t0": 2, "t1": 1, "t2": 1}, [2, 1, 1], 6)],
)
def test_hierarchical(depths, expected, width):
    def reference(net, x):
        outputs = [x]
        for layer in net.layers:
            outputs.append(mlp(layer, 0, outputs[-1]))
        return [padded(outputs[depth], width) for depth in expected]

    net = build("hierarchical", TASKS, hidden=(6, 3, 4), depths=depths)
    assert len(net.layers) == max(expected)  # a layer that no task reads would get no gradient
    assert_matches(net, reference, T)


def test_hierarchical_puts_later_funnel_steps_higher():
    tasks = [task.model_copy(update={"given": given}) for task, given in zip(TASKS, ["t2", None, "t1"], strict=True)]
    assert build("hierarchical", tasks, hidden=(4, 4, 4)).exits.tolist() == [2, 0, 1]


@pytest.mark.parametrize(
    ("depths", "message"),
    [({"bb": 1}, "Unknown task 'bb' in model.depths"), ({"a": 3}, "has 2 layers"), ({"a": 0}, "model.depths.a=0")],
)
def test_hierarchical_refuses_bad_depths(depths, message):
    with pytest.raises(PolytaskError, match=message):
        network_for(*random_rows(MIXED), "hierarchical", depths=depths)
