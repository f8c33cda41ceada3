"""Works with labels that are only bounds, such as <0.5, as Tobin (1958) does: with normal noise around the prediction.

A label's `side` is -1 if its number is below the one given, 1 if it is above, and 0 if it is exact.
"""

import math

import torch
from torch import Tensor
from torch.special import log_ndtr, ndtr, ndtri

SIDES = {"<": -1, ">": 1}
# The metric by which models are chosen. Errors that are 0 beyond a bound would reward a model for leaning away from it.
TOBIT_R2 = "tobit_r2"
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


def noise_of(
    predicted: Tensor, labels: Tensor, sides: Tensor, scale: float = 1.0, weights: Tensor | None = None
) -> Tensor:
    """Finds the noise's likeliest deviation by expectation maximisation. `scale` is that of the labels."""
    noise, shares = labels.new_tensor(scale), _shares(labels, weights)
    for _ in range(NOISE_STEPS):
        noise = _next_noise(predicted, labels, sides, noise, shares).clamp_min(LEAST_NOISE * scale)
    return noise


def constant_for(labels: Tensor, sides: Tensor, weights: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    """Finds the likeliest constant prediction and its noise, likewise."""
    noise, shares = labels.new_tensor(scale), _shares(labels, weights)
    constant = shares @ labels
    for _ in range(NOISE_STEPS):
        constant = shares @ expected(constant, labels, sides, noise)
        noise = _next_noise(constant, labels, sides, noise, shares).clamp_min(LEAST_NOISE * scale)
    return constant, noise


def _shares(labels: Tensor, weights: Tensor | None) -> Tensor:
    weights = torch.ones_like(labels) if weights is None else weights
    return weights / weights.sum()


def _next_noise(predicted: Tensor, labels: Tensor, sides: Tensor, noise: Tensor, shares: Tensor) -> Tensor:
    errors = expected(predicted, labels, sides, noise) - predicted
    return (shares @ ((labels - predicted) * errors + (sides != 0) * noise.square())).clamp_min(0).sqrt()
