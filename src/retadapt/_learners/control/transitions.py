"""Stored transitions, task after task."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from retadapt._agents.plan import Plan
from retadapt._arrays import Array
from retadapt._learners.sampling import Sampler, Sources


class Transitions:
    """`columns` are arrays with a row for each transition. They outlive a learner's reset."""

    def __init__(
        self, seed: int, tasks: int, layout: Sequence[tuple[tuple[int, ...], DTypeLike]]
    ) -> None:
        """`layout` has the shape and type of each column's entries."""
        self.columns: list[Array] = [np.empty((0, *shape), kind) for shape, kind in layout]
        self._bounds, self._sampler = np.zeros(tasks + 1, dtype=np.int64), Sampler(seed)

    def open(self, plan: Plan, steps: int) -> tuple[int, Sources]:
        """Makes room for a task, and lets go of those that no plan will need again.

        Returns the task's first row, and sources that count rows from the start of the columns.
        The task's own source is still empty: whoever adds a row adds one to its size.
        """
        start, stop = self._bounds[[plan.oldest_needed, plan.task]]
        if stop + steps > len(self.columns[0]):
            for index, old in enumerate(self.columns):
                self.columns[index] = np.empty(
                    (2 * (stop - start) + steps, *old.shape[1:]), old.dtype
                )
                self.columns[index][: stop - start] = old[start:stop]
            self._bounds -= start
        first = self._bounds[plan.task + 1] = int(self._bounds[plan.task])
        sources = self._sampler.sources(plan, np.diff(self._bounds))
        self._bounds[plan.task + 1] = first + steps
        return first, replace(sources, firsts=self._bounds[sources.tasks] + sources.firsts)
