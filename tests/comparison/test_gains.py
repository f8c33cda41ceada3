import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import mean_squared_error, roc_auc_score

from benchmarks.simulated import Design, false_verdicts, false_verdicts_over_folds
from polytask.metrics.gains import auc_sample, gain_over, mean_sample, mse_sample, relative_gain, seeds_sample
from polytask.metrics.relations import block_correlation, related_task_sets
from polytask.metrics.units import Units, numbered_clusters

ROWS = Units("rows", np.arange(200))


def test_with_one_seed_the_mse_interval_is_the_paired_t_tests():
    y, a, b = np.random.default_rng(0).normal(size=(3, 200))
    expected = stats.ttest_rel((a - y) ** 2, (b - y) ** 2).confidence_interval()
    assert gain_over(mse_sample([a], y, ROWS), mse_sample([b], y, ROWS)).ci == pytest.approx(tuple(expected))


def test_the_auc_variance_is_delongs():
    rng = np.random.default_rng(0)
    y = 1.0 * (rng.random(200) < 0.3)
    scores = (y + rng.normal(size=(2, 200))).round(1)
    wins = [(np.sign(s[y == 1, None] - s[y == 0]) + 1) / 2 for s in scores]
    gap, (a, b) = wins[0] - wins[1], (auc_sample([s], y, ROWS) for s in scores)
    assert a.values[0] == pytest.approx(roc_auc_score(y, scores[0]))
    expected = sum(gap.mean(axis).var(ddof=1) / gap.shape[1 - axis] for axis in (0, 1))
    assert np.sum((a.spread.influence - b.spread.influence) ** 2) == pytest.approx(expected)


def test_many_classes_are_averaged_as_in_the_metrics():
    rng = np.random.default_rng(0)
    y, p = rng.integers(3, size=200), rng.dirichlet(np.ones(3), 200)
    assert auc_sample([p], y, ROWS).values[0] == pytest.approx(roc_auc_score(y, p, multi_class="ovr"))


def test_a_task_counted_twice_is_no_more_certain():
    y, a, b = np.random.default_rng(0).normal(size=(3, 200))
    once = [mse_sample([each], y, ROWS) for each in (a, b)]
    assert gain_over(*(mean_sample([s, s], [1, 1], ROWS) for s in once)).ci == pytest.approx(gain_over(*once).ci)


@pytest.mark.parametrize("sample", [auc_sample, mse_sample])
@pytest.mark.parametrize(("seeds", "by_seed", "by_row"), [(3, 0.5, 0), (3, 0, 0.5), (5, 0.3, 0.3), (2, 0.3, 0.3)])
def test_equally_good_models_get_a_verdict_about_one_time_in_twenty(sample, seeds, by_seed, by_row):
    """Their errors differ by seed (as for one model under other seeds), by row, or both."""
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(300):
        y = 1.0 * (rng.random(200) < 0.4)
        common = y + rng.normal(size=200)
        pair = (
            common
            + by_row * rng.normal(size=200)
            + by_seed * rng.lognormal(0, 0.3, (seeds, 1)) * rng.normal(size=(seeds, 200))
            for _ in range(2)
        )
        verdicts.append(gain_over(*(sample(list(each), y, ROWS) for each in pair)).verdict)
    assert verdicts.count("unclear") >= 0.925 * 300


def test_weighted_figures_are_scikit_learns():
    rng = np.random.default_rng(0)
    y, p, w = rng.integers(3, size=200), rng.dirichlet(np.ones(3), 200), rng.lognormal(size=200)
    assert auc_sample([p], y, ROWS, w).values[0] == pytest.approx(
        roc_auc_score(y, p, multi_class="ovr", sample_weight=w)
    )
    assert -mse_sample([p[:, 0]], y, ROWS, w).values[0] == pytest.approx(
        mean_squared_error(y, p[:, 0], sample_weight=w)
    )


@pytest.mark.parametrize("sample", [auc_sample, mse_sample])
def test_with_weights_the_interval_still_covers_95_in_100(sample):
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(600):
        y, w = 1.0 * (rng.random(200) < 0.4), rng.choice([10.0, 90.0], 200)
        verdicts.append(gain_over(*(sample([y + rng.normal(size=200)], y, ROWS, w) for _ in range(2))).verdict)
    assert verdicts.count("unclear") / 600 == pytest.approx(0.95, abs=0.025)  # three standard errors


