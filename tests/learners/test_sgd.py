import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss
from support import (
    STUDIES,
    drifting_frame,
    expected_for,
    rows_of,
    small_drift,
    standard_error,
    weekly,
)

import retadapt as ra
from retadapt._kernels.random import alias_table, normals
from retadapt._learners.sampling import Sources
from retadapt._learners.sgd import minimisers
from retadapt._streams.table import TableStream


@pytest.mark.parametrize("study", STUDIES, ids=lambda path: path.stem)
def test_agrees_with_independent_exact_values(study):
    got = rows_of(ra.compare(study, seeds=400))
    for key, want in rows_of(expected_for(study)).items():
        for name in ("ale", "te", "instability"):
            assert got[key][name] == pytest.approx(
                want[name], abs=4.5 * standard_error(got[key], name) + 1e-9
            )


def test_flights_agrees_with_a_brute_force_simulation():
    rows = rows_of(ra.compare("flights", agents="jtl", step_size=0.3, durations=1000, seeds=4))
    for agent, ale, stationary in [
        ("itl", 410.94, 107.9),
        ("warm", 103.46, 107.9),
        ("jtl", 169.65, 163.28),
    ]:
        assert rows[agent, 1000]["ale"] == pytest.approx(ale, rel=0.02)
        assert rows[agent, 1000]["stationary"] == pytest.approx(stationary, rel=0.02)
        assert rows[agent, 1000]["settled"]
    assert rows["warm", 1000]["instability"] == 0


def split_by_hand(frame, weeks):
    """Each week's encoded (train, test) rows, straight from the definition."""
    held = np.tile(np.isin(np.arange(40) // 4, [2, 7]), weeks)
    numbers = frame.select("a", "b", "c").to_numpy()
    numbers = (numbers - numbers[~held].mean(axis=0)) / numbers[~held].std(axis=0)
    x = np.column_stack([np.ones(len(held)), numbers, frame["shop"].to_dummies().to_numpy()])
    y, week = np.unique(frame["y"].to_numpy(), return_inverse=True)[1], np.arange(len(held)) // 40
    return [
        [(x[rows], y[rows]) for rows in (~held & (week == k), held & (week == k))]
        for k in range(weeks)
    ]


@pytest.mark.parametrize("classes", [2, 3])
def test_classification_agrees_with_a_plain_loop(classes):
    frame, rng, seeds, updates = (
        drifting_frame(3, 40, classes=classes),
        np.random.default_rng(0),
        300,
        120,
    )
    tasks, outputs = split_by_hand(frame, 3), 1 if classes == 2 else 3
    theta, risks = rng.normal(scale=0.1, size=(seeds, 7, outputs)), []

    def log_shares(x):
        logits = x @ theta
        return log_softmax(np.concatenate([0 * logits, logits], -1) if classes == 2 else logits, -1)

    for k, (_, (test_x, test_y)) in enumerate(tasks):
        x, y = (
            np.concatenate(part)
            for part in zip(*(train for train, _ in tasks[: k + 1]), strict=True)
        )
        for _ in range(updates):
            risks.append(-log_shares(test_x)[:, np.arange(8), test_y].mean(axis=1))
            batch = rng.integers(len(x), size=(seeds, 8))
            residuals = (np.exp(log_shares(x[batch])) - np.eye(classes)[y[batch]])[..., -outputs:]
            theta -= 0.3 * (x[batch].mT @ residuals / 8 + 0.001 * theta)
    want = np.mean(risks, axis=0)
    row = rows_of(
        ra.compare(
            weekly(frame), agents="jtl", step_size=0.3, durations=updates, seeds=seeds, settle=False
        )
    )["jtl", updates]
    assert row["ale"] == pytest.approx(
        want.mean(), abs=4 * np.hypot(standard_error(row, "ale"), stats.sem(want))
    )


def test_a_small_step_settles_at_scikit_learns_minimiser():
    frame = drifting_frame(3, 40, classes=3)
    learner = ra.SGD(step_size=0.01, batch_size=32, weight_decay=0.05)
    result = ra.compare(weekly(frame), agents="warm", learner=learner, durations=1, seeds=4)
    model = LogisticRegression(C=1 / (0.05 * 32), fit_intercept=False, tol=1e-10)
    want = [
        log_loss(y, model.fit(*train).predict_proba(x), labels=[0, 1, 2])
        for train, (x, y) in split_by_hand(frame, 3)
    ]
    assert result.to_frame("task").filter(agent="warm")["stationary"].to_list() == pytest.approx(
        want, rel=0.01
    )


@pytest.mark.parametrize("summarised", [True, False])
@pytest.mark.parametrize("first_size", [32, 1])
def test_a_mixtures_minimiser_is_scikit_learns(summarised, first_size):
    stream = TableStream(weekly(drifting_frame(3, 40)))
    sizes, shares = np.array([first_size, 32]), np.array([0.3, 0.7])
    sources = Sources(np.array([0, 2]), np.zeros(2, int), sizes, shares)
    moments = minimisers.task_moments(stream) if summarised else None
    rows = np.r_[:first_size, 64:96]
    want = Ridge(0.05, fit_intercept=False).fit(
        stream.train_x[rows], stream.train_y[rows], np.repeat(shares / sizes, sizes)
    )
    assert minimisers.squares(stream, sources, 0.05, moments)[0][0] == pytest.approx(want.coef_)


def test_a_copy_that_cannot_settle_says_so():
    result = ra.compare(small_drift(tasks=2), step_size=1e-5, durations=2, seeds=2)
    assert not any(row["settled"] for row in rows_of(result).values())
    assert "had not settled" in " ".join(result.notices)


@pytest.mark.parametrize(
    "stream", [small_drift(), weekly(drifting_frame())], ids=["drift", "table"]
)
def test_a_diverging_step_names_the_agent_and_a_step_that_works(stream):
    with pytest.raises(ra.InputError, match=r"Agent '\S+': the step size 5 diverges") as raised:
        ra.compare(stream, step_size=5, durations=3, seeds=2)
    suggested = float(str(raised.value).rpartition("try step_size=")[2].rstrip("."))
    assert (
        ra.compare(stream, step_size=suggested, durations=500, seeds=2).to_frame()["ale"].max() < 5
    )


def test_the_default_step_survives_wild_outliers():
    frame = drifting_frame().with_columns(
        b=pl.when(pl.int_range(pl.len()) == 50).then(1e6).otherwise("b")
    )
    assert (
        ra.compare(weekly(frame), durations=2000, seeds=2, settle=False).to_frame()["ale"].max()
        < 10
    )


@given(st.lists(st.floats(1e-6, 10), min_size=1, max_size=30))
def test_alias_tables_give_each_weight_its_share(weights):
    shares, aliases = alias_table(np.array(weights))
    mass = np.minimum(shares, 1) + np.bincount(aliases, 1 - np.minimum(shares, 1), len(weights))
    assert mass / len(weights) == pytest.approx(np.array(weights) / sum(weights), abs=1e-12)


def test_compiled_normals_are_normal():
    assert (
        stats.kstest(normals(np.arange(200, dtype=np.uint64) * 7919, 501).ravel(), "norm").pvalue
        > 0.001
    )
