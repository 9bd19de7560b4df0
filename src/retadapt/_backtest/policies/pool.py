"""The built-in policies: a fixed memory, the same corrected, and `predictive`."""

from dataclasses import replace

import numpy as np

from retadapt._agents.memories import AllHistory, Decay, Window
from retadapt._arrays import Array
from retadapt._backtest.policies.blend import Blend, Expert
from retadapt._backtest.policies.policy import Correction, Member, Policy, Problem
from retadapt._backtest.policies.seasons import CYCLES, Alike, Lags, Season, Thin

# Level and scale, quickly; every feature's effect, quickly and freely; the same, slowly and firmly.
_CORRECTIONS = (Correction(0.5), Correction(1.5, 3), Correction(4, 30))
# Linear models that start from nothing. They follow a level out of the range that trees have seen.
_UNAIDED = (
    Expert(Member(None, correction=Correction(16, 1)), "history"),
    Expert(Member(None, correction=Correction(2, 1)), "recent"),
)
_LATEST_LEVEL = Expert(Member(None, correction=Correction(0.01)), "recent")


class Fixed(Policy[None]):
    def __init__(self, name: str, label: str, member: Member) -> None:
        self.name, self.label, self._member = name, label, member

    def members(self, problem: Problem) -> list[Member]:
        return [self._member]

    def predict(self, state: None, forecasts: Array) -> Array:
        return np.asarray(forecasts[0])


def corrected(name: str, label: str, member: Member, problem: Problem) -> Blend:
    """The model, blended with corrections of it."""
    unaided = _UNAIDED[problem.linear :]
    experts = [Expert(member, "history", carried=True), *_corrections(member), *unaided]
    return Blend(name, label, [*experts, _LATEST_LEVEL])


def predictive(name: str, label: str, problem: Problem) -> Blend:
    """Which members it has depends on the model and the length of a period, never on the rows."""
    period, horizon = problem.period, problem.horizon
    cycles = [length for length in CYCLES if period and 2 <= length / period <= 400]
    seasons = [Expert(Member(Season(length, period or 0)), "season") for length in cycles]
    whole = [Member(AllHistory(), time) for time in (False, True)[: 1 + problem.takes_time]]
    experts = [Expert(member, "trend" if member.time else "history", True) for member in whole]
    experts += [Expert(Member(Decay(2)), "recent", problem.linear), _LATEST_LEVEL]
    if problem.linear:
        experts += [
            Expert(Member(Decay(8)), "history", carried=True),
            Expert(Member(Window(16)), "history"),
            *(Expert(Member(m), "recent") for m in (Window(1), Window(2), Window(4), Thin())),
            *(Expert(Member(m), "season") for m in (Alike(0), Alike(horizon), Lags(horizon))),
            *seasons,
            *_corrections(whole[0]),
        ]
    else:
        experts += [*seasons[:1], *(e for member in whole for e in _corrections(member)), *_UNAIDED]
    eager = [replace(e, member=replace(e.member, catches_up=True)) for e in experts]
    return Blend(name, label, eager)


def _corrections(member: Member) -> list[Expert]:
    return [Expert(replace(member, correction=correction), "trend") for correction in _CORRECTIONS]
