"""A network's lifetime: draws its batches, and scores it at checkpoints."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from retadapt._agents.plan import Outcome, Plan, curve_points, stationary
from retadapt._arrays import Array, Purpose, generator
from retadapt._errors import InputError, UnstableStepError
from retadapt._learners.sampling import Sampler
from retadapt._learners.seeding import global_seed
from retadapt.torch._learners.stack import Stack
from retadapt.torch._learners.trainer import Solo
from retadapt.torch._streams.examples import Examples, Pair

# Batches are made this many numbers at a time: enough to hide Python, and still in the cache.
_NUMBERS_AT_ONCE = 2**18
_SCORED_AT_ONCE = 500
# The matrix of accuracies costs the square of the number of tasks.
_MOST_TASKS_IN_MATRIX = 200
_SETTLING_SCORES = 8


class Session:
    def __init__(
        self,
        examples: Examples,
        seeds: tuple[int, ...],
        batch_size: int,
        device: torch.device,
        engine: Callable[[Plan], Solo | Stack],
    ) -> None:
        self._examples, self._seeds, self._batch_size = examples, seeds, batch_size
        self._device, self._make_engine, self._sampler = device, engine, Sampler(seeds[0])
        self._matrix = bool(examples.classes) and len(examples.sizes) <= _MOST_TASKS_IN_MATRIX
        if device.type == "cuda":
            torch.cuda.init()  # So that its generators are seeded from the first task on.

    def learn(self, plan: Plan, updates: int) -> Outcome:
        points, extras = curve_points(updates), {}
        with self._task(plan, Purpose.SAMPLES):
            if self._matrix and not plan.task:
                self._untrained = self._accuracies()
            risks = self._train(plan, points, updates, Purpose.SAMPLES)
            if self._matrix:
                extras = {
                    "accuracies": self._accuracies(),
                    "untrained": self._untrained[:, plan.task],
                }
        # The ends count whole, so this is the plain mean when every update is scored.
        total = np.trapezoid(risks, points) + (risks[:, 0] + risks[:, -1]) / 2
        return Outcome(total / updates, risks, _extras=extras)

    def settle(self, plan: Plan, updates: int) -> Outcome:
        points = np.linspace(updates / 2, updates, _SETTLING_SCORES).astype(np.int64)
        with self._task(plan, Purpose.SETTLING):
            early, late = (
                half.mean(axis=1)
                for half in np.hsplit(self._train(plan, points, updates, Purpose.SETTLING), 2)
            )
        return stationary(early, late)

    @contextmanager
    def _task(self, plan: Plan, purpose: Purpose) -> Iterator[None]:
        self._place = f"task {plan.task + 1}"
        try:
            with global_seed(self._seeds[0], purpose, plan.task), torch.enable_grad():
                if not plan.task:
                    self.engine = self._make_engine(plan)
                start = (plan.keep, plan.fresh) if plan.task else (0.0, 1.0)
                self.engine.begin_task(self._seeds, plan.task, *start)
                yield
        except (InputError, MemoryError):
            raise
        except Exception as error:
            raise InputError(
                f"training failed in {self._place}. {type(error).__name__}: {error}"
            ) from error

    def _train(self, plan: Plan, points: Array, updates: int, purpose: Purpose) -> Array:
        """Each seed's risk after each of `points` updates."""
        batches, test = self._batches(plan, updates, purpose), self._test(plan.task)
        update, risks = self.engine.update, []
        for stretch in np.diff([0, *points, updates]).tolist():
            for batch in islice(batches, stretch):
                update(*batch)
            # The last of these is only there to catch a loss that turns NaN in the last update.
            risks.append(self._risk(test, plan.task))
        self.engine.end_task()
        return np.column_stack(risks[:-1])

    def _batches(self, plan: Plan, updates: int, purpose: Purpose) -> Iterator[tuple[Any, ...]]:
        """Inputs, targets, tasks and indices for each update, with the seeds one after another."""
        sources = self._sampler.sources(plan, self._examples.sizes)
        rngs = [generator(seed, purpose, plan.task) for seed in self._seeds]
        rows = len(rngs) * self._batch_size
        at_once = max(1, _NUMBERS_AT_ONCE // (rows * math.prod(self._examples.shape)))
        drawn_at_once = at_once * math.ceil(64 / at_once)
        for done in range(0, updates, drawn_at_once):
            shape = (min(drawn_at_once, updates - done), self._batch_size, 2)
            drawn = sources.pick(np.hstack([rng.random(shape) for rng in rngs]))
            for first in range(0, shape[0], at_once):
                tasks, indices = (part[first : first + at_once] for part in drawn)
                pair = self._examples.train(tasks.ravel(), indices.ravel())
                x, y = (part.to(self._device).split(rows) for part in pair)
                yield from zip(x, y, tasks, indices, strict=True)

    def _test(self, task: int) -> Pair:
        x, y = self._examples.test(task)
        return x, y.to(self._device)

    def _risk(self, test: Pair, task: int) -> Array:
        x, y = test
        # A copy, since a module may change its input in place.
        parts = [
            self.engine.outputs(part.to(self._device, copy=True))
            for part in x.split(_SCORED_AT_ONCE)
        ]
        outputs: Tensor = torch.cat(parts, dim=1)
        if not outputs.isfinite().all():
            raise UnstableStepError(
                f"the loss turned NaN or infinite in {self._place}. Lower the step size, "
                "or check the loss."
            )
        if self._examples.classes:
            return np.asarray((outputs.argmax(2) != y).sum(1).cpu().numpy() / len(y))
        errors = (outputs - y).cpu().numpy().astype(float)
        return self._examples.risk((errors**2).mean(axis=(1, 2)), task)

    def _accuracies(self) -> Array:
        tasks = range(len(self._examples.sizes))
        return 1 - np.column_stack([self._risk(self._test(task), task) for task in tasks])
