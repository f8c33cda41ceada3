"""The gradient methods that remember earlier steps, against their papers' equations or TorchJD."""

import io

import numpy as np
import pytest
import torch
from backbone_runs import LABELS, X, module_for
from scipy.optimize import minimize
from support import quick_fit, shop
from torchjd.aggregation import MGDA, ExcessMTL, GradVac, SDMGradWeighting

from polytask import PolytaskError
from polytask.objectives import GRADIENTS, GradientMethod
from polytask.objectives.method_state import ResumableMethod

REMEMBERING = ["gradvac", "excess_mtl", "modo", "sdmgrad", "db_mtl", "moco"]
ALL, ONES = [0, 1, 2], torch.ones(3, dtype=torch.float64)


def steps(count=12, seed=0):
    """Each step's noisy Jacobian and losses."""
    random = torch.Generator().manual_seed(seed)
    mean, *noises = torch.randn(count + 1, 3, 7, generator=random, dtype=torch.float64)
    return [(mean + noise / 2, 0.2 + torch.rand(3, generator=random, dtype=torch.float64)) for noise in noises]


def built(name):
    return ResumableMethod(GRADIENTS.build({"name": name, "warmup": 2}))


def called(method, matrix, losses, rows=ALL, tasks=None):
    torch.manual_seed(0)
    return method(matrix[rows], tasks or rows, losses[rows])


def test_every_method_with_a_memory_is_listed_here():
    own = [name for name in GRADIENTS.names() if GRADIENTS[name].__module__.startswith("polytask.")]
    assert {name for name in own if isinstance(GRADIENTS[name], type)} == set(REMEMBERING)


def test_random_weights_are_a_softmax_of_standard_normals():
    torch.manual_seed(0)
    method = GRADIENTS["random"]()
    draws = torch.stack([method(torch.eye(3)) for _ in range(2000)])
    torch.testing.assert_close(draws.sum(1), torch.ones(2000))
    assert (draws[:, 0] / draws[:, 1]).log().var() == pytest.approx(2, rel=0.1)


def test_gradvac_turns_a_pair_to_the_cosine_that_it_had_before():
    method = GRADIENTS["gradvac"](beta=1.0)
    method(torch.tensor([[1.0, 0.0], [0.6, 0.8]]), [0, 1], ONES[:2])
    # (1, 0.75) has the cosine 0.6 with (0, 2), as (1.5, 2) has with (1, 0).
    torch.testing.assert_close(
        method(torch.tensor([[1.0, 0.0], [0.0, 2.0]]), [0, 1], ONES[:2]), torch.tensor([2.5, 2.75])
    )


def test_gradvac_with_all_tasks_in_every_step_is_torchjds():
    method, reference = GRADIENTS["gradvac"](), GradVac()
    for matrix, losses in steps():
        torch.manual_seed(0)
        expected = reference(matrix)
        torch.testing.assert_close(called(method, matrix, losses), expected, atol=1e-6, rtol=0)  # their epsilons differ


def test_excess_mtl_with_all_tasks_in_every_step_is_torchjds_with_weights_that_sum_to_their_count():
    method, reference = GRADIENTS["excess_mtl"](lr=0.5, warmup=3), ExcessMTL(0.5, 3)
    for matrix, losses in steps():
        torch.testing.assert_close(method(matrix, ALL, losses), 3 * reference(matrix))


def on_the_simplex(point):
    found = minimize(
        lambda x: np.sum((x - point.numpy()) ** 2),
        np.ones(3) / 3,
        bounds=[(0, 1)] * 3,
        constraints={"type": "eq", "fun": lambda x: x.sum() - 1},
        tol=1e-14,
    )
    return torch.tensor(found.x)


def test_modo_takes_a_projected_step_on_the_products_with_the_step_before():
    method, weights, earlier = GRADIENTS["modo"](gamma=0.1, rho=0.2), ONES / 3, torch.zeros(3, 7).double()
    for matrix, losses in steps():
        weights = on_the_simplex(weights - 0.1 * (matrix @ earlier.T @ weights + 0.2 * weights))
        torch.testing.assert_close(method(matrix, ALL, losses), weights @ matrix, atol=1e-6, rtol=0)  # the solver's
        earlier = matrix


def test_sdmgrad_gives_torchjd_the_products_with_the_step_before():
    method, reference, earlier = GRADIENTS["sdmgrad"](), SDMGradWeighting(lr=5.0), torch.zeros(3, 7).double()
    for matrix, losses in steps():
        torch.testing.assert_close(method(matrix, ALL, losses), reference(matrix @ earlier.T) @ matrix)
        earlier = matrix


@pytest.mark.parametrize(
    "settings", [{"name": "modo", "gamma": 0.1, "rho": 0}, {"name": "sdmgrad", "lam": 0, "lr": 0.3}]
)
def test_without_noise_or_a_pull_double_sampling_ends_at_mgda(settings):
    method, matrix = GRADIENTS.build(settings), torch.tensor([[2.0, 1.0], [-1.0, 1.0]])
    *_, last = (method(matrix, [0, 1], ONES[:2]) for _ in range(40))
    torch.testing.assert_close(last, MGDA()(matrix))


