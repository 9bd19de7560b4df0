"""The report's sentences say what the numbers say, and its line deploys what was backtested."""

import html
import re

import numpy as np
import polars as pl
import pytest
from support import FIXTURES, drifting_frame, weekly

import retadapt as ra

AWKWARD = "<script>$x_1$[red]"


def prose(result):
    return " ".join(result.summary().split())


def altered(result, **changes):
    frames = {name: result.to_frame(name) for name in result.to_dict()["frames"]}
    return ra.BacktestResult(result.to_dict() | changes, frames)


def numbers(pattern, result):
    found = re.search(pattern, prose(result))
    assert found, (pattern, prose(result))
    return [float(text.replace(",", "")) for text in found.groups()]


@pytest.fixture(scope="module")
def priced():
    table = weekly(drifting_frame(16, walk=0.5).rename({"a": AWKWARD}))
    return ra.backtest(table, agents="jtl+correct", refit_every="1,3", refit_cost=5, jobs=1)


def test_the_figures_in_the_sentences_are_the_records(priced):
    data, number = priced.to_dict(), r"([\d,.]*\d)"
    policy, costs = data["policy"], data["costs"]
    worst = min(data["followed"]["by_period"], key=lambda period: period["policy_gain"])
    assert f"the week of {worst['start']}, it was" in prose(priced)
    for pattern, expected in {
        "gave N% lower squared error .*? interval: N%(?: higher)? to N% lower": [
            100 * abs(policy[key]) for key in ("gain", "gain_low", "gain_high")
        ],
        "it was N% worse": [-100 * worst["policy_gain"]],
        "would have given N% lower": [100 * data["followed"]["gain"]],
        "After N weeks .*? is N% worse": [2, 100 * data["ages"][2]["worse"]],
        "cost N, against the baseline's N:": [costs["policy"], costs["baseline"]],
        "would have cost about N": [costs["least"]],
    }.items():
        assert numbers(pattern.replace("N", number), priced) == pytest.approx(expected, abs=0.51)
    assert not re.search("jtl|agent|memory", prose(priced).partition("Every option")[0])


@pytest.mark.parametrize(
    ("rises", "gains", "words"),
    [
        (True, (0.2, 0.1, 0.3), "20% higher .*10% to 30% higher"),
        (True, (-0.2, -0.3, -0.1), "20% lower .*10% to 30% lower"),
        (True, (0.2, -0.1, 0.4), "20% higher .*10% lower to 40% higher"),
        (False, (-0.2, -0.4, 0.1), "20% higher .*40% higher to 10% lower"),
    ],
)
def test_a_gain_is_worded_by_the_metrics_direction(priced, rises, gains, words):
    policy = dict(priced.policy) | dict(zip(("gain", "gain_low", "gain_high"), gains, strict=True))
    assert re.search(
        f"gave {words}", prose(altered(priced, policy=policy, greater_is_better=rises))
    )


def test_too_little_is_not_no_gain_and_a_tiny_correction_is_no_drift(priced):
    for evidence in ("too_little", "no_gain"):
        text = prose(altered(priced, policy=dict(priced.policy) | {"evidence": evidence}))
        assert ("too little data" in text) == (evidence == "too_little")
        assert ("nothing to gain" in text) == (evidence == "no_gain")
    assert "Nothing moved" not in prose(priced)
    drift = priced.to_dict()["drift"] | {"gain": 0.002}
    assert "Nothing moved" in prose(altered(priced, drift=drift))


def test_a_features_name_stays_text(priced):
    page = priced._page()
    assert f"the effect of '{AWKWARD}'" in prose(priced)
    assert html.escape(AWKWARD) in page.partition("<svg")[2]
    assert "<script>" not in page + priced._repr_html_()


def test_the_line_deploys_a_corrected_quantile():
    frame = drifting_frame(14).with_columns(y=pl.col("y") + pl.int_range(pl.len()) / 40)
    options = {"metric": "pinball:0.8", "score_last": 9, "keep_predictions": True, "jobs": 1}
    result = ra.backtest(weekly(frame), agents="jtl+correct", **options)
    line, past = result.summary().splitlines()[-1], frame.head(-42)
    assert "metric='pinball:0.8', score_last=9, memory='jtl+correct'" in line
    # With the last week held back, one period fewer has been scored.
    names = {"ra": ra, "X": past.drop("y"), "y": past["y"]}
    exec(line.replace("score_last=9", "score_last=8"), names)
    expected = result.to_frame("row")["jtl+correct"].tail(42).to_numpy()
    np.testing.assert_allclose(names["model"].predict(frame.tail(42).drop("y")), expected)


def test_an_update_opens_with_what_changed(tmp_path):
    frame, options = drifting_frame(12, walk=1), {"out": tmp_path, "update": True, "jobs": 1}
    ra.backtest(weekly(frame.head(4 * 42)), agents="window:1", **options)
    text = prose(ra.backtest(weekly(frame), agents="window:1", **options))
    assert text.startswith("The advice has changed. The last run's was to train on all history")
    assert "Added: 8 weeks (the first 2024-01-29, the last 2024-03-18)" in text
    assert "<td>2024-01-22</td><td>all history</td>" in (tmp_path / "report.html").read_text()


def test_an_old_run_names_its_model_table_and_advice():
    assert prose(ra.load(FIXTURES / "format-1" / "backtest")).startswith(
        "Backtest of ridge regression, predicting 'air_time' in flights (21,016 rows, 12 months). "
        "Keep training on all history, and retrain every 2 months."
    )


def test_advice_that_never_left_the_baseline_gains_exactly_nothing():
    result = ra.backtest(weekly(drifting_frame(40, 200, walk=0)), jobs=1)
    assert result.to_dict()["followed"]["gain"] == 0
    assert "kept the baseline throughout" in " ".join(result.summary().split())
