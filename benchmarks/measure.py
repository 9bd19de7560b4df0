"""Timing, and the rows of the speed table."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import retadapt as ra


@dataclass(frozen=True)
class Finding:
    what: str
    detail: str
    value: float
    unit: str = "×"
    at_least: float | None = None
    at_most: float | None = None

    def cells(self) -> list[str]:
        target, verdict = "", ""
        if self.at_least is not None:
            target, verdict = (
                f"≥ {self.at_least:,g}",
                "met" if self.value >= self.at_least else "SHORT",
            )
        if self.at_most is not None:
            target, verdict = (
                f"≤ {self.at_most:,g}",
                "met" if self.value <= self.at_most else "SHORT",
            )
        value = f"{self.value:,.0f}" if self.value >= 100 else f"{self.value:.3g}"
        return [self.what, self.detail, f"{value} {self.unit}", target, verdict]


def seconds(*calls: Callable[[], object], repeats: int = 3) -> list[float]:
    """Each call's best time. The calls take turns, so that all meet the same machine."""
    best = [float("inf")] * len(calls)
    for _ in range(repeats):
        for index, call in enumerate(calls):
            start = time.perf_counter()
            call()
            best[index] = min(best[index], time.perf_counter() - start)
    return best


def train(stream: object, learner: object, duration: int, seeds: int = 1) -> None:
    """One agent that only trains on, on one core, as a peer's plain loop does."""
    ra.compare(
        stream,
        agents="warm",
        baseline="warm",
        learner=learner,
        durations=duration,
        seeds=seeds,
        settle=False,
        jobs=1,
    )


def command(arguments: Sequence[object]) -> tuple[float, float]:
    """Seconds and peak gigabytes of one retadapt command, in a process of its own."""
    # A process inherits its parent's peak, so a small one stands between this and the command.
    watcher = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    program = [sys.executable, "-m", "retadapt", *map(str, arguments)]
    done = subprocess.run([sys.executable, "-c", watcher, *program], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    elapsed, peak = map(float, done.stdout.split())
    return elapsed, peak / (1e9 if os.uname().sysname == "Darwin" else 1e9 / 1024)