@pytest.mark.parametrize("beta", [0.0, 0.9])
def test_db_mtl_evens_out_the_averaged_gradients_of_the_log_losses(beta):
    method, means = GRADIENTS["db_mtl"](beta=beta), 0
    for matrix, losses in steps():
        of_logs = torch.func.jacrev(lambda theta, j=matrix, at=losses: (at + j @ theta).log())(0 * matrix[0])
        means = beta * means + (1 - beta) * of_logs
        expected = means.norm(dim=1).max() * sum(mean / mean.norm() for mean in means)
        scales = torch.tensor([1.0, 1000.0, 7.0])  # which the logarithm cancels
        torch.testing.assert_close(method(scales[:, None] * matrix, ALL, scales * losses), expected)


def test_moco_tracks_the_gradients_and_steps_on_their_gramian():
    method, means, weights = GRADIENTS["moco"](gamma=2.0, gamma_decay=0.25, rho=0.3), 0, ONES / 3
    for step, (matrix, losses) in enumerate(steps(), 1):
        means = means - 0.5 / step**0.5 * (means - losses[:, None] * torch.nn.functional.normalize(matrix))
        weights = (weights - 2 / step**0.25 * (means @ means.T @ weights + 0.3 * weights)).softmax(0)
        torch.testing.assert_close(method(matrix, ALL, losses), means.T @ weights)


@pytest.mark.parametrize("name", REMEMBERING)
def test_steps_of_other_tasks_in_between_change_nothing(name):
    alone, disturbed = built(name), built(name)
    for own, other in zip(steps(), steps(seed=1), strict=True):
        found = called(disturbed, *own, tasks=[0, 2, 3])
        called(disturbed, *other, rows=[0, 1], tasks=[1, 5])
        torch.testing.assert_close(found, called(alone, *own))


@pytest.mark.parametrize("name", REMEMBERING)
def test_it_resumes_exactly_while_tasks_come_and_go_and_leaves_the_matrix(name):
    whole, resumed = built(name), built(name)
    for (matrix, losses), rows in zip(steps(), [[0, 1], ALL, [1, 2], [0, 2]] * 3, strict=True):
        torch.save(resumed.state(), file := io.BytesIO())
        (resumed := built(name)).restore(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
        assert called(resumed, matrix, losses, rows).equal(called(whole, matrix, losses, rows))
    before = matrix.clone()
    whole(matrix, ALL, losses)
    assert matrix.equal(before)


@pytest.mark.parametrize("name", REMEMBERING[1:])
def test_a_memory_of_the_parameters_starts_afresh_when_layers_are_frozen(name):
    method = built(name)
    for matrix, losses in steps():
        method(matrix, ALL, losses)
    assert method(matrix[:, :4], ALL, losses).equal(built(name)(matrix[:, :4], ALL, losses))


@pytest.mark.parametrize("name", REMEMBERING)
@pytest.mark.parametrize("scale", [1e-10, 1.0, 1e10])
@pytest.mark.parametrize("second", [[1.0, 2.0], [-1.0, -2.0], [1e-6, 0.0]], ids=["equal", "opposite", "tiny"])
def test_it_stays_in_proportion_on_degenerate_gradients(name, scale, second):
    method, matrix = built(name), scale * torch.tensor([[1.0, 2.0], second])
    for sign in [1] * 30 + [-1, 1, -1]:
        assert method(sign * matrix, [0, 1], torch.ones(2)).norm() < 10 * max(scale, 1)


@pytest.mark.parametrize("name", REMEMBERING[1:])
def test_a_memory_of_the_parameters_is_refused_the_features(name):
    gradients, message = {"name": name, "wrt": "features"}, f"^gradients={name} remembers.*Use gradients.wrt=parameters"
    with pytest.raises(PolytaskError, match=message):
        quick_fit("unread.csv", ["clicked", "spend"], gradients=gradients)
    with pytest.raises(PolytaskError, match=message):
        module_for(gradients=gradients)


@pytest.mark.parametrize("gradients", [{"name": "gradvac"}, {"name": "db_mtl", "beta": 0}], ids=["gradvac", "db_mtl"])
@pytest.mark.slow
def test_a_memory_of_the_tasks_alone_serves_on_the_features(gradients):
    model = quick_fit(shop(), ["clicked", "spend"], 6, gradients=gradients | {"wrt": "features"})
    assert model.metrics["val"]["clicked"]["auc"] > 0.7


@pytest.mark.parametrize("wrt", ["parameters", "features"])
def test_a_method_that_reads_the_losses_gets_them_without_a_weightings_constants(wrt):
    """The gradient of log(w L) is that of log L, so under DB-MTL the learned variances leave the backbone's alone."""
    gradients = []
    for log_variance in (0.0, -3.0):
        method = {"name": "db_mtl", "beta": 0, "wrt": wrt}
        torch.manual_seed(0)
        module = module_for(
            backbone := torch.nn.Linear(3, 8), gradients=method, weighting="uncertainty", model="hard_sharing"
        )
        module.objective.weighting.log_variance.data[0] = log_variance
        module.training_step((X, LABELS)).backward()
        gradients.append(backbone.weight.grad)
    torch.testing.assert_close(*gradients)


def test_a_memory_grows_and_keeps_what_it_held():
    class Counting(GradientMethod):
        def combine(self, matrix, tasks, losses):
            counts = self.memory("counts", [max(tasks) + 1], like=matrix, start=10.0)
            counts[tasks] += 1
            return counts.clone()

    method = Counting()
    *_, last = (method(torch.ones(2, 5), tasks, ONES[:2]) for tasks in ([0, 1], [1, 3], [0, 1]))
    assert last.tolist() == [12, 13, 10, 11]
