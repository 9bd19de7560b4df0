"""`diagnose` on images and texts, through frozen features."""

import numpy as np
import pytest
from support import cli_json

import retadapt as ra
from benchmarks.diagnose import REGIMES, effects_of

torch = pytest.importorskip("torch")
from retadapt.torch import Datasets, Permuted, Rotated, Shuffled, Swapped, Texts  # noqa: E402


def embedded(effects, seed, rows=200, in_order=False):
    """Two classes with drifting effects, whose 8 causes are spread over images of 20×20 pixels."""
    rng = np.random.default_rng(seed)
    patterns, tasks = rng.normal(size=(effects.shape[1], 400)), []
    for effect in effects:
        causes = rng.normal(size=(rows, len(effect)))
        y = (causes @ effect + rng.normal(size=rows) > 0).astype(np.int64)
        order = np.argsort(y) if in_order else np.arange(rows)
        pair = (causes @ patterns).reshape(rows, 1, 20, 20).astype(np.float32)[order], y[order]
        tasks.append((pair, (pair[0][:2], pair[1][:2])))
    return Datasets(tasks)


@pytest.mark.parametrize("regime", REGIMES)
def test_the_regime_is_named_through_pixels_even_if_sorted_by_class(regime):
    result = ra.diagnose(embedded(effects_of(regime, 0.4, 4, periods=40), 4, in_order=True))
    assert (result.regime, result.cycle) == (regime, 7 if regime == "periodic" else None)
    assert any("8 principal components of pixels at 16×16" in note for note in result.notices)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "dial", "regime", "cycle"),
    [
        (Rotated, {"degrees": 0}, "stationary", None),
        (Shuffled, {"cycle": 3}, "periodic", 3),
        (Permuted, {"box": 6}, "bounded", None),
        (Swapped, {"cycle": 4}, "periodic", 4),
    ],
)
def test_built_in_image_streams_drift_as_they_are_built_to(kind, dial, regime, cycle):
    result = ra.diagnose(kind(tasks=16, train_size=300, **dial))
    assert (result.regime, result.cycle) == (regime, cycle)


@pytest.mark.slow
def test_the_command_reads_an_image_stream_and_saves_it(tmp_path):
    (study := tmp_path / "study.toml").write_text('[stream]\nkind = "rotated"')
    found = cli_json("diagnose", study, "--out", tmp_path / "run")
    near, *_, far = (row["displacement"] for row in found["displacement"])
    assert far > 3 * near > 0
    assert ra.load(tmp_path / "run").to_dict() == found


def test_words_that_change_their_meaning_are_an_abrupt_change():
    rng = np.random.default_rng(0)
    praised, late = rng.random(1600) < 0.5, np.arange(1600) >= 1000
    nouns = rng.choice(["film", "plot", "cast", "score"], 1600)
    reviews = {
        "words": [f"{'sick' if p else 'flat'} {n}" for p, n in zip(praised, nouns, strict=True)],
        "mood": np.where((praised == late) ^ (rng.random(1600) < 0.1), "good", "bad"),
    }
    found = ra.diagnose(Texts(reviews, text="words", target="mood", period="100rows")).to_dict()
    assert [change["start"] for change in found["changes"]] == [11]
    with pytest.raises(ra.InputError, match="for a language model"):
        ra.diagnose(Texts(reviews, text="words", period="100rows"))


@pytest.mark.slow
def test_a_named_model_gives_the_features(tmp_path):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[12], depths=[1])
    transformers.ResNetModel(config).save_pretrained(tmp_path / "model")
    stream, out = Shuffled(tasks=12, cycle=3, side=16, train_size=300), tmp_path / "run"
    result = ra.diagnose(stream, pretrained=str(tmp_path / "model"), out=out)
    assert (result.regime, result.cycle) == ("periodic", 3)
    assert any("12 principal components of the features of" in note for note in result.notices)
    with pytest.raises(ra.InputError, match="another run"):
        ra.diagnose(stream, out=out)


def test_tasks_too_small_to_fit_are_refused():
    with pytest.raises(ra.InputError, match="needs 2 tasks of 10 training examples"):
        ra.diagnose(embedded(effects_of("linear", 1, 0, periods=9), 0, rows=5))
