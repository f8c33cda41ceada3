"""A multi-task Gaussian process."""

import importlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from polytask.core.errors import PolytaskError
from polytask.core.seeds import generator
from polytask.core.settings import Count
from polytask.learners.base import Learner
from polytask.learners.registry import LEARNERS
from polytask.learners.solved.base import USE_OTHER_MODELS, DesignOptions, Problem, Solved
from polytask.learners.solved.calibration import calibrated
from polytask.learners.solved.matrix import labels_of, matrix_of
from polytask.linear.grams import Cells
from polytask.predictor.modules.solved import GaussianProcess

MOST_TASKS = 2000
BLOCK = 4096
NOISE_SPREAD = 0.7  # the prior deviation of a task's log noise about the common one


@LEARNERS.register("mtgp")
@dataclass(kw_only=True)
class MTGP(Learner):
    """A multi-task Gaussian process (Bonilla, Chai and Williams 2008), through GPyTorch:

        cov(y_s(x), y_t(x')) = K_st exp(-|(x - x') / lengths|^2 / 2) + noise_t [same label],   K = F F' + diag(v)

    about each task's mean, with F of `rank` columns. `steps` of Adam maximise the marginal likelihood. Two departures
    bound the cost, and vanish on small data: each step takes a fresh random `batch` of labels, and with more than
    `points` labels the posterior is projected onto that many (the deterministic training conditional).
    """

    needs = "least_squares"
    refusal = USE_OTHER_MODELS
    baseline = "ridge"
    options = DesignOptions

    rank: Count = 3
    steps: Count = 200
    batch: Count = 400
    points: Count = 2000

    def solve(self, problem: Problem) -> Solved:
        matrix, schema = matrix_of(problem), problem.schema
        labels = labels_of(problem, matrix.x)
        cells, groups = labels.cells, schema.group_count
        if cells.tasks > MOST_TASKS:
            raise PolytaskError(f"model=mtgp takes {MOST_TASKS:,} tasks, not {cells.tasks:,}. Use model=shared_ridge.")
        output = cells.task // groups
        overall = _mean_per_output(problem, cells, cells.y)
        sums, counts = (
            np.bincount(cells.task, values, cells.tasks) for values in (cells.y * cells.weight, cells.weight)
        )
        means = (sums + overall.repeat(groups)) / (counts + 1)  # a task of one row is not taken at its word
        spread = np.sqrt(_mean_per_output(problem, cells, (cells.y - means[cells.task]) ** 2)).clip(1e-9)
        centred = replace(cells, y=(cells.y - means[cells.task]) / spread[output])

        targets = tuple(target.model_copy(update={"has_std": not target.has_classes}) for target in schema.targets)
        module = GaussianProcess(
            schema.replace(targets=targets),
            design=matrix.design.settings,
            points=min(self.points, len(cells.y)),
        )
        module.design = matrix.design
        history = _maximise_likelihood(self, centred, module, problem)
        held_out = _condition(centred, module, problem.seed).numpy() * spread[output] + means[cells.task]
        gain, offset = calibrated(problem, labels, held_out)
        module.gain[:] = torch.tensor((gain * spread).repeat(groups))
        module.offset[:] = torch.tensor(gain.repeat(groups) * means + offset[:, :groups].ravel())
        names = list(schema.groups) or labels.outputs
        if schema.groups and len(labels.outputs) > 1:
            names = [f"{group}.{output}" for output in labels.outputs for group in schema.groups]
        learned = {name: getattr(module, name).numpy() for name in ("task_covariance", "lengths", "noise")}
        learned |= {"tasks": np.array(names), "features": np.array(matrix.names)}
        return Solved(module, module.schema, history, summary={"iterations": self.steps}, learned={"": learned})


def _mean_per_output(problem: Problem, cells: Cells, values: np.ndarray) -> np.ndarray:
    """Averages over all groups. The table's weights count; a strategy's resampling alone does not move the prior."""
    has_weights = any(spec.weight or spec.class_weight for spec in problem.transform.labels)
    output = cells.task // problem.schema.group_count
    weights = cells.weight if has_weights else np.ones(len(values))
    outputs = cells.tasks // problem.schema.group_count  # in a fold, the last may have no labels
    return np.asarray(
        np.bincount(output, values * weights, outputs) / np.bincount(output, weights, outputs).clip(1e-30)
    )


