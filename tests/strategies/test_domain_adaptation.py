import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.metrics.pairwise import rbf_kernel
from support import assert_export_matches, prepared, quick_fit, real_data, shop

import polytask
from polytask.config.composing import composed, settings_of
from polytask.objectives.distances import BANDWIDTHS, CMD, DISTANCES, MMD, Adversary, compared
from polytask.tables.catalogue import open_dataset
from polytask.tables.prepare import prepare


def features():
    rng = np.random.default_rng(0)
    both = np.concatenate([rng.normal(size=(30, 4)), rng.gamma(2, size=(20, 4))])
    both = (both - both.mean(0)) / np.sqrt(both.var(0).mean())
    return both[:30], both[30:]


def test_mmd_is_the_unbiased_estimate():
    a, b = features()
    expected = 0
    for gamma in (1 / (8 * each) for each in BANDWIDTHS):
        within = (rbf_kernel(x, gamma=gamma)[~np.eye(len(x), dtype=bool)].mean() for x in (a, b))
        expected += sum(within) - 2 * rbf_kernel(a, b, gamma).mean()
    assert float(MMD(4)(torch.tensor(3 * a + 1), torch.tensor(3 * b + 1))) == pytest.approx(expected)


def test_cmd_sums_the_gaps_of_five_moments():
    a, b = (np.tanh(each) / 2 for each in features())
    gaps = [a.mean(0) - b.mean(0), *(stats.moment(a, k) - stats.moment(b, k) for k in range(2, 6))]
    assert float(CMD(4)(*map(torch.tensor, features()))) == pytest.approx(sum(map(np.linalg.norm, gaps)))


def test_a_step_down_the_gradient_helps_the_critic_and_hinders_it_through_the_features():
    torch.manual_seed(0)
    adversary, (a, b) = Adversary(4).double(), (torch.tensor(each, requires_grad=True) for each in features())
    (before := adversary(a, b)).backward()
    assert adversary(a - 1e-3 * a.grad, b - 1e-3 * b.grad) > before
    torch.optim.SGD(adversary.parameters(), 1e-3).step()
    assert adversary(a, b) < before


def test_rows_are_compared_by_features_and_class_probabilities_in_equal_parts():
    frame = shop()
    model = quick_fit(frame, ["clicked", "spend"], model="shared_bottom", calibrate=False)
    inputs = prepared(frame, targets=["clicked", "spend"]).train.rows.inputs
    found = compared(model.module, inputs).detach().numpy()
    chances = model.module(inputs)[0].sigmoid().detach().numpy()
    np.testing.assert_allclose(found[:, -1], stats.zscore(chances), atol=1e-3)
    assert found.shape[1] == len(model.module.features(inputs)) + 1
    assert found[:, :-1].var(0).sum() == pytest.approx(1, abs=1e-3)


def domain(seed, shift):
    """`shortcut` shows the label better than `signal` does, but only where `shift` is 0."""
    rng = np.random.default_rng(seed)
    y = rng.integers(0, 2, 1000)
    return pd.DataFrame(
        {"signal": 3 * y + rng.normal(size=1000), "shortcut": 3 * y + shift + rng.normal(size=1000), "y": y}
    )


@pytest.mark.parametrize("distance", DISTANCES.names())
@pytest.mark.slow(but=["mmd"])
def test_every_distance_weans_a_model_off_a_shifted_column(distance):
    rows = {"target_path": domain(1, 8), "test_path": domain(2, 8), "model": "shared_bottom"}
    plain, adapted = (
        quick_fit(domain(0, 0), ["y"], 10, strategy={"name": "domain_adaptation", **each}, **rows).metrics["test"]["y"]
        for each in ({"gamma": 0, "epochs": 8}, {"distance": distance, "gamma": 3, "epochs": 8})
    )
    assert plain["accuracy"] < 0.6 and adapted["accuracy"] > 0.75


@pytest.mark.slow
def test_target_rows_fit_nothing_and_their_labels_are_not_read():
    target = domain(1, 8)
    first, second = (
        quick_fit(domain(0, 0), ["y"], strategy="domain_adaptation", target_path=each)
        for each in (target, target.assign(y="?!"))
    )
    assert first.predict(target).equals(second.predict(target))
    assert first.transform.features == prepared(domain(0, 0), targets=["y"]).transform.features
    with pytest.raises(polytask.PolytaskError, match="Set data.target_path"):
        quick_fit(shop(), ["clicked"], strategy="domain_adaptation")


@pytest.mark.slow
def test_the_conv_encoder_finds_a_stroke_anywhere_and_exports():
    rng, images = np.random.default_rng(0), np.zeros((600, 6, 7))
    for image, row, column in zip(images, *rng.integers(0, 4, (2, 600)), strict=True):
        image[row, column : column + 3] = 1
    upright = rng.random(600) < 0.5
    images[upright, :, :6] = images[upright, :, :6].transpose(0, 2, 1)
    frame = pd.DataFrame((images + rng.normal(0, 0.1, images.shape)).reshape(600, -1)).add_prefix("p").assign(y=upright)
    model = quick_fit(frame, ["y"], 5, encoder={"name": "conv", "channels": [8, 8]}, image=[6, 7])
    assert list(model.transform.columns) == list(frame.columns[:-1]) and model.metrics["test"]["y"]["auc"] > 0.98
    assert_export_matches(model, frame[:9])
    for settings, message in (({}, "data.image"), ({"image": [5, 5]}, "25")):
        with pytest.raises(polytask.PolytaskError, match=message):
            quick_fit(frame, ["y"], encoder="conv", **settings)


@real_data("mnist")
@pytest.mark.slow
def test_rotated_mnist_tests_on_the_target():
    data = prepare(*open_dataset(settings_of(composed(["data=rotated_mnist", "data.train_rows=500"])).data, {}))
    source, target, test = (
        each.numeric.mean(0) for each in (data.train.rows.inputs, data.target, data.test.rows.inputs)
    )
    assert (len(data.train), data.target.rows, len(data.test)) == (450, 500, 10_000)
    assert (test - target).norm() < (test - source).norm()
