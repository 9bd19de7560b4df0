"""`predictive` for networks against the best fixed agent in hindsight, on Fashion-MNIST."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import polars as pl

import retadapt as ra
from benchmarks.measure import Finding
from retadapt.torch import MLP, Datasets, Rotated, Shuffled, Swapped

TASKS, DURATIONS, SEEDS, FEW = 12, [30, 300], 4, 40
FIXED = ["itl", "warm", "window:2", "window:4", "decay:2", "replay:0.5", "jtl"]
IMAGES = {"dataset": "fashion-mnist", "side": 14, "tasks": TASKS}


def scarce(make: Callable[[], object], size: int = FEW) -> Datasets:
    """The same tasks, each with only that many training images, and none that another has."""
    examples = make()._examples
    return Datasets(
        (examples.train(np.full(size, task), task * size + np.arange(size)), examples.test(task))
        for task in range(TASKS)
    )


def stream(kind: Callable[..., object], **dials: float) -> Callable[[], object]:
    return partial(kind, **IMAGES, **dials)


STREAMS = {
    "three labellings recur, shuffled": (stream(Shuffled, cycle=3), 0.90),
    "steady rotation": (stream(Rotated), 1.02),
    "40 examples a task, no drift": (partial(scarce, stream(Rotated, degrees=0)), 1.03),
    "three labellings recur, three pairs swapped": (stream(Swapped, pairs=3, cycle=3), None),
    "40 examples a task, rotation": (partial(scarce, stream(Rotated)), None),
    "40 examples a task, labels shuffled afresh": (partial(scarce, stream(Shuffled)), None),
}


def measure() -> Iterator[Finding]:
    for name, (make, most) in STREAMS.items():
        rows = ra.compare(
            make(),
            agents=[*FIXED, "predictive"],
            learner=MLP(accuracy_matrix=False),
            durations=DURATIONS,
            seeds=SEEDS,
            first_seed=100,
            settle=False,
            jobs=1,
        ).to_frame()
        for duration in DURATIONS:
            ales = dict(rows.filter(pl.col("duration") == duration)["agent", "ale"].iter_rows())
            own, best = ales.pop("predictive"), min(ales, key=ales.get)
            detail = f"{own:.3f} against {ales[best]:.3f} for {best}"
            what = f"predictive network's ALE, {name}, {duration} updates"
            yield Finding(what, detail, own / ales[best], at_most=most)
