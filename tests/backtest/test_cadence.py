"""Cadences side by side, their costs, and a deployed model that keeps to one."""

import itertools
import pickle
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from support import drifting_frame, rows_of, weekly

import retadapt as ra
from benchmarks.advice import generated
from retadapt._backtest.decision import least_cost

WEEKS = {"time": "when", "period": "1w"}
TREE = DecisionTreeRegressor(max_depth=3)


def entries(result):
    return {(row["agent"], row["refit_every"]): row for row in result.to_dict()["cadences"]}


@pytest.mark.slow
@pytest.mark.parametrize(("learner", "cadences"), [(None, "2w,1w,3"), (TREE, [4, 2, 3])])
def test_each_cadence_equals_a_run_of_its_own(learner, cadences):
    table = weekly(drifting_frame(14))
    options = {
        "learner": learner,
        "agents": "window:2,jtl+correct,predictive",
        "refit_cost": 3,
        "jobs": 1,
    }
    together = ra.backtest(table, refit_every=cadences, **options)
    for place, every in enumerate(together.to_dict()["settings"]["refit_every"]):
        alone = ra.backtest(table, refit_every=every, **options)
        for key, row in entries(alone).items():
            assert [entries(together)[key][k] for k in ("score", "fits", "cost")] == pytest.approx(
                [row["score"], row["fits"], row["cost"]], rel=1e-9
            )
            assert row["cost"] == pytest.approx(row["score"] * 12 * 42 + 3 * row["fits"])
        if not place:
            assert together.to_frame()["gain_low"].to_list() == pytest.approx(
                alone.to_frame()["gain_low"].to_list()
            )


def test_four_cadences_need_the_fits_of_one():
    table, options = weekly(drifting_frame()), {"learner": TREE, "agents": "decay:2", "jobs": 1}
    one, four = (
        ra.backtest(table, refit_every=c, **options).to_frame("fit").height
        for c in (1, [1, 2, 4, 8])
    )
    assert one == four == 20


def test_predictive_also_retrains_when_history_has_doubled():
    found = entries(ra.backtest(weekly(drifting_frame(20)), agents="predictive", refit_every=16))
    assert (found["jtl", 16]["fits"], found["predictive", 16]["fits"]) == (
        len([2, 18]),
        len([2, 4, 8, 16, 18]),
    )


def losses_by_fit(frame):
    """Each model's squared error in every later week, by a plain loop."""
    x, y, weeks = frame["a", "b", "c"].to_numpy(), frame["y"].to_numpy(), len(frame) // 42
    models = {at: LinearRegression().fit(x[: 42 * at], y[: 42 * at]) for at in range(2, weeks)}
    return {
        at: ((model.predict(x) - y) ** 2).reshape(weeks, 42).sum(axis=1)
        for at, model in models.items()
    }


def test_ages_and_the_least_cost_match_a_plain_loop():
    frame = drifting_frame(9, walk=0.5).drop("shop")
    options = {
        "learner": LinearRegression(),
        "agents": "jtl",
        "refit_cost": 40,
        "loss_cost": 2,
        "jobs": 1,
    }
    data, loss = (
        ra.backtest(weekly(frame), refit_every=[1, 7], **options).to_dict(),
        losses_by_fit(frame),
    )
    plans = [[2, *rest] for size in range(7) for rest in itertools.combinations(range(3, 9), size)]
    costs = [
        40 * len(plan) + 2 * sum(loss[max(at for at in plan if at <= k)][k] for k in range(2, 9))
        for plan in plans
    ]
    assert (data["costs"]["least"], data["costs"]["least_fits"]) == (
        pytest.approx(min(costs)),
        len(plans[np.argmin(costs)]),
    )
    aged, fresh = (sum(loss[k - age][k] for k in range(5, 9)) for age in (3, 0))
    assert data["ages"][3]["worse"] == pytest.approx(aged / fresh - 1)
    assert data["ages"][3]["corrected"] < data["ages"][3]["worse"]


@given(st.integers(0, 9999), st.integers(1, 7), st.integers(1, 7), st.floats(0, 3))
def test_the_least_cost_equals_brute_force(seed, periods, ages, price):
    losses = np.random.default_rng(seed).exponential(size=(periods, ages))
    totals = []
    for refits in itertools.product([False, True], repeat=periods - 1):
        age = list(itertools.accumulate(refits, lambda old, new: 0 if new else old + 1, initial=0))
        if max(age) < ages:
            totals.append(price * age.count(0) + losses[range(periods), age].sum())
    assert least_cost(losses, price)[0] == pytest.approx(min(totals))


