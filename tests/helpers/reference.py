"""Pieces of the plain references: one layer at a time, on rows [B, D], as the papers write them."""

import torch

from polytask.nn import MODELS


def linear(layer, index, x):
    return x @ layer.weight[index].T + layer.bias[index]


def mlp(stack, index, x):
    for layer in stack.layers:
        x = linear(layer, index, x).relu()
    return x


def mix(mixture, index, x, experts):
    """sum_i softmax(W x + b)_i f_i"""
    weights = linear(mixture.gate.logits, index, x).softmax(1)
    assert weights.shape[1] == len(experts)
    return sum(weights[:, [i]] * expert for i, expert in enumerate(experts))


def build(name, tasks, width=5, **settings):
    torch.manual_seed(0)
    return MODELS.build({"name": name, **settings}, width, tasks).double()


def assert_matches(architecture, reference, tasks, width=5):
    """`reference(architecture, x)` gives a [B, H] per task. x is [B, D], or a list of those with own encoders."""
    x = torch.randn(tasks if architecture.own_encoders else 1, width, 7, dtype=torch.float64, requires_grad=True)
    ours = architecture(x).expand(tasks, -1, -1)
    plain = reference(architecture, [each.T for each in x] if architecture.own_encoders else x[0].T)
    plain = torch.stack(plain).transpose(1, 2)
    torch.testing.assert_close(ours, plain)
    direction, leaves = torch.randn_like(plain), [x, *architecture.parameters()]
    gradients = [torch.autograd.grad(each, leaves, direction, materialize_grads=True) for each in (ours, plain)]
    torch.testing.assert_close(*gradients)
