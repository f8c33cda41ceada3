"""Fits a linear model that finds outlying tasks, and learns less from them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from polytask.core.settings import Count, Positive
from polytask.linear.arrays import as_weights
from polytask.linear.base import IterativeModel, Penalties, Solution
from polytask.linear.grams import NULL, Grams

OUTLIER = 0.5  # of the median tau


@dataclass(kw_only=True, eq=False)
class TProcess(IterativeModel):
    """Fits the t-process (Yu, Tresp and Yu 2007) in linear form, by variational EM:

        y_t ~ N(X_t w_t + b_t, noise I),   w_t ~ N(mu, Sigma / tau_t),   tau_t ~ Gamma(nu / 2, nu / 2)

    Departure: Sigma is drawn toward a multiple of I as if by `prior` more tasks (None: one per column), since there
    are often fewer tasks than columns. Also learns `shared_coef_` (mu), `own_coef_`, `feature_covariance_` (Sigma),
    `noise_`, `tau_` and `outlier_score_` (1 / tau). `outliers_` marks a tau under half the median.

    Args:
        nu: The degrees of freedom. The fewer, the more readily a task is taken for an outlier.
        prior: How many tasks the prior on Sigma is worth.

    Example:
        ```python
        scores = TProcess(nu=4).fit(X, y, task).outlier_score_
        ```
    """

    name = "t_process"
    nu: Positive = 5.0
    prior: Positive | None = None
    max_iter: Count = 2000
    tol: Positive = 1e-4  # of the change in the fitted values, against the labels' spread

    def fit(self, X: Any, y: Any, task: Any = None, sample_weight: Any = None) -> Self:
        """Counts a weight as that many rows. Weights whose mean is under 1, such as shares, are scaled up to it."""
        if sample_weight is not None:
            weights = as_weights(sample_weight, np.size(sample_weight))
            sample_weight = weights / min(weights[weights > 0].mean(), 1)
        return super().fit(X, y, task, sample_weight)

    def solve(self, grams: Grams, penalties: Penalties, start: Solution | None, rough: bool) -> Solution:
        (tasks, width), spread = grams.xy.shape, grams.yy.sum() or 1.0
        prior = self.prior or width
        freedom = max((grams.rows - grams.intercept).clip(0).sum(), 1)
        noise = spread / freedom
        tau = np.ones(tasks)
        coef = np.zeros((tasks, width))
        covariance = np.eye(width) * noise / grams.variance / width
        iteration = 0
        converged = False
        while iteration < self.max_iter and not converged:
            precision = np.linalg.inv(covariance)
            pulls = tau[:, None, None] * precision
            posterior = np.linalg.inv(grams.xx / noise + pulls)
            gains = pulls @ posterior / noise  # mu and the w_t are solved together: in turns they would crawl
            system = (gains @ grams.xx).sum(0)
            mean = np.linalg.lstsq(system, (gains @ grams.xy[:, :, None]).sum(0)[:, 0], rcond=100 * NULL)[0]
            own = (posterior @ (grams.xy - grams.xx @ mean)[:, :, None])[:, :, 0] / noise
            change, coef = mean + own - coef, mean + own
            moments = own[:, :, None] * own[:, None, :] + posterior
            tau = (self.nu + width) / (self.nu + np.tensordot(moments, precision, 2))
            scatter = np.tensordot(tau, moments, 1)
            covariance = (scatter + prior * scatter.trace() / tasks / width * np.eye(width)) / (tasks + prior)
            noise = max(
                (grams.squared_errors(coef).sum() + np.vdot(grams.xx, posterior)) / freedom, 1e-8 * spread / freedom
            )
            iteration += 1
            converged = np.vdot(change, grams.times(change)) <= self.tolerance(rough) ** 2 * spread
        learned = {"shared_coef": mean, "own_coef": own, "feature_covariance": covariance, "noise": noise, "tau": tau}
        learned |= {"outlier_score": 1 / tau, "outliers": tau < OUTLIER * np.median(tau)}
        return Solution(coef, learned, iteration, bool(converged))
