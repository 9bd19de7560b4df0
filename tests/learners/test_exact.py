import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    STUDIES,
    critical_of,
    expected_for,
    refusal,
    rows_of,
    small_drift,
    standard_error,
)

import retadapt as ra

AGENTS = ["itl", "jtl", "window:2+reset", "decay:1.5+shrink"]


def random_stream(seed):
    rng = np.random.default_rng(seed)
    tasks, dimension = rng.integers(2, 5), rng.integers(1, 4)
    shared = {
        "noise": rng.choice(["regression", "additive"]).item(),
        "noise_std": rng.uniform(0, 1, tasks),
        "lengths": rng.uniform(0.3, 2, tasks),
    }
    if seed % 3 == 0:
        motion = dict(
            zip(
                ["start_std", "walk_std", "trend", "cycle_std", "jitter_std"],
                rng.uniform(0, 0.6, 5),
                strict=True,
            )
        )
        return ra.Drift(
            tasks=tasks, spectrum=rng.uniform(0.2, 1, dimension), cycle=2, **motion, **shared
        )
    roots = rng.normal(scale=0.4, size=(tasks if seed % 3 == 1 else 1, dimension, dimension))
    return ra.Quadratic(
        1 + rng.normal(scale=0.4, size=(tasks, dimension)),
        hessians=roots @ roots.mT + 0.3 * np.eye(dimension),
        **shared,
    )


@pytest.mark.parametrize("study", STUDIES, ids=lambda path: path.stem)
def test_agrees_with_an_independent_implementation(study):
    result, expected = ra.compare(study, learner="exact"), expected_for(study)
    for key, want in rows_of(expected).items():
        row = rows_of(result)[key]
        for name in ("ale", "te", "instability", "transient"):
            assert row[name] == pytest.approx(want[name], abs=1e-9)
        assert row["te_low"] == row["te"] == row["te_high"]
    got, (want,) = critical_of(result), expected["critical"]
    assert (got["status"], got["breakeven"]) == (want["status"], want["breakeven"])
    assert got["asymptotic"] == pytest.approx(want["asymptotic"], abs=0.01)


@given(st.integers(0, 10**6))
@pytest.mark.slow
def test_agrees_with_sgd_on_random_studies(seed):
    stream = random_stream(seed)
    options = {"agents": AGENTS, "durations": [1 + seed % 17], "settle": False, "jobs": 1}
    exact = rows_of(ra.compare(stream, learner=ra.Exact(0.1, 3, 0.7), **options))
    for key, row in rows_of(
        ra.compare(stream, learner=ra.SGD(0.1, 3, 0.7), seeds=400, **options)
    ).items():
        assert row["ale"] == pytest.approx(exact[key]["ale"], abs=4.5 * standard_error(row, "ale"))


@pytest.mark.parametrize("baseline", ["itl", "warm"])
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.slow
def test_the_search_finds_what_trying_every_duration_does(seed, baseline):
    options = {"agents": "jtl", "baseline": baseline, "learner": ra.Exact(0.25), "jobs": 1}
    found = critical_of(ra.compare(random_stream(seed), durations=1, **options))["breakeven"]
    every = (
        ra.compare(random_stream(seed), durations=range(1, 2 * (found or 0) + 20), **options)
        .to_frame()
        .filter(agent="jtl")
    )
    changes = np.flatnonzero(np.diff(every["te"].to_numpy() >= 0))
    assert found == (changes[-1] + 1 if len(changes) else None)


def test_the_two_engines_agree_where_hessians_barely_differ():
    optima, hessian = [[1, 2], [0, 1], [2, 2]], np.array([[1, 0.3], [0.3, 0.5]])
    shared, own = (
        ra.compare(
            ra.Quadratic(optima, hessians=h, noise_std=0.4),
            agents=AGENTS,
            learner="exact",
            durations=[7, 10**6],
        )
        for h in (hessian, [hessian, hessian * (1 + 1e-12), hessian])
    )
    for by, key in [("task", "ale"), ("update", "risk")]:
        assert own.to_frame(by)[key].to_list() == pytest.approx(
            shared.to_frame(by)[key].to_list(), rel=1e-6
        )


def test_a_crossing_past_the_durations_run_is_still_found():
    row = critical_of(ra.compare(small_drift(walk_std=0.001), learner="exact", durations=10))
    assert (row["status"], row["breakeven"]) == ("beyond", int(row["asymptotic"]))
    assert row["breakeven"] > 10**5


def test_no_drift_has_no_crossing():
    row = critical_of(ra.compare(small_drift(walk_std=0), learner="exact", durations=[10, 1000]))
    assert (row["status"], row["breakeven"], row["asymptotic"]) == ("ahead", None, None)


def test_refusals():
    assert "cannot run on a table" in refusal("compare", "flights", "--learner", "exact")
    wide = ra.Quadratic(np.zeros((2, 33)), hessians=[np.eye(33), 2 * np.eye(33)])
    with pytest.raises(ra.InputError, match="at most 32 dimensions"):
        ra.compare(wide, learner="exact")
    # In one dimension with single samples, the variance is finite below 2/3.
    with pytest.raises(ra.InputError, match=r"largest stable one is 0\.6666;"):
        ra.compare(ra.Quadratic([[0], [1]]), learner=ra.Exact(0.7, batch_size=1))
