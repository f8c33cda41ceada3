import numpy as np
import torch
from own_loaders import drawn

from polytask.metrics.relations import related_task_sets
from polytask.metrics.transfer import TaskRows, transfer

X = drawn(0, 1500, 10)


def measured(*labels, rows=slice(None)):
    held_out = torch.arange(len(X)) % 3 == 0
    shaped = (own.long() if own.dtype == torch.bool else own[:, None] for own in labels)
    return transfer([TaskRows(X[rows], own[rows], held_out[rows]) for own in shaped])


def test_a_task_and_its_square_are_grouped_and_unrelated_ones_are_not():
    y, noise = X[:, 0] + X[:, 1], 0.3 * drawn(1, 5, len(X))
    labels = [y + noise[0], y**2 + noise[1], X[:, 2] + noise[2], X[:, 3] * X[:, 4] > 0, noise[3], noise[4]]
    assert abs(np.corrcoef(labels[0], labels[1])[0, 1]) < 0.1
    matrix = measured(*labels)
    assert related_task_sets((matrix + matrix.T) / 2) == [[0, 1], [2], [3], [4], [5]]
    assert matrix[0, 1] > 0.5 and (matrix - np.eye(6))[2:].max() < 0.1


def test_labels_that_share_only_their_noise_do_not_help_each_other():
    noise = drawn(1, len(X))
    assert measured(noise, noise)[0, 1] == 0


def test_tasks_with_too_few_rows_help_none():
    np.testing.assert_array_equal(measured(X[:, 0], X[:, 0], rows=slice(9)), np.eye(2))