@pytest.mark.slow
def test_the_cadence_slows_as_retraining_gets_dearer_and_holds_within_its_range():
    table, options = (
        generated(0, walk_std=0.1),
        {"agents": "decay:1,decay:4", "refit_every": [1, 2, 4, 8]},
    )
    runs = {
        price: ra.backtest(table, refit_cost=price, **options).to_dict() for price in (0, 15, 1000)
    }
    cadences = [data["policy"]["refit_every"] for data in runs.values()]
    assert cadences[0] == 1 < cadences[1] < cadences[2] == 8
    for price, data in runs.items():
        costs = data["costs"]
        assert costs["holds_from"] <= price <= (costs["holds_to"] or np.inf)
        assert costs["least"] <= costs["policy"] <= costs["baseline"]
    assert runs[0]["costs"]["holds_to"] < 1000


def test_without_a_price_it_is_the_rarest_cadence_that_loses_little():
    options = {"agents": "decay:1", "refit_every": [1, 2, 4, 8]}
    assert ra.backtest(generated(0), **options).policy.refit_every == 8
    assert ra.backtest(generated(0, walk_std=0.3), **options).policy.refit_every == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"refit_cost": 1, "metric": "rmse"}, "sum over rows, and rmse is not"),
        ({"refit_cost": -1}, "at least 0"),
        ({"refit_cost": 1, "loss_cost": -1}, "above 0"),
        ({"loss_cost": 2}, "price of a retraining"),
        ({"refit_every": "10d"}, "not a whole number of periods of 1 week"),
        ({"refit_every": "1mo"}, "as in refit_every=4"),
        ({"refit_every": [1, 30]}, "longer than the history, which has 10"),
        ({"refit_every": "1,0"}, "at least 1"),
        ({"refit_every": "1.5"}, "whole counts"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ra.InputError, match=message):
        ra.backtest(weekly(drifting_frame()), **options)


def test_one_count_longer_than_the_history_never_retrains_and_says_so():
    result = ra.backtest(weekly(drifting_frame()), agents="jtl", refit_every=30)
    assert len(result.to_dict()["fits"]) == 1
    assert any("never retrained" in notice for notice in result.notices)


def xy(frame, weeks):
    return frame.head(42 * weeks).drop("y"), frame["y"].head(42 * weeks)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learner", "memory", "timing"),
    [
        ("ridge", "predictive", {}),
        ("ridge", "jtl+time+correct", {"horizon": 2}),
        (TREE, "predictive", {"delay": "9d"}),
        (TREE, "predictive", {"horizon": 3}),
        (TREE, "decay:2+time", {"horizon": 2}),
        (DecisionTreeClassifier(max_depth=3), "window:4+correct", {}),
    ],
)
def test_a_model_updated_week_by_week_predicts_what_its_backtest_did(learner, memory, timing):
    classifies, ahead = isinstance(learner, DecisionTreeClassifier), timing.get("horizon", 1) - 1
    frame, options = drifting_frame(16, classes=2 * classifies), {"refit_every": 3, **timing}
    result = ra.backtest(
        weekly(frame), learner=learner, agents=memory, keep_predictions=True, jobs=1, **options
    )
    rows = result.to_frame("row")
    start = rows["row"][0] // 42 - ahead + 3
    model = (ra.AdaptiveClassifier if classifies else ra.AdaptiveRegressor)(
        learner, memory=memory, **WEEKS, **options
    )
    refits = []
    for week in [*range(start, 12), 15 - ahead]:
        model = pickle.loads(pickle.dumps(model.update(*xy(frame, week))))
        coming = frame.slice(42 * (week + ahead), 42).drop("y")
        got = model.predict_proba(coming)[:, 1] if classifies else model.predict(coming)
        want = rows.filter(pl.col("row") // 42 == week + ahead)[memory].to_numpy()
        np.testing.assert_allclose(got, want, rtol=1e-7, atol=1e-9)
        refits.append(model.refitted_)
    assert all(refits[:-1:3])
    assert not all(refits)


@pytest.mark.slow
def test_auto_deploys_the_policy_that_was_backtested():
    frame = drifting_frame(19, walk=0.6)
    options = {"agents": "decay:2,predictive", "refit_every": [1, 4]}
    model = ra.AdaptiveRegressor(TREE, memory="auto", **WEEKS, **options).fit(*xy(frame, 18))
    assert model.policy_ == model.backtest_.to_dict()["policy"]
    assert (model.memory_, model.policy_.refit_every) == ("predictive", 4)
    whole = ra.backtest(weekly(frame), learner=TREE, agents="predictive", refit_every=4, jobs=1)
    errors = (
        pickle.loads(pickle.dumps(model)).predict(frame.tail(42)) - frame["y"].tail(42).to_numpy()
    )
    assert np.mean(errors**2) == pytest.approx(
        rows_of(whole)["predictive"]["by_period"][-1]["score"]
    )


@pytest.fixture
def deployed():
    frame = drifting_frame()
    model = ra.AdaptiveRegressor("ridge", memory="jtl+correct", refit_every=2, **WEEKS)
    return frame, model.fit(*xy(frame, 8))


def test_update_says_what_it_did_and_why(deployed):
    frame, model = deployed
    said = [model.update(*xy(frame, weeks)).status_ for weeks in (8, 9, 10)]
    assert said == [
        "Nothing to do: no whole week has passed since the last call.",
        "Moved the corrections and blend weights. The next retraining is due in 1 week.",
        "Retrained, as is due every 2 weeks.",
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.drop("b"), "differ in 'b'"),
        (lambda f: f.with_columns(d=pl.col("b") ** 2), "differ in 'd'"),
        (lambda f: f.with_columns(b=pl.col("shop")), "differ in 'b'"),
        (lambda f: f.tail(-42), "less history than before"),
        (lambda f: f.head(7 * 42), "less history than before"),
    ],
)
def test_a_refused_update_leaves_the_model_as_it_was(deployed, change, message):
    frame, model = deployed
    before = model.predict(frame)
    with pytest.raises(ra.InputError, match=message):
        model.update(change(frame).drop("y"), change(frame)["y"])
    assert model.predict(frame).tolist() == before.tolist()


