"""Measures distances between two sets of features [B, H], to draw a source and a target together."""

import torch
from torch import Tensor, nn

from polytask.core.batch import Inputs
from polytask.core.registry import Registry
from polytask.nn.network import Network

BANDWIDTHS = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)  # narrow ones match clusters, where wide ones match little but the mean
MOMENTS = 5


class Distance(nn.Module):
    usual_gamma: float  # chosen on turned MNIST training images that are neither source, target nor test rows

    def __init__(self, width: int) -> None:
        super().__init__()


DISTANCES: Registry[Distance] = Registry("distance", __name__)


def _unit(x: Tensor) -> Tensor:
    """Scales to mean 0 and a mean square of 1, so that a network gains nothing by shrinking its features."""
    x = x - x.mean(0)
    return x * (x.square().mean() + 1e-8).rsqrt()


def _standardised(source: Tensor, target: Tensor) -> tuple[Tensor, ...]:
    return _unit(torch.cat([source, target])).split([len(source), len(target)])


def compared(network: Network, inputs: Inputs) -> Tensor:
    """Returns each row's features and, with as much variance in all, its predicted class probabilities: [B, width].

    Matching both draws a target row to source rows of its own likely class (Long et al. 2017).
    """
    represented = network.represent(inputs)
    targets = network.schema.targets
    outputs = network.conclude(represented, inputs.group).float().split([target.width for target in targets])
    chances = [target.activate(raw) for target, raw in zip(targets, outputs, strict=True) if target.classes]
    blocks = [network.features(inputs, represented).float(), *([torch.cat(chances)] if chances else [])]
    return torch.cat([_unit(block.T) / len(block) ** 0.5 for block in blocks], 1)


@DISTANCES.register("mmd")
class MMD(Distance):
    """Computes the unbiased squared maximum mean discrepancy (Gretton et al. 2012).

    The kernel is the sum of exp(-d^2 / (b m)), for m the mean squared distance between rows and b in BANDWIDTHS.
    """

    usual_gamma = 3.0

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        both = torch.cat(_standardised(source, target))
        n = len(source)
        m = len(target)
        norms = both.square().sum(1)
        squares = (norms + norms[:, None] - 2 * both @ both.T) / (2 * both.shape[1])
        kernel = torch.stack([(squares / -bandwidth).exp() for bandwidth in BANDWIDTHS]).sum(0)
        within = (
            (k.sum() - k.diagonal().sum()) / (size * (size - 1))
            for k, size in ((kernel[:n, :n], n), (kernel[n:, n:], m))
        )
        return sum(within, -2 * kernel[:n, n:].mean())


@DISTANCES.register("cmd")
class CMD(Distance):
    """Computes the central moment discrepancy (Zellinger et al. 2017).

    It sums the lengths of the differences of the means and of the central moments up to the fifth.
    It needs bounded features, so they pass through tanh first.
    """

    usual_gamma = 1.0

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        a, b = (domain.tanh() / 2 for domain in _standardised(source, target))  # an interval of length 1
        gaps = [a.mean(0) - b.mean(0)]
        gaps += [((a - a.mean(0)) ** k).mean(0) - ((b - b.mean(0)) ** k).mean(0) for k in range(2, MOMENTS + 1)]
        return torch.stack(gaps).norm(dim=1).sum()


@DISTANCES.register("adversarial")
class Adversary(Distance):
    """A critic learns to tell the two apart, and its gradient reaches the features reversed (Ganin et al. 2016)."""

    usual_gamma = 0.15

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.critic = nn.Sequential(nn.Linear(width, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 1))

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        a, b = (self.critic(2 * domain.detach() - domain) for domain in _standardised(source, target))
        return nn.functional.softplus(-a).mean() + nn.functional.softplus(b).mean()


class DomainGap(nn.Module):
    """Computes gamma times the distance between `rows` random rows of each domain. All ranks draw the same."""

    def __init__(self, distance: nn.Module, gamma: float, source: Inputs, target: Inputs, rows: int) -> None:
        super().__init__()
        self.distance, self.gamma, self.rows, self.sizes = distance, gamma, rows, (source.rows, target.rows)
        both = Inputs.concatenate([source, target]).as_dict()
        self.names = list(both)
        for name, part in both.items():
            self.register_buffer(name, part, persistent=False)

    def forward(self, network: Network) -> Tensor:
        both = Inputs(**{name: self.get_buffer(name) for name in self.names})
        ranges = ((0, self.sizes[0]), (self.sizes[0], both.rows))
        picks = torch.cat([torch.randint(*bounds, (self.rows,), device=both.group.device) for bounds in ranges])
        features = compared(network, both.take(picks))
        with torch.autocast(features.device.type, enabled=False):
            return self.gamma * self.distance(*features.split(self.rows))