def test_too_few_rows_give_no_verdict():
    y, rows = np.array([1.0, 0, 0]), ROWS.take(np.arange(3))
    assert auc_sample([y], np.zeros(3), rows) is None
    gain = gain_over(auc_sample([-y], y, rows), auc_sample([y], y, rows))
    assert gain.verdict == "unclear" and gain.counts.as_json() == {
        "rows": 3,
        "events": 1,
        "too_few": ["rows", "events"],
    }


def test_with_equal_groups_the_mse_interval_is_the_paired_t_tests_on_their_means():
    y, a, b = np.random.default_rng(0).normal(size=(3, 200))
    groups = numbered_clusters(np.arange(8).repeat(25))
    expected = stats.ttest_rel(*(((each - y) ** 2).reshape(8, 25).mean(1) for each in (a, b))).confidence_interval()
    gain = gain_over(mse_sample([a], y, groups), mse_sample([b], y, groups))
    assert gain.ci == pytest.approx(tuple(expected))
    assert gain.counts.as_json() == {"rows": 200, "groups": 8, "too_few": ["groups"]}


@pytest.mark.slow
@pytest.mark.parametrize("groups", [10, 30, 100])
def test_equally_good_models_seldom_get_a_verdict_on_grouped_rows(groups):
    design = Design(20 * groups, groups)
    assert max(false_verdicts(design, 300).values()) <= 0.08
    assert false_verdicts(design, 50, as_independent=True)["mse"] > 0.2


def test_delta_m_averages_a_tasks_metrics_first_and_counts_a_lower_error_as_a_gain():
    def pair(baseline, model):
        return [seeds_sample(np.array([value])) for value in (baseline, model)]

    metrics = [("mask", *pair(0.5, 0.6)), ("mask", *pair(0.8, 0.8)), ("depth", *pair(-2, -1.5)), ("zero", *pair(0, 1))]
    found = relative_gain(metrics)
    assert found.gain == pytest.approx((0.1 + 0.25) / 2) and found.ci is None


def delta_m_coverage(seeds, by_seed, knows_rows, trials):
    """Two tasks on the same rows, whose model halves and doubles the baseline's expected MSE."""
    rng, covered = np.random.default_rng(0), 0
    noise = rng.normal(size=(3, 200))
    for _ in range(trials):
        noise = rng.normal(size=(3, 200)) if knows_rows else noise
        errors = np.array([noise[0], 0.6 * noise[0] + 0.8 * noise[1], noise[2], 0.6 * noise[2] + 0.8 * noise[0]])
        errors *= np.sqrt([[1], [0.5], [3], [6]])
        expected = np.array([1, 0.5, 3, 6]) if knows_rows else np.square(errors).mean(1)
        runs = errors[:, None] * np.sqrt(rng.lognormal(-(by_seed**2) / 2, by_seed, (4, seeds, 1)))
        samples = [mse_sample(list(own), np.zeros(200), ROWS) for own in runs]
        samples = samples if knows_rows else [seeds_sample(sample.values) for sample in samples]
        low, high = relative_gain([("a", *samples[:2]), ("b", *samples[2:])]).ci
        covered += low <= np.mean(1 - expected[1::2] / expected[::2]) <= high
    return covered / trials


@pytest.mark.parametrize(("seeds", "by_seed", "knows_rows"), [(1, 0, True), (3, 0.1, True), (3, 0.1, False)])
def test_the_interval_of_delta_m_covers_95_in_100(seeds, by_seed, knows_rows):
    assert delta_m_coverage(seeds, by_seed, knows_rows, 400) == pytest.approx(0.95, abs=0.033)  # three standard errors


def test_opposite_tasks_are_one_group_and_unrelated_ones_are_not():
    a, b, c, noise = np.random.default_rng(0).normal(size=(4, 500))
    outputs = np.column_stack([a, b, -a + noise / 3, c, b + noise / 3])
    np.testing.assert_allclose(found := block_correlation(outputs, [1] * 5), np.corrcoef(outputs.T), atol=1e-9)
    assert related_task_sets(found) == [[0, 2], [1, 4], [3]]


def test_over_folds_of_noise_few_verdicts_are_false():
    """Without the allowance for folds that train on each other, 21% of those on AUC are."""
    assert max(false_verdicts_over_folds(Design(600, 30), 300, usefulness=0).values()) <= 0.08
