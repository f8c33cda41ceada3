"""Puts a model's outputs on scales where contributions add up: log-odds for a class, the label's units for a number."""

import torch
from torch import Tensor

from polytask.metrics.scores import outcomes
from polytask.nn.funnels import joint_logit
from polytask.schema import Schema
from polytask.tasks.base import Task
from polytask.tasks.classification import Classification

CERTAINTY = 1e-15  # how near to 0 or 1 a probability can be told from it


def output_names(schema: Schema) -> list[str]:
    """Names the columns of `predict` that are explained, which are those that are scored."""
    return [outcome.name + suffix for outcome in outcomes(schema) for suffix in outcome.target.main_columns]


def on_additive_scales(schema: Schema, outputs: Tensor) -> Tensor:
    """Maps a module's outputs [O, B] to a column for each of `output_names`, [B, names]."""
    parts = outputs.split([target.width for target in schema.targets])
    scaled = [_scaled(target, part) for target, part in zip(schema.targets, parts, strict=True)]
    columns = []
    for outcome in outcomes(schema):
        *earlier, own = (scaled[step] for step in schema.chains[outcome.index])
        if not outcome.suffix:
            columns.append(own)
        elif outcome.target.is_event:
            columns.append(joint_logit(torch.cat([*earlier, own]))[None])
        else:
            columns.append(torch.cat(earlier).sigmoid().prod(0) * own)
    return torch.cat(columns).T


def _scaled(target: Task, outputs: Tensor) -> Tensor:
    columns = len(target.main_columns)
    if isinstance(target, Classification):  # its logits stay exact where a probability has rounded to 1
        return _log_odds(target.logits(outputs))[-columns:]
    predictions = target.activate(outputs)[:columns]
    are_probabilities = target.is_event or target.has_classes
    return predictions.logit(CERTAINTY) if are_probabilities else predictions


def _log_odds(logits: Tensor) -> Tensor:
    """Computes log(p / (1 - p)) of each class, from the logits [C, B] of a softmax."""
    if len(logits) == 2:
        return logits - logits.flip(0)
    log_chances = logits.log_softmax(0)
    likeliest = log_chances.max(0, keepdim=True).indices
    log_rest_of_likeliest = log_chances.scatter(0, likeliest, -torch.inf).logsumexp(0, keepdim=True)
    log_rest = (-log_chances.exp()).log1p().scatter(0, likeliest, log_rest_of_likeliest)
    return log_chances - log_rest
