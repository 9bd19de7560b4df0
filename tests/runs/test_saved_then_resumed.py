"""A folder that `save` wrote has no digests, and knows its own run by the results."""

import numpy as np
import pytest

import retadapt as ra

OPTIONS = {"agents": "jtl", "durations": [3], "seeds": 2, "jobs": 1}
LEARNER = ra.SGD(step_size=0.1)


class Walk:
    """Its settings do not show its step, so only digests or results tell two apart."""

    lengths = (1, 1, 1)

    def __init__(self, step):
        self.step = step

    def draw(self, rng):
        return ra.Quadratic(self.step * np.cumsum(rng.normal(size=(3, 2)), axis=0))


def run(step=1.0, **options):
    return ra.compare(Walk(step), learner=LEARNER, **OPTIONS | options)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("more", [{}, {"seeds": 3, "durations": [3, 5], "agents": "jtl,window:2"}])
def test_the_same_run_takes_the_folder_over_and_may_have_grown(tmp_path, more):
    run().save(tmp_path)
    result = run(out=tmp_path, **more)
    assert ra.load(tmp_path).to_dict() == result.to_dict()
    assert result.to_dict()["results"] == run(**more).to_dict()["results"]
    cells = {path: path.stat().st_mtime_ns for path in tmp_path.glob("cells/*/*.npz")}
    run(out=tmp_path, **more)
    assert cells == {path: path.stat().st_mtime_ns for path in tmp_path.glob("cells/*/*.npz")} != {}
    with pytest.raises(ra.InputError, match="content of the data has changed"):
        run(2.0, out=tmp_path, **more)


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ({"step": 1.0001}, "another ALE"),
        ({"agents": [ra.Agent("window:2", name="jtl")]}, "jtl has another ALE"),
        ({"first_seed": 1}, "first seed"),
        ({"seeds": 1}, "more seeds"),
        ({"agents": "warm"}, "lacks"),
    ],
)
def test_another_run_changes_nothing_in_it(tmp_path, other, words):
    run().save(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(ra.InputError, match=words):
        run(out=tmp_path, **other)
    assert contents(tmp_path) == before
