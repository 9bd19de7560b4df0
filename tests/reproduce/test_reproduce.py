import msgspec
import numpy as np
import pytest
from support import cli_json, refusal

import retadapt as ra
from retadapt._errors import MissingExtraError
from retadapt._reproduce.claims import displacement
from retadapt._reproduce.evidence import Chart, Check, Evidence, line
from retadapt._reproduce.findings import finding_of

VERDICTS = {
    "decomposition": "holds",
    "critical-duration": "holds_with_correction",
    "warm-start": "holds",
    "sgd-moments": "holds",
    "diffusion": "holds_with_correction",
    "positive-transfer": "fails",
    "displacement": "holds",
    "window-scaling": "holds",
    "best-window": "fails",
    "forecasting": "holds",
    "control": "holds",
    "growth": "holds",
    "diffusive-duration": "holds_with_correction",
    "optimal-window": "fails",
    "fixed-samples": "holds",
    "window-hessians": "holds",
    "parametrisation": "fails",
}
# The slowest claims run at their larger shifts, which cross sooner.
SHORTER = {
    "critical-duration": {"critical_duration._JITTERS": [0.6, 1.2]},
    "fixed-samples": {"fixed_samples._DURATION": 600, "fixed_samples._SEEDS": 48},
    "parametrisation": {"parametrisation._WALKS": [0.1]},
    "control": {
        "control._DEGREES": (22, 40),
        "control._DURATIONS": [1000, 4000, 20_000],
        "control._SEEDS": 7,
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("claim", VERDICTS)
def test_each_claim_has_its_documented_verdict_and_a_figure(claim, tmp_path, monkeypatch):
    for name, value in SHORTER.get(claim, {}).items():
        monkeypatch.setattr(f"retadapt._reproduce.claims.{name}", value)
    assert ra.reproduce(claim, out=tmp_path, jobs=1).verdicts == {claim: VERDICTS[claim]}
    assert (tmp_path / "report.html").read_text().count("<svg") == 1


@pytest.mark.slow
def test_the_claim_on_networks_holds_at_larger_shifts_which_cross_sooner(monkeypatch):
    pytest.importorskip("torch")
    from retadapt._reproduce.claims import networks

    if not networks.installed_fashion_mnist():
        pytest.skip("dataset-fashion-mnist is not installed")
    monkeypatch.setattr(networks, "_DEGREES", (7, 12))
    monkeypatch.setattr(networks, "_BOXES", {"fashion-mnist": (12, 13)})
    monkeypatch.setattr(networks, "_DURATIONS", [10, 100, 1000])
    assert ra.reproduce("networks", jobs=1).verdicts == {"networks": "holds"}


@pytest.mark.parametrize(
    ("check", "verdict"),
    [
        (Check("", 10, 10.9, 0.1, relative=True), "holds"),
        (Check("", 10, 12, 0.1, relative=True, corrected=11.5), "holds_with_correction"),
        (Check("", 10, 12, 0.1, corrected=11.5), "fails"),
        (Check("", 10, float("nan"), 5), "fails"),
        (Check("", 10, 10, relation="below"), "fails"),
        (Check("", 10, 11, relation="above"), "holds"),
    ],
)
def test_verdicts_are_computed(check, verdict):
    assert check.verdict == verdict


def test_a_wrong_prediction_fails(monkeypatch):
    monkeypatch.setattr(displacement, "REGIMES", {"diffusive": ({"walk_std": 0.2}, 2)})
    assert ra.reproduce("displacement").verdicts == {"displacement": "fails"}


def test_a_figure_that_could_not_be_measured_is_null_and_fails():
    chart = Chart("x", "y", "", [line("", np.arange(2), np.array([1, np.nan]))])
    finding = finding_of("growth", Evidence("", [Check("a", 1, 1), Check("b", 1, np.nan)], chart))
    saved = msgspec.to_builtins(finding)
    assert (saved["what"], saved["measured"], saved["verdict"]) == ("b", None, "fails")
    assert (saved["chart"]["lines"][0]["y"], saved["chart"]["cells"]) == ([1, None], {})


def test_a_claim_without_its_extra_is_skipped_and_a_finished_one_is_kept(tmp_path, monkeypatch):
    first = ra.reproduce("displacement", out=tmp_path).to_dict()["claims"]

    def lacking(jobs):
        raise MissingExtraError("Install it.")

    monkeypatch.setattr(displacement, "test", lacking)
    assert ra.reproduce("displacement", out=tmp_path).to_dict()["claims"] == first
    skipped = ra.reproduce("displacement")
    assert skipped.notices == ("Skipped displacement. Install it.",)
    assert "1 was skipped" in skipped.summary()


def test_the_command_takes_names_and_numbers():
    data = cli_json("reproduce", 7, "warm-start", "--jobs", 1)
    assert [claim["claim"] for claim in data["claims"]] == ["warm-start", "displacement"]
    assert {"verdict", "predicted", "measured", "tolerance"} <= set(data["claims"][0])
    assert "Did you mean 'diffusion'" in refusal("reproduce", "difusion")
