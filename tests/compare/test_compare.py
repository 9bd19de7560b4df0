from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from support import STUDIES, critical_of, drifting_frame, rows_of, small_drift, weekly

import retadapt as ra
from retadapt._compare.critical import critical_duration

THREE_TASKS = next(study for study in STUDIES if study.stem == "three_tasks")


class Scripted:
    """A user's learner whose risk is a bias for replay plus a cost of starting over."""

    def __init__(self, bias=1.0, restart=50.0):
        self.bias, self.restart = bias, restart

    def begin(self, stream, seeds):
        return np.random.default_rng(seeds[0])

    def learn(self, rng, plan, updates):
        risk = self.bias * (len(plan.tasks) > 1) + plan.fresh * self.restart / updates
        return rng, ra.Outcome(risk + 1e-4 * rng.normal() * len(plan.tasks))

    def settle(self, rng, plan):
        return rng, ra.Outcome(self.bias * (len(plan.tasks) > 1))


class FourTasks:
    lengths = (1, 1, 1, 1)


@pytest.mark.parametrize(
    ("learner", "durations", "status", "breakeven", "asymptotic"),
    [
        (Scripted(), [10, 30, 100], "crosses", 50, 50),
        (Scripted(), [3, 10], "beyond", None, 50),
        (Scripted(bias=-1), [10, 100], "ahead", None, None),
        (Scripted(), [100, 300], "behind", None, 50),
        (Scripted(), [50, 100, 300], "behind", None, 50),
        (Scripted(), [10, 50], "undecided", None, 50),
        (Scripted(bias=0, restart=0), [10, 100], "undecided", None, None),
    ],
)
def test_statuses_with_a_users_stream_and_learner(
    learner, durations, status, breakeven, asymptotic
):
    row = critical_of(ra.compare(FourTasks(), learner=learner, durations=durations, jobs=1))
    assert row["status"] == status
    assert row["breakeven"] == (breakeven and pytest.approx(breakeven, rel=0.05))
    assert row["asymptotic"] == (asymptotic and pytest.approx(asymptotic, rel=0.05))


def test_the_summary_says_where_a_loss_is_within_noise():
    result = ra.compare(FourTasks(), learner=Scripted(), durations=[50, 300], jobs=1)
    assert "behind at every duration tried except 50" in " ".join(result.summary().split())


def test_a_crossing_upwards_is_marked():
    rows = [
        SimpleNamespace(agent="a", label="a", duration=n, te=te, te_low=te - 0.1, te_high=te + 0.1)
        for n, te in [(10, -1), (30, 1)]
    ]
    found = critical_duration(rows, np.ones(2), None, exact=False)
    assert (found.status, found.overtakes, found.breakeven) == (
        "crosses",
        True,
        pytest.approx(15),
    )


def test_the_breakeven_interval_holds_the_exact_value():
    row = critical_of(ra.compare(THREE_TASKS, seeds=300))
    assert row["breakeven_low"] < 320.06 < row["breakeven_high"] < 1.2 * row["breakeven_low"]


@pytest.mark.slow
def test_default_durations_bracket_the_crossing():
    assert critical_of(ra.compare("diffusive"))["status"] == "crosses"


def test_results_do_not_depend_on_cores_other_agents_or_other_seeds():
    def by_seed(**options):
        frame = ra.compare(small_drift(), durations=[5, 50], **options).to_frame("seed")
        return frame.filter(pl.col("seed").is_between(3, 5), agent="jtl")

    alone = by_seed(agents="jtl", first_seed=3, seeds=3, jobs=1)
    assert alone.equals(by_seed(agents="decay:2,jtl,window:2", seeds=40, jobs=2))


def test_every_agent_gets_the_same_updates_by_length():
    class Counting(Scripted):
        def learn(self, rng, plan, updates):
            return rng, ra.Outcome(updates, curve=np.arange(updates))

    stream = small_drift(tasks=3, lengths=[1, 0.01, 2.5])
    result = ra.compare(stream, learner=Counting(), durations=10, seeds=2, jobs=1)
    assert result.to_frame("task")["ale"].to_list() == [10, 1, 25] * 4
    assert result.to_frame()["ale"].to_list() == pytest.approx([(10 + 0.01 + 62.5) / 3.51] * 4)
    assert (result.to_frame("update")["risk"] == result.to_frame("update")["update"]).all()