def test_a_model_that_fails_in_an_update_stays_as_it_was():
    frame = drifting_frame().drop("shop")
    model = ra.AdaptiveRegressor(
        DecisionTreeRegressor(criterion="poisson"), memory="jtl+correct", metric="mse", **WEEKS
    )
    X, y = xy(frame, 9)
    model.fit(X.head(-42), y.abs().head(-42))
    before = pickle.dumps(model.predict(X)), model.status_
    with pytest.raises(ra.InputError, match="negative"):
        model.update(X, y)
    assert (pickle.dumps(model.predict(X)), model.status_) == before
    assert model.update(X, y.abs()).refitted_


def test_update_takes_any_container_order_of_columns_and_order_of_levels(deployed):
    frame, model = deployed
    want = pickle.loads(pickle.dumps(model)).update(*xy(frame, 9)).predict(frame.tail(42))
    # A row of no weight in the errors, whose level now comes first.
    first = (
        frame.filter(pl.col("shop") != frame["shop"][0]).head(1).with_columns(when=frame["when"][0])
    )
    X = pd.DataFrame(pl.concat([first, frame.head(9 * 42)]).to_dict(as_series=False))
    model.update(X[["shop", "c", "b", "a", "when"]], X["y"])
    assert not model.refitted_
    assert model.predict(frame.tail(42)) == pytest.approx(want, abs=0.03)


def test_a_new_class_or_earlier_rows_retrain_at_once():
    frame = drifting_frame(classes=2)
    model = ra.AdaptiveClassifier("logistic", memory="jtl+correct", refit_every=8, **WEEKS)
    model.fit(*xy(frame.tail(-42), 6))
    assert "earlier periods have changed" in model.update(*xy(frame, 8)).status_
    grown = frame.with_columns(
        y=pl.when(pl.col("when") > frame["when"][8 * 42 + 30]).then(pl.lit("a")).otherwise("y")
    )
    assert "classes have changed" in model.update(*xy(grown, 9)).status_
    assert model.predict_proba(frame.head(3)).shape == (3, 3)


def test_weeks_run_on_from_the_day_of_the_fit():
    frame = drifting_frame().with_columns(pl.col("when") + timedelta(days=3))
    model = ra.AdaptiveRegressor("ridge", memory="window:2", **WEEKS).fit(*xy(frame, 8))
    model.update(frame.head(9 * 42 + 20).drop("y"), frame["y"].head(9 * 42 + 20))
    fresh = ra.AdaptiveRegressor("ridge", memory="window:2", **WEEKS).fit(*xy(frame, 9))
    assert model.predict(frame) == pytest.approx(fresh.predict(frame))
