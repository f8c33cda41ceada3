"""Held-out rows with made-up predictions, for what is fitted after training."""

import numpy as np
import torch

from polytask.rows.dataset import Predicted, Split


def predicted_rows(schema, labels, predictions, numeric=None, group=None, weights=None):
    """`labels` and `weights` are [N, S], and `predictions` [N, O]."""
    inputs = schema.blank_inputs(len(labels))
    if numeric is not None:
        inputs = inputs.replace(numeric=torch.tensor(numeric, dtype=torch.float32))
    if group is not None:
        inputs = inputs.replace(group=torch.tensor(group))
    return Predicted(Split.of(schema, inputs, labels.astype(float), np.arange(len(labels)), weights), predictions)
