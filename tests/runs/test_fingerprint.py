"""Digests tell apart whatever can give different results, and nothing else."""

import functools
import subprocess
import sys
from dataclasses import dataclass

import numba
import numpy as np
import polars as pl
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import KFold
from support import drifting_frame, small_drift, weekly

import retadapt as ra
from retadapt._runs.fingerprint import fingerprint
from retadapt._user_code import call_factory


def cached(size):
    return functools.cache(lambda: size)


def jitted(size):
    return numba.njit(lambda: size)


def late_field(size):
    @dataclass
    class Memory:
        pass

    memory = Memory()
    memory.size = size
    return memory


def plain_params(size):
    class Model:
        def get_params(self):
            return {}

    model = Model()
    model.size = size
    return model


def frozen(size):
    return FrozenEstimator(Ridge().fit([[0], [1]], [0, size]))


@pytest.mark.parametrize("make", [cached, jitted, late_field, plain_params, frozen])
def test_hidden_state_counts(make):
    assert fingerprint(make(1)) == fingerprint(make(1)) != fingerprint(make(2))


@pytest.mark.parametrize(
    "factory",
    [
        "def make():\n from pk.inner import size\n return size()",
        "import pk.inner\ndef make(): return pk.inner.size()",
        (
            "import functools\nfrom pk.inner import size\nclass make:\n "
            "@functools.cached_property\n def own(self): return size()"
        ),
    ],
)
def test_an_edit_to_code_that_a_factory_reaches_counts(factory, tmp_path):
    (tmp_path / "pk").mkdir()
    (tmp_path / "pk/__init__.py").touch()
    (tmp_path / "own.py").write_text(factory)
    script = (
        "import own; from retadapt._runs.fingerprint import fingerprint as f; print(f(own.make))"
    )
    digests = []
    for size in (1, 1, 2):
        (tmp_path / "pk/inner.py").write_text(f"def size(): return {size}")
        digests.append(subprocess.check_output([sys.executable, "-B", "-c", script], cwd=tmp_path))
    assert digests[0] == digests[1] != digests[2]


def test_a_column_that_becomes_categorical_counts():
    frame = drifting_frame()
    text, coded = (ra.Table(f, target="y") for f in (frame, frame.cast({"shop": pl.Categorical})))
    assert fingerprint(text) != fingerprint(coded)


def test_code_that_uses_global_random_state_repeats():
    class Noisy:
        def begin(self, stream, seeds):
            return None

        def learn(self, state, plan, updates):
            return state, ra.Outcome(np.random.rand())

    runs = [
        ra.compare(small_drift(), learner=Noisy(), durations=1, seeds=2, jobs=1) for _ in range(2)
    ]
    assert runs[0].to_dict() == runs[1].to_dict()
    assert runs[0].to_frame("seed")["ale"].n_unique() == 2
    model, table = (
        RidgeCV([0.1, 10, 100], cv=KFold(2, shuffle=True)),
        weekly(drifting_frame(rows=7), drop="shop"),
    )
    one, other = (ra.backtest(table, learner=model, agents="jtl", jobs=1) for _ in range(2))
    assert one.to_dict() == other.to_dict()


def test_a_file_named_like_a_library_is_the_one_loaded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "test.py").write_text("def make(): return 7")
    assert call_factory("test.py:make") == call_factory("test:make") == 7
