"""Works with labels that are only bounds, such as <0.5, as Tobin (1958) does: with normal noise around the prediction.

A label's `side` is -1 if its number is below the one given, 1 if it is above, and 0 if it is exact.
"""

import math

import torch
from torch import Tensor
from torch.special import log_ndtr, ndtr, ndtri

SIDES = {"<": -1, ">": 1}
LEAST_NOISE = 0.01  # in deviations of the label
FARTHEST = 8.0  # in deviations of the noise
NOISE_STEPS = 30


def surprise(predicted: Tensor, labels: Tensor, sides: Tensor, noise: Tensor) -> Tensor:
    """Returns each label's negative log-likelihood, less the constant log of the noise where it is exact."""
    errors = (predicted - labels) / noise
    return torch.where(sides == 0, errors.square() / 2, -log_ndtr(sides * errors))


def expected(predicted: Tensor, labels: Tensor, sides: Tensor, noise: Tensor) -> Tensor:
    """Returns the labels with the mean of what lies beyond each bound in its place."""
    margins = (sides * (predicted - labels) / noise).double()
    hazards = (-margins.square() / 2 - math.log(2 * math.pi) / 2 - log_ndtr(margins)).exp()
    return torch.where(sides == 0, labels, predicted + (sides * noise * hazards).to(labels.dtype))


def drawn(predicted: Tensor, labels: Tensor, sides: Tensor, noise: Tensor, random: torch.Generator) -> Tensor:
    """Returns the labels with a draw of what lies beyond each bound in its place."""
    margins = (sides * (predicted - labels) / noise).double()
    shares = torch.rand(len(labels), generator=random, dtype=torch.float64) * ndtr(margins.clamp_min(-FARTHEST))
    beyond = (margins.clamp_min(-FARTHEST) - ndtri(shares.clamp_min(1e-300))) * noise
    return torch.where(sides == 0, labels, labels + (sides * beyond).to(labels.dtype))


def noise_of(predicted: Tensor, labels: Tensor, sides: Tensor, scale: float = 1.0) -> Tensor:
    """Finds the noise's likeliest deviation by expectation maximisation. `scale` is that of the labels."""
    noise = labels.new_tensor(scale)
    for _ in range(NOISE_STEPS):
        errors = expected(predicted, labels, sides, noise) - predicted
        squares = (labels - predicted) * errors + (sides != 0) * noise.square()
        noise = squares.mean().clamp_min((LEAST_NOISE * scale) ** 2).sqrt()
    return noise
