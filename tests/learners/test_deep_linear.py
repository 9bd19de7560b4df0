from functools import reduce

import numpy as np
import pytest
from support import cli_json, refusal, rows_of, standard_error

import retadapt as ra
from retadapt import DeepLinear, Teacher

FIRST = ra.Plan(0, np.array([0]), np.array([1.0]))


@pytest.mark.parametrize("depth", [2, 3, 4])
@pytest.mark.parametrize("parametrisation", ["ntk", "mup"])
def test_updates_follow_the_numerical_gradient_of_the_definition(parametrisation, depth):
    spectrum, optimum, width = np.array([1, 0.5, 0.2]), np.array([0.5, -0.3, 0.8]), 4
    # Additive noise of size 0 gives the exact gradient.
    stream = ra.Quadratic([optimum] * 2, spectrum=spectrum, noise="additive")
    learner = DeepLinear(parametrisation, depth, width, step_size=0.05)
    state, rich = learner.begin(stream, (1,)), width if parametrisation == "mup" else 1
    weights, risks = state.weights[0].copy(), []

    def risk(weights):
        parts = np.split(weights, 3 * width + width**2 * np.arange(depth - 1))
        layers = [part.reshape(-1, width if i else 3) for i, part in enumerate(parts)]
        theta = reduce(lambda below, w: w @ below / np.sqrt(w.shape[1]), layers, np.eye(3))[0]
        return spectrum @ (theta / np.sqrt(rich) - optimum) ** 2 / 2

    for _ in range(5):
        risks.append(risk(weights))
        nudges = 1e-6 * np.eye(len(weights))
        gradient = np.array([risk(weights + n) - risk(weights - n) for n in nudges]) / 2e-6
        weights = weights - 0.05 * rich * 3 / depth * gradient
    assert learner.learn(state, FIRST, 5)[1].risk == pytest.approx(np.mean(risks))
    assert state.weights[0] == pytest.approx(weights, abs=1e-7)


@pytest.mark.slow
def test_a_wide_lazy_network_is_the_exact_linear_learner():
    stream = Teacher(tasks=4, spectrum=[1, 0.6, 0.4, 0.3], walk_std=0.3)
    lazy, exact = (
        rows_of(ra.compare(stream, agents="jtl", learner=learner, durations=15, seeds=400, jobs=1))
        for learner in (
            DeepLinear("ntk", width=300, step_size=0.2, settle_updates=300),
            ra.Exact(0.2, init_std=0.5),
        )
    )
    for key, row in lazy.items():
        for figure in ("ale", "stationary"):
            slack = 4 * standard_error(row, figure) + 0.01 * exact[key][figure]
            assert abs(row[figure] - exact[key][figure]) < slack


def test_features_move_less_with_width_only_under_ntk():
    def movement(parametrisation, width):
        learner = DeepLinear(parametrisation, width=width)
        state = learner.begin(Teacher(), tuple(range(8)))
        before = state.weights.copy()
        return np.std(learner.learn(state, FIRST, 200)[0].weights - before)

    assert movement("ntk", 1024) / movement("ntk", 64) == pytest.approx(0.25, rel=0.3)
    assert movement("mup", 1024) / movement("mup", 64) == pytest.approx(1, rel=0.15)


def test_the_built_in_and_a_study_file_run(tmp_path):
    quick = ["--durations", 30, "--seeds", 2, "--no-settle", "--jobs", 1]
    assert "'mup'" in str(cli_json("compare", "deep-linear", *quick)["settings"]["learner"])
    (study := tmp_path / "study.toml").write_text(
        '[stream]\nkind = "deep-linear"\ntasks = 3\ntrend = 0.1\n[learner]\nkind = "ntk"\ndepth = 3'
    )
    settings = cli_json("compare", study, *quick)["settings"]
    assert "'ntk'" in str(settings["learner"])
    assert (settings["stream"]["kind"], settings["stream"]["trend"]) == ("deep-linear", 0.1)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["flights", "--learner", "mup"], "not for tables"),
        (["cartpole", "--learner", "mup"], "--learner dqn"),
        (["deep-linear", "--step-size", 0.9, "--durations", 200], "try --step-size 0.2"),
        (["deep-linear", "--step-size", 5], "diverges"),
        (["deep-linear", "--agents", "predictive"], "--learner sgd"),
    ],
)
def test_refusals(arguments, words):
    assert words in refusal("compare", *arguments, "--jobs", 1)


@pytest.mark.parametrize(
    "settings", [{"parametrisation": "sp"}, {"depth": 1}, {"width": 0}, {"step_size": -1}]
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(ra.InputError, match=next(iter(settings))):
        DeepLinear(**settings)
