import pytest
from support import cli_json, refusal

import retadapt as ra
from retadapt._reproduce.claims import displacement
from retadapt._reproduce.evidence import Check

VERDICTS = {
    "decomposition": "holds",
    "critical-duration": "holds_with_correction",
    "warm-start": "holds",
    "sgd-moments": "holds",
    "diffusion": "holds_with_correction",
    "positive-transfer": "fails",
    "displacement": "holds",
    "window-scaling": "holds",
    "best-window": "holds",
    "forecasting": "holds",
    "control": "holds",
}
# The slowest claims run at their larger shifts, which cross sooner.
SHORTER = {
    "critical-duration": {"critical_duration._JITTERS": [0.6, 1.2]},
    "control": {
        "control._DEGREES": (22, 40),
        "control._DURATIONS": [1000, 4000, 20_000],
        "control._SEEDS": 7,
    },
}


@pytest.mark.parametrize("claim", VERDICTS)
def test_each_claim_has_its_documented_verdict_and_a_figure(claim, tmp_path, monkeypatch):
    for name, value in SHORTER.get(claim, {}).items():
        monkeypatch.setattr(f"retadapt._reproduce.claims.{name}", value)
    assert ra.reproduce(claim, out=tmp_path, jobs=1).verdicts == {claim: VERDICTS[claim]}
    assert (tmp_path / "report.html").read_text().count("<svg") == 1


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


def test_the_command_takes_names_and_numbers():
    data = cli_json("reproduce", 7, "warm-start", "--jobs", 1)
    assert [claim["claim"] for claim in data["claims"]] == ["warm-start", "displacement"]
    assert {"verdict", "predicted", "measured", "tolerance"} <= set(data["claims"][0])
    assert "Did you mean 'diffusion'" in refusal("reproduce", "difusion")
