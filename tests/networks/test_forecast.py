"""`predictive` for networks, on streams whose best start and best replay are known."""

import numpy as np
import pytest
from support import rows_of

import retadapt as ra

torch = pytest.importorskip("torch")
from retadapt.torch import Datasets, Method, Network  # noqa: E402

QUICK = {"agents": "predictive", "baseline": "warm", "seeds": 1, "settle": False, "jobs": 1}


def stream_of(directions, size=2000, wrong_tests=False):
    x = torch.randn(len(directions), size + 300, 12, generator=torch.Generator().manual_seed(0))
    y = (x[..., :2] @ torch.tensor(directions, dtype=torch.float32)[..., None] > 0)[..., 0].long()
    return Datasets(
        ((a[:size], b[:size]), (a[size:], b[size:] ^ wrong_tests))
        for a, b in zip(x, y, strict=True)
    )


def run(stream, method=None, **options):
    learner = Network(lambda: torch.nn.Linear(12, 2), method=method, accuracy_matrix=False)
    return ra.compare(stream, learner=learner, durations=15, **QUICK | options)


CYCLE = [[1, 0], [-0.5, 0.9], [-0.5, -0.9]] * 4


def test_it_returns_to_the_network_of_a_task_that_recurs_and_counts_its_passes():
    result = run(stream_of(CYCLE))
    rows = rows_of(result)
    assert rows["predictive", 15]["ale"] < 0.6 * rows["warm", 15]["ale"]
    assert result.to_frame("belief")["season"].to_list()[3:] == [1] * 9
    # Up to eight stored networks, and three made from them once there are two.
    passes = [min(task, 8) + 3 * (task > 1) for task in range(12)]
    assert rows["predictive", 15]["extra_forward_passes"] == pytest.approx(np.mean(passes))
    assert any("forward passes" in notice for notice in result.notices)


def test_a_tasks_first_score_comes_before_any_sight_of_it():
    curve = run(stream_of([[1, 0], [-1, 0], [1, 0]])).to_frame("update")
    first, second, *_ = curve.filter(agent="predictive", task=3)["risk"]
    assert first > 0.5 > second


def test_it_never_reads_a_test_set():
    right, wrong = (run(stream_of(CYCLE[:6], 30, flipped)) for flipped in (False, True))
    assert right.to_frame("belief").equals(wrong.to_frame("belief"))
    assert right.to_frame("task")["replay"].equals(wrong.to_frame("task")["replay"])


@pytest.mark.parametrize(
    ("directions", "size", "low", "high"),
    [([[1, 0]] * 6, 20, 0.6, 1), ([[1, 0]] * 6, 20_000, 0, 0.05), ([[1, 0], [-1, 0]], 40, 0, 0.05)],
)
def test_it_replays_only_where_examples_are_few_and_tasks_agree(directions, size, low, high):
    shares = []

    class Noting(Method):
        def begin_update(self, trainer, batch):
            if trainer.agent == "predictive" and trainer.task == len(directions) - 1:
                assert len(batch) == 32
                shares.append(np.mean(batch.tasks != trainer.task))

    logged = run(stream_of(directions, size), Noting()).to_frame("task")["replay"][-1]
    assert len(shares) == 15
    assert low <= logged <= high
    assert np.mean(shares[1:]) == pytest.approx(logged, abs=0.06)


def test_a_users_forecaster_sets_the_start_from_the_latest_networks():
    shapes = []

    def opposite(networks):
        shapes.append(networks.shape)
        return -networks[-1]

    rows = rows_of(run(stream_of([[1, 0], [-1, 0]] * 5), agents=ra.Predictive(opposite)))
    assert rows["predictive:opposite", 15]["ale"] < 0.4 * rows["warm", 15]["ale"]
    assert shapes == [(min(task, 8), 26) for task in range(1, 10)]


def test_a_reset_stands():
    rows = rows_of(run(stream_of(CYCLE[:5]), agents=["predictive+reset", "itl"]))
    assert rows["predictive+reset", 15]["ale"] == pytest.approx(rows["itl", 15]["ale"], abs=0.02)