def test_one_seed_has_no_interval_and_no_verdict():
    result = ra.compare(THREE_TASKS, seeds=1)
    assert rows_of(result)["jtl", 10]["te_low"] is None
    assert {row["status"] for row in result.to_dict()["critical"]} == {"undecided"}
    assert result.summary().startswith("No verdict")


def test_without_settling_the_decomposition_is_null():
    result = ra.compare(THREE_TASKS, settle=False)
    row = rows_of(result)["jtl", 10]
    assert (
        row["instability"],
        row["transient"],
        row["settled"],
        critical_of(result)["asymptotic"],
    ) == (None,) * 4


def test_another_baseline_is_run_and_measured_against():
    rows = rows_of(
        ra.compare(small_drift(), agents="jtl", baseline="window:2", durations=20, seeds=4)
    )
    assert rows["jtl", 20]["te"] == pytest.approx(
        rows["window:2", 20]["ale"] - rows["jtl", 20]["ale"]
    )
    assert rows["jtl", 20]["te_over_warm"] == pytest.approx(
        rows["warm", 20]["ale"] - rows["jtl", 20]["ale"]
    )


@pytest.mark.slow
def test_step_sizes_are_chosen_per_duration_on_unreported_seeds():
    grid, options = [0.003, 0.03, 0.3, 9], {"agents": "itl", "durations": [3, 10_000], "seeds": 4}
    result = ra.compare(small_drift(), step_size=grid, **options)
    rows = rows_of(result)
    assert (rows["itl", 3]["step_size"], rows["warm", 10_000]["step_size"]) == (0.3, 0.03)
    assert (
        rows["itl", 3]["ale"]
        == rows_of(ra.compare(small_drift(), step_size=0.3, **options))["itl", 3]["ale"]
    )
    assert "9 diverges" in " ".join(result.notices)
    assert rows_of(ra.compare(small_drift(), step_size=grid[:2], **options))["itl", 3][
        "step_size_at_edge"
    ]
    with pytest.raises(ra.InputError, match="No step size of the grid is stable"):
        ra.compare(small_drift(), step_size=[8, 9], **options)


def test_an_agent_can_bring_its_own_learner():
    slow = ra.Agent("jtl", name="slow", learner=ra.SGD(step_size=0.01))
    mixed = rows_of(
        ra.compare(small_drift(), agents=[slow, "jtl"], step_size=0.2, durations=9, seeds=3)
    )
    plain = rows_of(ra.compare(small_drift(), agents="jtl", step_size=0.01, durations=9, seeds=3))
    assert mixed["slow", 9]["ale"] == plain["jtl", 9]["ale"] != mixed["jtl", 9]["ale"]


def test_a_users_stream_of_quadratics_matches_the_built_in_one():
    class Mine:
        lengths = (1,) * 6

        def draw(self, rng):
            return small_drift().draw(rng)

    mine, built_in = (
        ra.compare(s, durations=9, seeds=3).to_frame()["ale"] for s in (Mine(), small_drift())
    )
    assert mine.to_list() == pytest.approx(built_in.to_list())


def test_row_order_and_frame_library_do_not_matter():
    frame = drifting_frame()
    import pandas as pd

    sources = [
        frame,
        frame.sample(fraction=1, shuffle=True, seed=0),
        pd.DataFrame(frame.to_dict(as_series=False)),
    ]
    first, *others = (ra.compare(weekly(s), durations=9, seeds=2).to_frame() for s in sources)
    assert all(first.equals(other) for other in others)


def test_a_short_period_joins_its_neighbour():
    result = ra.compare(weekly(drifting_frame(4).head(3 * 42 + 5)), durations=2, seeds=2)
    assert result.to_frame("task").filter(agent="jtl")["length"].to_list() == pytest.approx(
        np.array([42, 42, 47]) / (131 / 3)
    )


def test_the_headline_says_that_it_counts_only_clear_wins():
    result = ra.compare(small_drift(), agents="window:2", durations=[1, 100], seeds=6, settle=False)
    assert [bool(row["as_good"]) for row in result.to_dict()["best"]] == [True, False]
    assert "clearly has the lowest risk at 1 of the 2" in " ".join(result.summary().split())
