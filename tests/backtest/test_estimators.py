import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator
from support import drifting_frame, rows_of, weekly

import retadapt as ra

WEEKS = {"time": "when", "period": "1w"}


@pytest.mark.parametrize(
    "estimator",
    [ra.AdaptiveRegressor(), ra.AdaptiveRegressor(Ridge(), memory="jtl"), ra.AdaptiveClassifier()],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert len(results) > 40
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


def test_fit_backtests_and_refits_by_the_same_rule():
    frame = drifting_frame(20, walk=0.6).drop("shop").head(-9)
    model = ra.AdaptiveRegressor(Ridge(), **WEEKS).fit(frame.drop("y"), frame["y"])
    result = ra.backtest(weekly(frame), learner=Ridge(), jobs=1)
    assert model.memory_ == result.recommended != "jtl"
    by_hand = Ridge().fit(frame["a", "b", "c"], frame["y"], sample_weight=result.weights(frame))
    assert model.predict(frame.drop("y")) == pytest.approx(by_hand.predict(frame["a", "b", "c"]))


@pytest.mark.parametrize("learner", ["ridge", "boosting"])
def test_the_printed_line_deploys_what_was_backtested(learner):
    frame = drifting_frame(walk=1).with_columns(
        w=pl.col("c").abs(), a=pl.when(pl.col("b") < 1).then("a").otherwise(-200)
    )
    table = weekly(frame, weight="w", calendar="weekday", missing=-200, drop="c")
    result = ra.backtest(
        table, learner=learner, agents="decay:2", baseline="decay:2", delay="2d", score_last=1
    )
    past, last = frame.head(-42), frame.tail(42)
    names = {"ra": ra, "X": past.drop("y"), "y": past["y"]}
    exec(result.summary().splitlines()[-1], names)
    errors = (names["model"].predict(last.drop("y", "w")) - last["y"].to_numpy()) ** 2
    assert np.average(errors, weights=last["w"]) == pytest.approx(
        rows_of(result)["decay:2"]["score"]
    )


@pytest.mark.parametrize("learner", ["logistic", None])
def test_a_classifier_in_a_pipeline_survives_cloning_pickling_and_new_categories(learner):
    frame = pd.DataFrame(drifting_frame(rows=200, classes=3, walk=0.1).to_dict(as_series=False))
    x, y = frame.drop(columns="y"), frame["y"].where(frame.index > 3, "gone")
    pipeline = clone(
        make_pipeline(
            FunctionTransformer(), ra.AdaptiveClassifier(learner, memory="window:4", **WEEKS)
        )
    )
    stored = pickle.dumps(pipeline.fit(x, y))
    model = pickle.loads(stored)
    shares = model.predict_proba(x.tail(5).assign(shop="unheard of", a=np.nan))
    assert (list(model.classes_), shares[:, 0].max()) == (["gone", "p", "q", "r"], 0)
    assert shares.sum(axis=1) == pytest.approx(1)
    assert model.score(x.tail(200), y.tail(200)) > 0.6
    assert len(stored) < 8000


def test_without_time_rows_are_cut_in_order():
    frame = drifting_frame(30, walk=0.6)
    x = frame["a", "b", "c"].to_numpy()
    assert ra.AdaptiveRegressor().fit(x, frame["y"]).memory_ != "jtl"
    short = ra.AdaptiveRegressor().fit(x[:100], frame["y"][:100])
    assert (short.memory_, short.backtest_) == ("jtl", None)


def test_a_calendar_period_is_never_guessed():
    frame = drifting_frame()
    with pytest.raises(ValueError, match="give the period"):
        ra.AdaptiveRegressor(time="when").fit(frame.drop("y"), frame["y"])


def test_named_agents_and_baselines_are_deployed():
    frame, short = drifting_frame(weeks=20, walk=1), ra.Agent("window:1", name="short")
    for options in ({"agents": short}, {"agents": "jtl", "baseline": short}):
        model = ra.AdaptiveRegressor("ridge", time="when", period="1w", **options)
        assert model.fit(frame.drop("y"), frame["y"]).memory_ == "short"
