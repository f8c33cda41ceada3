"""The score of a regressor whose labels have gaps."""

import numpy as np


def mean_r2(labels: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> float:
    """The mean over the columns [n, T] of R2 on each one's labelled rows. NaN if no column has two labels.

    Without gaps this is scikit-learn's `r2_score`, which gives a constant label 1 if it is predicted exactly, else 0.
    """
    scores = []
    for column, guesses in zip(labels.T, predicted.T, strict=True):
        rows = ~np.isnan(column) & (weights > 0)
        if rows.sum() < 2:
            continue
        known, weight = column[rows], weights[rows]
        error = weight @ (known - guesses[rows]) ** 2
        spread = weight @ (known - np.average(known, weights=weight)) ** 2
        scores.append(1 - error / spread if np.ptp(known) else float(error == 0))
    return float(np.mean(scores)) if scores else np.nan
