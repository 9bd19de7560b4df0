"""Each figure of `diagnose`, against something worked out another way."""

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss, mean_squared_error

import retadapt as ra
from benchmarks.diagnose import ROWS, effects_of, table_of
from retadapt import theory
from retadapt._diagnose.guesses import memories, next_period_excess
from retadapt._tables.table import dataset_of


def test_a_quadratic_stream_has_its_exact_displacement_and_risks():
    rng = np.random.default_rng(0)
    optima, roots = rng.normal(size=(12, 3)), rng.normal(size=(12, 3, 5))
    hessians = roots @ roots.mT
    result = ra.diagnose(ra.Quadratic(optima, hessians=hessians, noise_std=0.5))
    scaled = optima @ np.linalg.cholesky(hessians.mean(axis=0) / 2)
    for lag, value in result.to_frame().select("lag", "displacement").iter_rows():
        assert value == pytest.approx(theory.mean_squared_displacement(scaled, lag))
    for fitted, scored, loss in result.to_frame("pair").iter_rows():
        risk = theory.risk(optima[fitted - 1], 0, optima[scored - 1], hessians[scored - 1], 0.125)
        assert loss == pytest.approx(risk[2])


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_the_matrix_is_close_to_that_of_separate_fits(classes):
    table = table_of(effects_of("bounded", 0.2, 0, periods=4)[:, :3], 0, classes=classes)
    rows = dataset_of(table).read(0, 4)
    x, y = rows.columns.numbers.T.reshape(4, ROWS, 3), rows.y.reshape(4, ROWS)
    for fitted, scored, loss in ra.diagnose(table).to_frame("pair").iter_rows():
        i, j = fitted // ROWS, scored // ROWS
        if classes:
            model = LogisticRegression(C=1e6).fit(x[i], y[i])
            expected = log_loss(y[j], model.predict_proba(x[j]))
        else:
            expected = mean_squared_error(y[j], LinearRegression().fit(x[i], y[i]).predict(x[j]))
        assert loss == pytest.approx(expected, rel=0.04)


@pytest.mark.parametrize(("likeness", "size"), [(0, 0.07), (0.9, 0.25)])
def test_noise_is_removed_even_where_rows_are_near_copies(likeness, size):
    effects = effects_of("bounded", size, 1)
    found = ra.diagnose(table_of(effects, 1, likeness=likeness)).to_dict()
    truth = np.mean([theory.mean_squared_displacement(effects, lag) for lag in range(1, 11)])
    measured = np.mean([row["displacement"] for row in found["displacement"][:10]])
    assert 2 * found["noise"] > 0.8 * truth
    assert measured == pytest.approx(truth, rel=0.25)


@pytest.mark.parametrize(("regime", "exponent"), [("bounded", 0), ("diffusive", 1), ("linear", 2)])
def test_exponents(regime, exponent):
    found = ra.diagnose(table_of(effects_of(regime, 0.5, 2), 2)).to_dict()
    assert found["exponent"] == pytest.approx(exponent, abs=0.2)
    assert found["exponent_low"] <= found["exponent"] <= found["exponent_high"]


def test_the_moving_effect_is_named_with_its_size():
    effects = np.ones((30, 4))
    effects[:, 2] += np.linspace(-1, 1, 30)
    first, second, *_ = ra.diagnose(table_of(effects, 0)).to_frame("feature").iter_rows()
    assert first == ("x2", pytest.approx(effects[:, 2].std(ddof=1), rel=0.1))
    assert second[1] < 0.1


def test_a_lasting_jump_is_a_change_and_one_odd_period_is_not():
    effects = effects_of("diffusive", 0.1, 0, periods=40).copy()
    effects[25:] += 0.4
    effects[10] -= 1
    changes = ra.diagnose(table_of(effects, 0)).to_dict()["changes"]
    assert changes == [{"start": 25 * ROWS, "size": pytest.approx(8 * 0.4**2, rel=0.3)}]


def test_predicted_excess_is_that_of_a_weighted_mean():
    periods, step, noise = 12, 0.3, 0.5
    time = np.arange(periods)
    covariance = step * np.minimum.outer(time, time)
    for memory in memories(periods, cycle=3):
        errors = []
        for now in range(2, periods):
            shares = memory.weights(np.arange(now))[::-1]
            contrast = np.r_[shares / shares.sum(), -1]
            drift = contrast @ covariance[: now + 1, : now + 1] @ contrast
            errors.append(drift + noise * np.sum(contrast[:-1] ** 2))
        assert next_period_excess(memory, step * time, noise) == pytest.approx(np.mean(errors))


@pytest.mark.parametrize("regime", ["bounded", "diffusive", "linear"])
def test_the_memory_is_nearly_the_best_in_a_backtest(regime):
    table = table_of(effects_of(regime, 0.3, 3, periods=30), 3)
    scores = ra.backtest(table, agents=memories(30, None), jobs=1).to_frame()
    chosen = scores.filter(pl.col("agent") == ra.diagnose(table).memory)["score"].item()
    assert chosen < 1.01 * scores["score"].min()


@pytest.mark.parametrize("regime", ["bounded", "diffusive", "linear"])
def test_the_critical_duration_is_near_the_exact_learners(regime):
    stream = ra.Quadratic(effects_of(regime, 0.2, 4, periods=30), spectrum=np.linspace(0.2, 1, 8))
    exact = ra.compare(stream, agents=["jtl"], learner="exact", durations=[1, 1000], jobs=1)
    breakeven = next(r["breakeven"] for r in exact.to_dict()["critical"] if r["agent"] == "jtl")
    assert 0.6 < ra.diagnose(stream).to_dict()["critical_duration"] / breakeven < 1.6
