"""Whatever stops a run, the same command then gives the unbroken result."""

import errno
import itertools
import os
import random
import resource
import signal
import subprocess
import time

import numpy as np
import pytest
from support import (
    PROGRAM,
    cli,
    drifting_frame,
    refusal,
    run_program,
    saved,
    small_drift,
    wait_for,
    weekly,
)

import retadapt as ra

RUNS = {
    "compare": (
        "compare flights --period 1mo --durations 10,1000 --seeds 6 --agents jtl,reservoir:99 "
        "--step-size 0.1,0.3"
    ),
    "backtest": "backtest flights --period 1d --score-last 100",
    "reproduce": "reproduce warm-start displacement diffusion --jobs 1",
}
KILLS = {"compare": 9, "backtest": 8, "reproduce": 3}


def start(kind, folder):
    """The process, once it has got as far as its folder."""
    process = subprocess.Popen(
        [*PROGRAM, *RUNS[kind].split(), "--out", folder],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    wait_for(folder.exists)
    return process


def resumed(kind, folder):
    done = cli(*RUNS[kind].split(), "--out", folder)
    assert done.exit_code == 0, done.stderr
    return saved(folder)


def cells(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*.npz")}


@pytest.mark.parametrize("kind", RUNS)
def test_killed_at_random_moments(kind, tmp_path):
    process, begun = start(kind, tmp_path / "unbroken"), time.monotonic()
    process.communicate()
    lasted, expected = time.monotonic() - begun, saved(tmp_path / "unbroken")
    rng, unfinished = random.Random(0), 0
    for attempt in range(KILLS[kind]):
        process = start(kind, folder := tmp_path / str(attempt))
        time.sleep(lasted * (attempt + rng.random()) / KILLS[kind])
        process.kill()
        process.communicate()
        kept = cells(folder)
        unfinished += not (folder / "result.json").exists()
        assert resumed(kind, folder) == expected
        assert kept.items() <= cells(folder).items()
    assert unfinished


def test_ctrl_c_says_how_to_resume(tmp_path):
    process = start("backtest", folder := tmp_path / "out")
    wait_for(lambda: cells(folder))
    process.send_signal(signal.SIGINT)
    message = process.communicate()[1]
    assert process.returncode == 130
    assert "the same command resumes" in message
    assert "Traceback" not in message
    assert "has not finished" in refusal("report", folder)
    assert resumed("backtest", folder) == resumed("backtest", tmp_path / "unbroken")


def test_a_disk_that_fills_at_any_write(tmp_path, monkeypatch):
    def run(folder):
        ra.compare(small_drift(), agents="warm", durations=3, seeds=2, out=folder)
        return saved(folder)

    def filling(room):
        writes = itertools.count()

        def sync(file):
            if next(writes) >= room:
                os.ftruncate(file, 10)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        return sync

    expected = run(tmp_path / "unbroken")
    files = [path for path in (tmp_path / "unbroken").rglob("[!.]*") if path.is_file()]
    assert len(files) == 9
    for room in range(len(files)):
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", filling(room))
            with pytest.raises(ra.InputError, match=r"No space left.*the same command resumes"):
                run(tmp_path / str(room))
        assert run(tmp_path / str(room)) == expected


def test_a_write_that_the_system_refuses(tmp_path):
    expected = resumed("backtest", tmp_path / "unbroken")
    limit = (100_000, 100_000)
    done = run_program(
        *RUNS["backtest"].split(),
        "--out",
        tmp_path / "out",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit),
    )
    assert (done.returncode, done.stdout) == (2, "")
    assert "Finished work is kept" in done.stderr
    assert resumed("backtest", tmp_path / "out") == expected


def test_a_larger_run_computes_only_what_is_new(tmp_path):
    class Counting:
        def begin(self, stream, seeds):
            return seeds[0]

        def learn(self, seed, plan, updates):
            if plan.task == 5:
                print(seed, updates, len(plan.tasks), plan.fresh, file=log, flush=True)
            return seed, ra.Outcome(seed / updates + len(plan.tasks))

    def run(out, **extent):
        before = len((tmp_path / "log").read_text().splitlines())
        ra.compare(small_drift(), learner=Counting(), jobs=1, out=tmp_path / out, **extent)
        return len((tmp_path / "log").read_text().splitlines()) - before

    with open(tmp_path / "log", "w") as log:
        assert run("grown", agents="warm", durations=2, seeds=2) == 2 * 2
        larger = {"agents": "warm,jtl", "durations": [2, 5], "seeds": 3}
        assert run("grown", **larger) == 3 * 2 * 3 - 4
        assert run("grown", **larger) == 0
        run("whole", **larger)
    assert saved(tmp_path / "grown") == saved(tmp_path / "whole")


def test_more_memories_and_claims_keep_the_finished_ones(tmp_path):
    table = weekly(drifting_frame())
    for name, run, first, more in [
        (
            "backtest",
            lambda agents, out: ra.backtest(table, agents=agents, out=out),
            "jtl",
            "jtl,predictive",
        ),
        ("reproduce", lambda claims, out: ra.reproduce(claims, out=out, jobs=1), "7", "7,8"),
    ]:
        run(first, tmp_path / name)
        kept = cells(tmp_path / name)
        assert run(more, tmp_path / name).to_dict() == run(more, None).to_dict()
        assert kept.items() < cells(tmp_path / name).items()


def test_a_change_to_the_source_of_a_users_model_is_noticed(tmp_path):
    drifting_frame().write_csv(tmp_path / "t.csv")
    source = (
        "class Flat:\n def fit(self, X, y): self.level = y.{}()\n def predict(self, X): "
        "return [self.level] * len(X)"
    )
    run = (
        "backtest t.csv --target y --time when --period 1w --learner own:Flat --agents jtl "
        "--jobs 1 --out out"
    )
    messages = []
    for statistic in ("mean", "max"):
        (tmp_path / "own.py").write_text(source.format(statistic))
        messages.append(run_program(*run.split(), cwd=tmp_path).stderr)
    assert "The report is" in messages[0]
    assert "content of the learner has changed" in messages[1]


def test_a_cell_that_holds_a_pickle_or_is_damaged_is_run_again_and_never_loaded(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    run = ["compare", "bounded", "--durations", 2, "--seeds", 2, "--out", tmp_path / "out"]
    cli(*run)
    expected, (first, second, *_) = saved(tmp_path / "out"), cells(tmp_path / "out")
    np.savez(first, seeds=np.array([Trap()]))
    second.write_bytes(second.read_bytes()[:99])
    assert cli(*run).exit_code == 0
    assert saved(tmp_path / "out") == expected
    assert not (tmp_path / "sprung").exists()