def _tensors(cells: Cells, chosen: Any) -> tuple[Tensor, ...]:
    part = cells.take(chosen)
    return torch.tensor(part.x[part.row]).double(), *map(torch.tensor, (part.task, part.y, part.weight))


@torch.enable_grad()
def _maximise_likelihood(model: MTGP, cells: Cells, module: GaussianProcess, problem: Problem) -> list[dict[str, Any]]:
    try:
        gpytorch: Any = importlib.import_module("gpytorch")
    except ImportError:
        raise PolytaskError('model=mtgp needs the gp extra. In a checkout: pip install ".[gp]"') from None
    inputs = gpytorch.kernels.RBFKernel(ard_num_dims=cells.x.shape[1]).double()
    inputs.lengthscale = torch.tensor(cells.x.std(0)).double().clamp_min(0.5) * cells.x.shape[1] ** 0.5
    tasks = gpytorch.kernels.IndexKernel(cells.tasks, min(model.rank, cells.tasks)).double()
    tasks.covar_factor.data.mul_(0.05)[:, 0] += 0.7  # the tasks start alike
    tasks.var = torch.full((cells.tasks,), 0.1)
    common = torch.tensor(-1.0, requires_grad=True)
    own = torch.zeros(cells.tasks, requires_grad=True)
    optimizer = torch.optim.Adam([*inputs.parameters(), tasks.raw_var, common, own], lr=0.1)
    optimizer.add_param_group({"params": [tasks.covar_factor], "lr": 0.1 / max(cells.tasks / 2, 4) ** 0.5})
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, model.steps)
    history = []
    for step in range(model.steps):
        places = torch.rand(len(cells.x), generator=generator(problem.seed, step))[
            cells.row
        ]  # a row's labels stay together
        x, task, y, weight = _tensors(cells, places.topk(min(model.batch, len(places))).indices.numpy())
        noise = (common + own).exp().double() + 1e-4
        covariance = inputs(x).to_dense() * tasks.covar_matrix.to_dense()[task][:, task] + (noise[task] / weight).diag()
        with gpytorch.settings.fast_computations(False, False, False):
            loss = -gpytorch.distributions.MultivariateNormal(torch.zeros_like(y), covariance).log_prob(y) / len(y)
        optimizer.zero_grad()
        (loss + own.square().sum() / (2 * NOISE_SPREAD**2 * len(cells.y))).backward()
        optimizer.step()
        schedule.step()
        history.append({"step": step + 1, "train/loss": loss.item()})
        problem.tick()
    module.lengths[:] = inputs.lengthscale.detach()[0]
    module.noise[:] = noise.detach()
    module.task_covariance[:] = tasks.covar_matrix.to_dense().detach()
    return history


@torch.no_grad()
def _condition(cells: Cells, module: GaussianProcess, seed: int) -> Tensor:
    """Fills in the posterior, as Bayesian linear regression on whitened covariances. Gives leave-one-out means."""
    count = len(module.points)
    x, task, *_ = _tensors(cells, torch.randperm(len(cells.y), generator=generator(seed, "points"))[:count].numpy())
    module.points[:] = x
    module.point_tasks[:] = task
    relations = module.task_covariance[:, task]
    identity = torch.eye(count, dtype=torch.float64)
    whiten = torch.linalg.solve_triangular(
        torch.linalg.cholesky(module.similarity(x) * relations[task] + 1e-7 * identity), identity, upper=False
    ).T

    def blocks() -> Any:
        for at in range(0, len(cells.y), BLOCK):
            x, task, y, weight = _tensors(cells, slice(at, at + BLOCK))
            yield (module.similarity(x) * relations[task]) @ whiten, y, weight / module.noise[task]

    precision = identity.clone()
    moment = torch.zeros(count, dtype=torch.float64)
    for basis, y, trust in blocks():
        precision += basis.T @ (basis * trust[:, None])
        moment += basis.T @ (y * trust)
    posterior = torch.cholesky_inverse(torch.linalg.cholesky(precision))
    mean = posterior @ moment
    module.alpha[:] = whiten @ mean
    module.reduction[:] = whiten @ (identity - posterior) @ whiten.T
    if all(module.outputs):  # no classes to calibrate
        return torch.zeros(len(cells.y))
    left_out = (
        y - (y - basis @ mean) / (1 - trust * ((basis @ posterior) * basis).sum(1)) for basis, y, trust in blocks()
    )
    return torch.cat(list(left_out))
