import numpy as np
import pytest
from support import refusal, rows_of, small_drift, standard_error

import retadapt as ra
from retadapt import theory
from retadapt._learners.stability import step_on_examples

WINDOWS = {"warm": 1, "window:2": 2, "window:4": 4, "jtl": 16}
HESSIANS = np.array([[[1, 0.4], [0.4, 0.5]], [[0.4, -0.1], [-0.1, 1.2]]])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("drift", "best"),
    [({"jitter_std": 0.03}, "jtl"), ({"walk_std": 0.07}, "window:4"), ({"trend": 0.5}, "warm")],
)
def test_with_twenty_examples_the_best_memory_follows_the_drift(drift, best):
    stream = ra.Drift(tasks=16, spectrum=[1, 0.8, 0.6, 0.5], noise_std=0.5, samples=20, **drift)
    result = ra.compare(
        stream, agents=list(WINDOWS), learner=ra.SGD(0.05, 8), durations=1000, seeds=128, jobs=1
    )
    assert result.best == {1000: best}
    for agent, window in WINDOWS.items():
        row, exact = rows_of(result)[agent, 1000], theory.least_squares_risk(stream, window).mean()
        # SGD's own noise adds about η Tr(H) / 2B of the residual, which is 1% here.
        assert abs(row["stationary"] - 1.01 * exact) < 4 * standard_error(row, "stationary")


def test_one_seed_settles_at_the_least_squares_fit_of_its_own_examples():
    optima, noise_std = np.array([[1.0, -1], [0, 2]]), np.array([0.5, 1.0])
    stream = ra.Quadratic(optima, hessians=HESSIANS, noise_std=noise_std, samples=6, lengths=[1, 3])
    learner = ra.SGD(0.002, 64)
    state = learner.begin(stream, (5,))
    rows, weights = state._rows[0].reshape(12, -1), np.repeat([0.5, 0.75**0.5], 6)
    fit = np.linalg.lstsq(rows[:, :2] * weights[:, None], rows[:, 2] * weights)[0]
    risk = theory.risk(fit, 0, optima[1], HESSIANS[1], 0.5)[2]
    plan = ra.Plan(1, np.array([0, 1]), np.array([0.25, 0.75]))
    assert learner.learn(state, plan, 30_000)[1].curve[0, -1] == pytest.approx(risk, rel=0.02)
    assert learner.settle(state, plan)[1].risk == pytest.approx(risk, rel=0.02)


def test_examples_come_from_their_tasks():
    stream = ra.Quadratic([[1, -1], [0, 2]], hessians=HESSIANS, noise_std=[0.5, 1], samples=40_000)
    for task, rows in enumerate(ra.SGD().begin(stream, (0,))._rows[0]):
        assert np.cov(rows[:, :2].T) == pytest.approx(HESSIANS[task], abs=0.03)
        noise = rows[:, 2] - rows[:, :2] @ stream.optima[task]
        assert noise.std() == pytest.approx(stream.noise_std[task], rel=0.02)


def test_a_seed_does_not_depend_on_those_beside_it():
    first, second = (
        ra.compare(small_drift(samples=8), durations=9, seeds=seeds, first_seed=4 - seeds)
        for seeds in (1, 4)
    )
    assert first.to_frame("seed").equals(second.to_frame("seed").filter(seed=3))


def test_agents_that_need_examples_or_forecasts_run():
    stream = small_drift(samples=6, walk_std=0.02, tasks=12)
    agents = ["reservoir:1000", "reservoir:2", "replay:0.5", "predictive"]
    rows = rows_of(ra.compare(stream, agents=agents, durations=400, seeds=8, jobs=1))
    everything, two, replay, forecast = (rows[agent, 400] for agent in agents)
    assert everything["stationary"] == pytest.approx(replay["stationary"], rel=0.02)
    assert two["stationary"] > everything["stationary"]
    assert forecast["te_over_warm"] > 0


@pytest.mark.parametrize("batch_size", [1, 3])
def test_the_step_said_to_be_stable_on_examples_is(batch_size):
    x = np.random.default_rng(batch_size).normal(size=(1, 6, 3))
    step, singles = step_on_examples(x, batch_size), np.einsum("na,nb->nab", x[0], x[0])
    mean = singles.mean(axis=0)
    square = mean @ mean + ((singles @ singles).mean(axis=0) - mean @ mean) / batch_size
    assert np.linalg.eigvalsh(2 * mean - step * square).min() == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"samples": 3}, "at least 4"),
        ({"samples": 2.5}, "whole number"),
        ({"samples": 10**7}, "too many to store"),
        ({"samples": 9, "noise": "additive"}, "no examples"),
    ],
)
def test_bad_numbers_of_examples_are_refused(settings, words):
    with pytest.raises(ra.InputError, match=words):
        small_drift(**settings)


def test_what_cannot_keep_to_the_examples_says_so():
    assert "least_squares_risk" in refusal("compare", "scarce", "--learner", "exact")
    assert "cannot keep to fixed examples" in refusal("compare", "scarce", "--learner", "ntk")
    assert "can diverge" in refusal("compare", "scarce", "--step-size", 1.2)


@pytest.mark.slow
def test_a_window_wins_on_the_built_in_stream():
    result = ra.compare("scarce", durations=300, seeds=16, settle=False)
    assert result.to_dict()["best"] == [{"duration": 300, "agent": "window:4", "as_good": []}]
