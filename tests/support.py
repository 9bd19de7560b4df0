"""Small inputs and helpers that many tests share."""

import json
import subprocess
import sys
import time
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
from typer.testing import CliRunner

import retadapt as ra
from retadapt._cli.app import app

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests" / "fixtures"
STUDIES = sorted((FIXTURES / "studies").glob("*.toml"))
MONDAY = datetime(2024, 1, 1)
PROGRAM = [sys.executable, "-m", "retadapt"]


def drifting_frame(weeks=12, rows=42, walk=0.3, classes=0, seed=0):
    """`rows` evenly spaced rows a week, whose effects take a random walk."""
    rng = np.random.default_rng(seed)
    size = weeks * rows
    x, shop = rng.normal(size=(size, 3)), rng.integers(3, size=size)
    effects = np.repeat(
        [1.0, -1.0, 0.5] + walk * rng.normal(size=(weeks, 3)).cumsum(axis=0), rows, axis=0
    )
    y = (x * effects).sum(axis=1) + 0.5 * shop + rng.normal(scale=0.7, size=size)
    if classes:
        y = np.array(list("pqrst"))[np.digitize(y, np.linspace(-1.5, 2.5, classes + 1)[1:-1])]
    return pl.DataFrame(
        {
            "when": [MONDAY + timedelta(seconds=i * 604800 // rows) for i in range(size)],
            "a": 10 + 3 * x[:, 0],
            "b": x[:, 1],
            "c": x[:, 2],
            "shop": np.array(["north", "south", "west"])[shop],
            "y": y,
        }
    )


def weekly(frame, **options):
    return ra.Table(frame, **{"time": "when", "target": "y", "period": "1w", **options})


WEEKLY = ["--time", "when", "--target", "y", "--period", "1w"]
ONE_WARM_SEED = ["--agents", "warm", "--seeds", 1, "--no-settle"]


def small_drift(**settings):
    usual = {
        "tasks": 6,
        "spectrum": [1.0, 0.4],
        "start_std": 1.0,
        "walk_std": 0.3,
        "noise_std": 0.5,
    }
    return ra.Drift(**usual | settings)


def rows_of(result):
    data = result if isinstance(result, dict) else result.to_dict()
    return {
        (row["agent"], row["duration"]) if "duration" in row else row["agent"]: row
        for row in data["results"]
    }


def critical_of(result, agent="jtl"):
    return next(row for row in result.to_dict()["critical"] if row["agent"] == agent)


def standard_error(row, key):
    return (row[f"{key}_high"] - row[f"{key}_low"]) / 3.92


def expected_for(study):
    return json.loads(study.with_suffix(".json").read_text())


def cli(*arguments, stdin=None):
    return CliRunner().invoke(app, list(map(str, arguments)), input=stdin, catch_exceptions=False)


def cli_json(*arguments):
    done = cli(*arguments, "--json")
    assert done.exit_code == 0, done.stderr
    return json.loads(done.stdout)


def refusal(*arguments):
    """The message of a command that must fail as bad input does."""
    done = cli(*arguments)
    assert (done.exit_code, done.stdout) == (2, "")
    return done.stderr


def run_program(*arguments, **options):
    return subprocess.run(
        [*PROGRAM, *map(str, arguments)], capture_output=True, text=True, **options
    )


def saved(folder):
    """All that a finished run holds, but for the words of its command."""
    result = ra.load(folder)
    data = result.to_dict() | {"command": None}
    return data, {name: result.to_frame(name).rows() for name in data["frames"]}


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
