"""Heads, losses and modes as researchers write them."""

import pytest
from support import ONE_WARM_SEED, cli_json, rows_of

import retadapt as ra

torch = pytest.importorskip("torch")
nn, functional = torch.nn, torch.nn.functional
from retadapt.torch import MLP, Datasets, Network  # noqa: E402

QUICK = {"agents": "warm", "baseline": "warm", "seeds": 1, "settle": False, "jobs": 1}
X = torch.randn(200, 2, generator=torch.Generator().manual_seed(0))
Y = (X[:, 0] > 0).long()


def stream(y, x=X):
    return Datasets([((x, y), (x, y))] * 2)


def risk(tasks, learner, durations=5, **options):
    result = ra.compare(tasks, learner=learner, durations=durations, **QUICK | options)
    assert result.to_dict()["metric"] == "error_rate"
    return result.to_frame()["ale"][-1]


def second_class_above(level):
    layer = nn.Linear(2, 1)
    layer.load_state_dict({"weight": torch.tensor([[1.0, 0.0]]), "bias": torch.tensor([-level])})
    return layer


@pytest.mark.parametrize("y", [Y, Y.float(), Y.bool(), Y.double()[:, None]])
@pytest.mark.parametrize(
    ("after", "loss"),
    [
        (nn.Identity(), nn.BCEWithLogitsLoss(pos_weight=torch.tensor(3.0))),
        (nn.Flatten(0), functional.binary_cross_entropy_with_logits),
        (nn.Sigmoid(), nn.BCELoss()),
        (nn.Sigmoid(), nn.MSELoss()),
    ],
)
def test_a_lone_output_is_scored_as_a_logit_or_a_probability(y, after, loss):
    still = Network(nn.Sequential(second_class_above(0.3), after), loss=loss, step_size=1e-12)
    assert risk(stream(y), still) == pytest.approx(((X[:, 0] > 0.3) != Y).float().mean())


def test_a_lone_output_learns_under_a_penalty():
    learner = Network(second_class_above(2.0), loss=nn.BCEWithLogitsLoss(), step_size=1)
    assert risk(stream(Y), learner, 200, agents="ewc:1") < 0.05


@pytest.mark.parametrize("learner", [MLP(), MLP(loss=nn.CrossEntropyLoss())])
def test_one_hot_rows_are_the_classes_that_they_flag(learner):
    assert risk(stream(functional.one_hot(Y)), learner) == risk(stream(Y), learner)


def test_a_loss_gets_one_hot_rows_as_they_were_written():
    assert risk(stream(functional.one_hot(Y).float()), MLP(loss=nn.MSELoss()), 200) < 0.1


@pytest.mark.parametrize("frozen", [True, False])
def test_batch_norm_keeps_its_statistics_only_if_frozen(frozen):
    norm = nn.BatchNorm1d(2).requires_grad_(not frozen)
    norm.running_mean[0] = 1
    model = nn.Sequential(norm, second_class_above(0.0)).double().eval()
    still = Network(model, loss=nn.BCEWithLogitsLoss(), step_size=1e-12)
    assert (risk(stream((X[:, 0] > 1).long()), still, 50, agents="ewc:1") == 0) is frozen


@pytest.mark.parametrize(
    ("run", "words"),
    [
        (lambda: risk(stream(Y), Network(nn.Linear(2, 1))), "BCEWithLogitsLoss"),
        (lambda: risk(stream(Y * 7), Network(nn.Linear(2, 1))), "to regress, give floats"),
        (lambda: risk(stream(X > 0), MLP(loss=nn.BCEWithLogitsLoss())), "loss is for classes"),
        (lambda: MLP(loss=nn.MSELoss), r"an instance: MSELoss\(\)"),
        (lambda: Datasets([(X, X)] * 2), "it is a Tensor, not a pair"),
        (lambda: Datasets([[[{"x": X[0], "y": 0}]] * 2] * 2), "it is a dict, not a pair"),
    ],
)
def test_a_misfit_is_named_with_the_way_out(run, words):
    with pytest.raises(ra.InputError, match=words):
        run()


def test_a_study_finds_a_module_in_its_own_folder(tmp_path):
    (tmp_path / "beside_the_study.py").write_text(
        "from torch import nn\ndef net(): return nn.Sequential(nn.Flatten(), nn.Linear(64, 10))"
    )
    (tmp_path / "study.toml").write_text(
        '[stream]\nkind = "rotated"\ntasks = 2\n'
        '[learner]\nkind = "network"\nmodel = "beside_the_study:net"'
    )
    options = [*ONE_WARM_SEED, "--durations", 50, "--jobs", 2]
    assert rows_of(cli_json("compare", tmp_path / "study.toml", *options))["warm", 50]["ale"] < 0.5
