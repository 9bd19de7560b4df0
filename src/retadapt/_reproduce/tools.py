"""Measurements that several claims share."""

from functools import partial
from typing import TypedDict

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from retadapt._agents.agent import Agent
from retadapt._arrays import Array
from retadapt._compare.result import CompareResult
from retadapt._learners.exact.learner import Exact, without_curves
from retadapt._learners.sgd.learner import SGD
from retadapt._lifetime import run_lifetime
from retadapt._streams.quadratic import Drift

SPECTRUM = np.array([1.0, 0.5, 0.25, 0.1])
STEP, BATCH, INIT_STD, NOISE_STD = 0.2, 4, 0.5, 0.5
SAMPLED, EXACT = SGD(STEP, BATCH, INIT_STD), Exact(STEP, BATCH, INIT_STD)
USUAL = f"Hessian diag(1, 0.5, 0.25, 0.1), noise {NOISE_STD}, step {STEP}, batch {BATCH}"


class Motion(TypedDict, total=False):
    """How a stream's optimum moves, as arguments of `Drift`."""

    jitter_std: float
    walk_std: float
    trend: float
    cycle_std: float
    cycle: int


REGIMES: dict[str, tuple[Motion, int]] = {
    "bounded": ({"jitter_std": 0.3}, 0),
    "diffusive": ({"walk_std": 0.2}, 1),
    "linear": ({"trend": 0.1}, 2),
}


drift = partial(Drift, spectrum=SPECTRUM, start_std=1.0, noise_std=NOISE_STD)


def exact_risk(stream: Drift, agent: str, duration: int | None, learner: Exact = EXACT) -> Array:
    """Each task's ALE or, with no duration, its stationary risk."""
    risks: Array = run_lifetime(stream, Agent(agent), without_curves(learner), (0,), duration)[
        "risk"
    ][0]
    return risks


def exact_instability(stream: Drift, agent: str, learner: Exact = EXACT) -> Array:
    return exact_risk(stream, agent, None, learner) - exact_risk(stream, "itl", None, learner)


def figures(result: CompareResult, agent: str, key: str) -> Array:
    """One figure of an agent, at each duration."""
    return result.to_frame().filter(agent=agent)[key].to_numpy()


def crossing(result: CompareResult, key: str = "breakeven", agent: str = "jtl") -> float:
    """0 for an agent that is never ahead. Otherwise NaN if there is none, which fails any check."""
    row = result.critical.row(by_predicate=pl.col("agent") == agent, named=True)
    if row[key] is None:
        return 0.0 if row["status"] == "behind" else np.nan
    return float(row[key])


def slope(x: ArrayLike, y: ArrayLike) -> float:
    """The exponent of a power law."""
    return float(np.polyfit(np.log(x), np.log(y), 1)[0])
