"""Cells: the units of parallel work and of resuming."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from retadapt._agents.agent import Agent
from retadapt._agents.baselines import Penalty, Reservoir
from retadapt._agents.predictive.memory import Predictive
from retadapt._arrays import Purpose
from retadapt._errors import UnstableStepError
from retadapt._learners.learner import traits
from retadapt._learners.seeding import global_seed
from retadapt._lifetime import Records, live
from retadapt._runs.fingerprint import fingerprint
from retadapt._runs.progress import progress_bar
from retadapt._runs.store import Store
from retadapt._runs.workers import Workers
from retadapt._version import __version__

# About a tenth of a second: long enough to hide Python's share, short enough to balance cores.
_CELL_COST = 1.5e9
# Python's share comes with every task, so the cells of a long stream are allowed this for each.
_TASK_COST = 3e7
_SETTLING_UPDATES = 3000


@dataclass(frozen=True, eq=False)
class Trial:
    """An agent with its learner at one duration or, with none, left to settle."""

    agent: Agent
    learner: Any
    duration: int | None

    @cached_property
    def key(self) -> str:
        """Names play no part, and starts none in settling, so equal trials are run once."""
        start = self.duration and self.agent.start
        return fingerprint(__version__, self.agent.memory, start, self.learner, self.duration)


@dataclass(frozen=True)
class _Cell:
    trial: Trial
    seeds: tuple[int, ...]
    cost: float
    may_diverge: bool
    threaded: bool


def _run_cell(stream: Any, cell: _Cell) -> Records:
    trial = cell.trial
    try:
        with nullcontext() if cell.threaded else global_seed(cell.seeds[0], Purpose.SAMPLES):
            records = live(stream, trial.agent, trial.learner, cell.seeds, trial.duration)
    except UnstableStepError:
        if not cell.may_diverge:
            raise
        records = {"risk": np.full((len(cell.seeds), len(stream.lengths)), np.inf)}
    return {"seeds": np.array(cell.seeds), **records}


@dataclass
class Bench:
    """Runs trials on a stream, but for the seeds that the store already has."""

    stream: Any
    workers: Workers
    store: Store
    progress: bool | None

    def run(
        self, title: str, trials: Sequence[Trial], seeds: range, may_diverge: bool = False
    ) -> dict[str, Records]:
        """The records of each trial, by its key. If it may diverge and does, risk is infinite."""
        distinct = {trial.key: trial for trial in trials}
        parts = {
            key: [c for c in self.store.read_cells(key) if np.isin(c["seeds"], seeds).any()]
            for key in distinct
        }
        cells = []
        for key, trial in distinct.items():
            done = {seed for part in parts[key] for seed in part["seeds"].tolist()}
            cells += self._cells(trial, [seed for seed in seeds if seed not in done], may_diverge)
        cells.sort(key=lambda cell: -cell.cost)
        with progress_bar(title, sum(cell.cost for cell in cells), self.progress) as advance:
            for index, records in self.workers.run(_run_cell, cells):
                cell = cells[index]
                self.store.write_cell(cell.trial.key, f"{cell.seeds[0]}-{cell.seeds[-1]}", records)
                parts[cell.trial.key].append(records)
                advance(cell.cost)
        return {key: _gather(parts.pop(key), seeds) for key in distinct}

    def _cells(self, trial: Trial, seeds: list[int], may_diverge: bool) -> list[_Cell]:
        known = traits(trial.learner, self.stream)
        updates = (trial.duration or _SETTLING_UPDATES) * float(np.sum(self.stream.lengths))
        cost, size = updates * (known.update_cost or 1), known.most_seeds_per_cell
        if isinstance(trial.agent.memory, (Penalty, Predictive, Reservoir)):
            size = 1  # What these train on differs from seed to seed.
        elif known.update_cost:
            allowed = max(_CELL_COST, _TASK_COST * len(self.stream.lengths))
            size = min(size, 2 ** int(np.log2(max(1, allowed / cost))))
        blocks: dict[int, list[int]] = {}
        for seed in seeds:
            blocks.setdefault(seed // size, []).append(seed)
        return [
            _Cell(trial, tuple(block), cost * len(block), may_diverge, known.releases_gil)
            for block in blocks.values()
        ]


def _gather(parts: list[Records], seeds: range) -> Records:
    found, first = np.unique(np.concatenate([part["seeds"] for part in parts]), return_index=True)
    rows = first[np.isin(found, seeds)]
    names = [name for name in parts[0] if name != "seeds" and all(name in part for part in parts)]
    return {name: np.concatenate([part[name] for part in parts])[rows] for name in sorted(names)}
