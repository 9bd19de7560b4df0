"""The `exact` learner against sampling, and the paper's claims."""

from collections.abc import Iterator

import numpy as np

import retadapt as ra
from benchmarks.measure import Finding, command, seconds


def measure() -> Iterator[Finding]:
    stream = ra.Drift(
        tasks=200, spectrum=np.geomspace(1, 0.1, 100), start_std=1, walk_std=0.02, noise_std=0.5
    )

    def run(learner: object, duration: int, **options: object) -> ra.CompareResult:
        return ra.compare(
            stream, agents="jtl", learner=learner, durations=duration, jobs=1, **options
        )

    exact = ra.Exact(step_size=0.05)
    short, usual, long = seconds(*(lambda n=n: run(exact, n) for n in (100, 1000, 10**6)))
    yield Finding(
        "exact at duration 1,000,000 against 100",
        f"{long:.2f} against {short:.2f} s",
        long / short,
        at_most=3,
    )

    # Sampling to 1% would take too long, so its seeds are counted from the spread of a few.
    seeds, results = 8, []
    (sampled,) = seconds(
        lambda: results.append(run(ra.SGD(step_size=0.05), 1000, seeds=seeds, settle=False)),
        repeats=1,
    )
    spread = results[0].to_frame("seed").filter(agent="jtl")["te"].std()
    te = run(exact, 1000).to_frame().filter(agent="jtl")["te"].item()
    needed = (1.96 * spread / (0.01 * te)) ** 2
    cost = needed * sampled / seeds
    detail = f"{usual:.2f} s against {needed:,.0f} seeds at {sampled / seeds:.1f} s"
    yield Finding("exact against sampling TE to ±1%", detail, cost / usual, at_least=1000)
    yield Finding(
        "the paper's nine claims",
        "two cores",
        command(["reproduce", *range(1, 10)])[0],
        "s",
        at_most=120,
    )
