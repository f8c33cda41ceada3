"""Our dropout has the distribution of PyTorch's."""

import pytest
import torch

from polytask.nn.layers import dropped


@pytest.mark.parametrize("rate", [0.01, 0.1, 0.5, 0.9])
def test_each_number_is_dropped_on_its_own_at_the_rate(rate):
    torch.manual_seed(0)
    x = torch.ones(3, 333_333, requires_grad=True)
    y = dropped(x, rate, training=True)
    assert y.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    fours = (y == 0).flatten()[:-3].view(-1, 4).double()  # that share a random word
    error = len(fours) ** -0.5
    assert fours.mean(0).tolist() == pytest.approx([rate] * 4, abs=4 * error * (rate * (1 - rate)) ** 0.5)
    torch.testing.assert_close(fours.T.corrcoef(), torch.eye(4).double(), atol=4 * error, rtol=0)
    assert torch.equal(*torch.autograd.grad(y.sum(), x), y)


def test_the_seed_decides_and_evaluation_drops_nothing():
    x = torch.ones(5, 41, dtype=torch.bfloat16)
    first, again, other = ((torch.manual_seed(seed), dropped(x, 0.5, True))[1] for seed in (1, 1, 2))
    assert torch.equal(first, again) and not torch.equal(first, other) and first.dtype == x.dtype
    assert torch.equal(dropped(x, 0.5, False), x)
