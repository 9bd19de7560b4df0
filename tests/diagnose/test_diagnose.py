import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import FIXTURES, WEEKLY, cli, cli_json, drifting_frame, refusal, weekly

import retadapt as ra
from benchmarks.diagnose import REGIMES, effects_of, table_of


@pytest.mark.parametrize("classes", [0, 2, 4])
@pytest.mark.parametrize("regime", REGIMES)
def test_the_regime_is_named(regime, classes):
    result = ra.diagnose(table_of(effects_of(regime, 0.3, 4), 4, classes=classes))
    assert (result.regime, result.cycle) == (regime, 7 if regime == "periodic" else None)
    assert result.to_dict()["changes"] == []


@pytest.mark.parametrize("name", REGIMES[1:])
def test_built_in_streams_are_what_they_are_called(name):
    found = cli_json("diagnose", name)
    assert (found["format"], found["kind"], found["regime"]) == (1, "diagnose", name)
    assert found["cycle"] == (4 if name == "periodic" else None)
    assert ra.Agent(found["memory"]).name == found["memory"]


def test_a_cycle_is_found_beside_a_trend_and_need_not_be_whole():
    time = np.arange(60)[:, None]
    effects = effects_of("linear", 0.6, 0) + 0.2 * np.sin(2 * np.pi * time / 7.5 + np.arange(8))
    result = ra.diagnose(table_of(effects, 0))
    assert (result.regime, result.cycle) == ("linear", 7.5)


def still_frames():
    rng = np.random.default_rng(0)
    time = np.arange(4000)
    x, noise = rng.normal(size=(2, 4000))
    shop = np.array(list("abcd"))[time // 1000]
    return {
        "features move": {"x": x + time / 500, "y": 2 * (x + time / 500) + noise},
        "noise grows": {"x": x, "y": x + noise * (1 + time / 400)},
        "heavy tails": {"x": x, "y": x + rng.standard_t(2, 4000)},
        "levels come and go": {"x": x, "shop": shop, "y": x + (shop == "b") + noise},
        "gaps and copies": {"x": np.where(time % 7, x, np.nan), "z": x, "one": x * 0, "y": noise},
        "a rhythm within periods": {"x": x, "y": x + (time % 100 > 70) + noise},
        "no noise": {"x": x, "y": 3 * x},
        "constant": {"x": x, "y": 0 * x},
        "no features": {"y": noise},
        "separable": {"x": x, "y": x > 0},
        "rare class": {"x": x, "y": x + noise > 3.3},
    }


@pytest.mark.parametrize("case", still_frames())
def test_no_drift_is_stationary(case):
    task = "regression" if case == "constant" else None
    result = ra.diagnose(ra.Table(still_frames()[case], target="y", period="100rows", task=task))
    assert (result.regime, result.memory, result.exponent) == ("stationary", "jtl", None)


def test_near_copies_and_fixed_optima_are_stationary():
    copies = table_of(effects_of("stationary", 0, 0), 0, likeness=0.95)
    for source in (copies, ra.Drift(tasks=20, spectrum=[1, 2], start_std=1)):
        assert ra.diagnose(source).regime == "stationary"


def test_units_and_offsets_do_not_matter():
    frame = drifting_frame(weeks=20)
    moved = frame.with_columns(y=1e6 * pl.col("y") + 1e9, a=pl.col("a") / 1000 - 5)
    before, after = (ra.diagnose(weekly(f)) for f in (frame, moved))
    assert (before.regime, before.memory) == (after.regime, after.memory)
    assert after.to_frame()["displacement"].to_numpy() == pytest.approx(
        1e12 * before.to_frame()["displacement"].to_numpy(), rel=1e-4
    )


@settings(max_examples=25)
@given(
    weeks=st.integers(2, 14),
    rows=st.integers(10, 30),
    classes=st.sampled_from([0, 2, 5]),
    walk=st.sampled_from([0, 0.3, 5]),
)
def test_any_small_table_gets_an_answer(weeks, rows, classes, walk):
    result = ra.diagnose(weekly(drifting_frame(weeks, rows, walk, classes)))
    assert (result.regime is None) == (weeks < 8) == ("Too few periods" in result.summary())
    assert result.to_frame("pair")["loss"].is_finite().sum() == weeks**2
    if result.regime:
        assert sum(result.to_dict()["probabilities"].values()) == pytest.approx(1)


def test_a_thin_period_is_left_out_and_keeps_its_place():
    frame = drifting_frame(weeks=12).with_row_index()
    result = ra.diagnose(weekly(frame.filter(~pl.col("index").is_between(130, 167)).drop("index")))
    assert "Left out 1 period of under 10 rows." in result.notices
    assert result.to_frame()["pairs"][0] == 9


def test_many_classes_are_pooled_to_stay_cheap():
    rng = np.random.default_rng(0)
    columns = {f"x{i}": rng.normal(size=1600) for i in range(9)}
    y = rng.integers(40, size=1600)
    result = ra.diagnose(
        ra.Table({**columns, "y": y}, target="y", period="200rows", task="classification")
    )
    assert "To keep each fit cheap, the 11 rarest classes count as one." in result.notices
    assert result.regime == "stationary"


@pytest.mark.slow
@pytest.mark.parametrize("weeks", [3, 12])
def test_the_command_saves_a_run_that_opens_again(tmp_path, weeks):
    drifting_frame(weeks).write_csv(path := tmp_path / "table.csv")
    arguments = ["diagnose", path, *WEEKLY, "--out", tmp_path / "run"]
    printed = cli(*arguments).stdout
    assert printed == cli(*arguments).stdout == cli("report", tmp_path / "run").stdout
    assert printed.strip() == ra.load(tmp_path / "run").summary()
    assert "another run" in refusal(*arguments, "--drop", "a")


def test_a_study_gives_its_stream_and_learner():
    found = cli_json("diagnose", FIXTURES / "studies" / "periodic.toml")
    assert (found["regime"], found["cycle"]) == ("periodic", 3)
    assert found["settings"]["learner"] == {"step_size": 0.2, "batch_size": 4, "init_std": 0.5}


def test_refusals():
    class Images:
        lengths = (1, 1)

    with pytest.raises(ra.InputError, match="not Images"):
        ra.diagnose(Images())
    with pytest.raises(ra.InputError, match="Wrap a frame in Table"):
        ra.diagnose(drifting_frame())
    with pytest.raises(ra.InputError, match=r"Too few periods.*longer period"):
        ra.diagnose(weekly(drifting_frame(rows=5)))
    assert "is for tables" in refusal("diagnose", "linear", "--target", "y")


@pytest.mark.parametrize(
    ("name", "order", "rate"),
    [("bounded", "1", 1), ("periodic", "1", 1), ("diffusive", "k", 40), ("linear", "k²", 1600)],
)
def test_the_growth_rate_is_that_of_the_regime_at_the_last_task(name, order, rate):
    result = ra.diagnose(name)
    assert (result.to_dict()["growth_order"], result.growth_rate) == (order, rate)
    assert f"ψ(k) = {order}\n" in result.summary()


def test_too_few_tasks_have_no_growth_rate_and_few_examples_get_a_notice():
    result = ra.diagnose(ra.Drift(tasks=5, spectrum=[1, 2], walk_std=1, samples=20))
    assert result.growth_rate is None
    assert any("With 20 a task, a longer memory may do better" in n for n in result.notices)
    with pytest.raises(ra.InputError, match="is for streams of images or texts"):
        ra.diagnose("linear", pretrained="any")
