"""The critical duration for the exact learner, found by search and not by interpolation."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, cached_property

from msgspec.structs import replace

from retadapt._arrays import Array
from retadapt._compare.cells import Trial
from retadapt._compare.record import Critical
from retadapt._compare.tuning import lifetime
from retadapt._lifetime import run_lifetime
from retadapt._streams.stream import Stream

_LONGEST = 2**50


def with_exact_crossings(
    stream: Stream, trials: Sequence[Trial], baseline: str, critical: list[Critical], settle: bool
) -> list[Critical]:
    """Replaces interpolated crossings, unless a step size changes with the duration."""
    steps = {(trial.agent.name, getattr(trial.learner, "step_size", None)) for trial in trials}
    steady = {name for name, uses in Counter(name for name, _ in steps).items() if uses == 1}
    curves = {trial.agent.name: _Curve(stream, trial) for trial in trials}

    def searched(row: Critical) -> Critical:
        own, base = curves[row.agent], curves[baseline]
        last, limit = _crossing(
            base.transient, own.transient, own.stationary - base.stationary, stream.lengths
        )
        if last is not None:
            row = replace(row, breakeven=last, breakeven_low=last, breakeven_high=last)
        if limit is not None and settle:
            row = replace(row, asymptotic=limit, asymptotic_low=limit, asymptotic_high=limit)
        return row

    return [searched(row) if {row.agent, baseline} <= steady else row for row in critical]


class _Curve:
    """An agent's lifetime figures at any duration."""

    def __init__(self, stream: Stream, trial: Trial) -> None:
        # It needs SciPy and Numba, which are slow to import.
        from retadapt._learners.exact.learner import Exact, without_curves

        self._stream, self._agent, learner = stream, trial.agent, trial.learner
        self._learner = without_curves(learner) if type(learner) is Exact else learner
        self.transient = cache(lambda duration: self._mean("transient", duration))

    @cached_property
    def stationary(self) -> float:
        return self._mean("risk", None)

    def _mean(self, name: str, duration: int | None) -> float:
        records = run_lifetime(self._stream, self._agent, self._learner, (0,), duration)
        return float(lifetime(records[name], self._stream.lengths)[0])


def _crossing(
    baseline: Callable[[int], float],
    agent: Callable[[int], float],
    instability: float,
    lengths: Sequence[float] | Array,
) -> tuple[int | None, float | None]:
    """The last whole duration before TE takes its final sign, and Lemma 16's limit."""

    def head_start(duration: int) -> float:
        return duration * (baseline(duration) - agent(duration))

    breakeven = asymptotic = None
    if abs(instability) > 1e-15 * abs(baseline(1)):
        limit = head_start(_LONGEST)
        asymptotic = limit / instability if instability > 0 else None
        # Rounding moves a task's updates by up to half of one, and so TE, unless lengths are whole.
        wobble = (
            0 if all(length % 1 == 0 for length in lengths) else min(8, math.ceil(1 / min(lengths)))
        )

        def leads(duration: int) -> bool:
            """Whether the agent is still on the side that it will leave for good."""
            return (head_start(duration) / duration >= instability) == (instability > 0)

        def is_final(duration: int) -> bool:
            tolerance = max(1e-6, wobble / duration / 8) * max(
                abs(limit), abs(instability) * duration
            )
            return duration > limit / instability and abs(head_start(duration) - limit) <= tolerance

        breakeven = _last(leads, is_final, limit / instability, wobble)
    return breakeven, asymptotic


def _last(
    leads: Callable[[int], bool], is_final: Callable[[int], bool], guess: float, wobble: int
) -> int | None:
    if not guess < _LONGEST / 8:
        return None
    high = max(1, math.floor(guess) + 1)
    tried = [max(1, high - 1), high]
    while high < _LONGEST / 8 and (leads(high) or not is_final(high)):
        tried.append(high := 2 * high)
    low = next((n for n in reversed(tried) if leads(n)), None)
    while low is None and tried[0] > 1:
        tried.insert(0, tried[0] * 2 // 3)
        low = tried[0] if leads(tried[0]) else None
    if low is None or low == high:
        return None
    high = min(n for n in tried if n > low)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if leads(middle) else (low, middle)
    return max(n for n in range(low, low + wobble + 1) if leads(n))
