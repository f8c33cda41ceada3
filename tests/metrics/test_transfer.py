import numpy as np
import torch
from own_loaders import drawn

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
    found = measured(*labels)
    assert found.task_sets() == [[0, 1], [2], [3], [4], [5]]
    assert found.shares[0, 1] > 0.5 and (found.shares - np.eye(6))[2:].max() < 0.1


def test_labels_that_share_only_their_noise_do_not_help_each_other():
    noise = drawn(1, len(X))
    assert measured(noise, noise).shares[0, 1] == 0


def test_tasks_with_too_few_rows_are_in_no_set():
    assert measured(X[:, 0], X[:, 0], rows=slice(9)).task_sets() == []


def test_a_small_noisy_task_joins_the_task_that_helps_it():
    held_out, small = torch.arange(len(X)) % 3 == 0, X[:150, 1:2] + 1.5 * drawn(1, 150, 1)
    found = transfer(
        [TaskRows(X, X[:, :1], held_out), TaskRows(X, X[:, 1:2], held_out), TaskRows(X[:150], small, held_out[:150])]
    )
    assert found.is_clear.tolist() == [True, True, False] and found.task_sets() == [[1, 2], [0]]
