"""A network's lifetime: draws its batches, and scores it as it learns."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from retadapt._agents.plan import Outcome, Plan, curve_points, stationary
from retadapt._arrays import Array, Purpose, generator
from retadapt._errors import InputError, UnstableStepError
from retadapt._learners.sampling import Sampler
from retadapt._learners.seeding import global_seed
from retadapt._lifetime import updates_of
from retadapt.torch._learners import snapshots
from retadapt.torch._learners.metrics import Metric, Scorer
from retadapt.torch._learners.single import Single, brings_a_method
from retadapt.torch._learners.stack import Stack
from retadapt.torch._streams.examples import Examples, Pair
from retadapt.torch._streams.inputs import Inputs, moved

# Batches are made this many numbers at a time: enough to hide Python, and still in the cache.
_NUMBERS_AT_ONCE = 2**18
# The matrix of accuracies costs the square of the number of tasks.
_MOST_TASKS_IN_MATRIX = 200
_SETTLING_SCORES = 8


@dataclass(frozen=True)
class Scoring:
    """What is scored, and when. `longest` is the greatest of the tasks' relative lengths."""

    scorer: Scorer
    metric: Metric
    scores: int
    every: int | None
    matrix: bool
    longest: float

    def points(self, updates: int) -> Array:
        if self.every:
            return np.unique(np.r_[0 : updates : self.every, updates - 1])
        return curve_points(updates, self.scores)

    def padded(self, points: Array, duration: int) -> Array:
        """To a length that holds the points of any task of a lifetime."""
        most = updates_of(duration, self.longest) // self.every + 2 if self.every else self.scores
        return np.r_[points, np.full(max(most - len(points), 0), -1)]


class Session:
    """`engine` is told whether the agent brings a method, which only a `Single` can run."""

    def __init__(
        self,
        examples: Examples,
        seeds: tuple[int, ...],
        batch_size: int,
        device: torch.device,
        engine: Callable[[bool], Single | Stack],
        scoring: Scoring,
    ) -> None:
        self._examples, self._seeds, self._batch_size = examples, seeds, batch_size
        self._device, self._make_engine, self._sampler = device, engine, Sampler(seeds[0])
        self._scoring, self._untrained = scoring, np.empty(0)
        few = len(examples.sizes) <= _MOST_TASKS_IN_MATRIX
        self._matrix = scoring.matrix and few and bool(examples.classes) and not examples.tokens

    def learn(self, plan: Plan, updates: int) -> Outcome:
        points, extras = self._scoring.points(updates), {}
        with self._task(plan, updates, Purpose.SAMPLES):
            if self._matrix and not plan.task:
                self._untrained = self._accuracies()
            risks = self._train(plan, points, updates, Purpose.SAMPLES)
            if self._matrix:
                extras = {
                    "accuracies": self._accuracies(),
                    "untrained": self._untrained[:, plan.task],
                }
            extras |= {name: np.asarray(v, float) for name, v in self.engine.end_task().items()}
        # The ends count whole, so this is the plain mean when every update is scored.
        total = np.trapezoid(risks, points) + (risks[:, 0] + risks[:, -1]) / 2
        scored_at = self._scoring.padded(points, plan.duration or updates)
        return Outcome(total / updates, risks, extras=extras, scored_at=scored_at)

    def settle(self, plan: Plan, updates: int) -> Outcome:
        points = np.linspace(updates / 2, updates, _SETTLING_SCORES).astype(np.int64)
        with self._task(plan, updates, Purpose.SETTLING):
            risks = self._train(plan, points, updates, Purpose.SETTLING)
            self.engine.end_task()
        early, late = (half.mean(axis=1) for half in np.hsplit(risks, 2))
        return stationary(early, late)

    def snapshot(self) -> bytes | None:
        if not self._examples.stored:  # Fresh examples come from a generator that runs on.
            return None
        try:
            own = {"with_method": self._with_method, "untrained": self._untrained}
            return snapshots.packed({"engine": self.engine.state(), **own})
        except snapshots.UnwritableError:
            return None

    def restore(self, snapshot: bytes) -> bool:
        state = snapshots.unpacked(snapshot)
        self._with_method, self._untrained = state["with_method"], state["untrained"]
        with global_seed(self._seeds[0], Purpose.START, device=str(self._device)):
            self.engine = self._make_engine(self._with_method)
            try:
                self.engine.restore(state["engine"])
            except (KeyError, ValueError, RuntimeError):  # A factory built another module.
                return False
        return True

    def weights(self) -> list[bytes]:
        return [snapshots.weights_file(module) for module in self.engine.modules()]

    @contextmanager
    def _task(self, plan: Plan, updates: int, purpose: Purpose) -> Iterator[None]:
        self._place = f"task {plan.task + 1}"
        seeded = global_seed(self._seeds[0], purpose, plan.task, str(self._device))
        try:
            with seeded, torch.enable_grad():
                if not plan.task:
                    self._with_method = brings_a_method(plan)
                    self.engine = self._make_engine(self._with_method)
                self.engine.begin_task(plan, updates)
                yield
        except (InputError, MemoryError):
            raise
        except Exception as error:
            raise InputError(
                f"training failed in {self._place}. {type(error).__name__}: {error}"
            ) from error

    def _train(self, plan: Plan, points: Array, updates: int, purpose: Purpose) -> Array:
        """Each seed's risk after each of `points` updates."""
        batches, test = self._batches(plan, updates, purpose), list(self._test(plan.task))
        update, risks = self.engine.update, []
        for stretch in np.diff([0, *points]).tolist():
            for batch in islice(batches, stretch):
                update(*batch)
            risks.append(self._risk(self._scoring.metric, test, plan.task))
        for batch in batches:
            update(*batch)
        self._outputs(test[0][0])  # To catch a loss that turns NaN in the last update.
        return np.column_stack(risks)

    def _batches(
        self, plan: Plan, updates: int, purpose: Purpose
    ) -> Iterator[tuple[Inputs, Tensor, Array, Array]]:
        """Inputs, targets, tasks and indices for each update, with the seeds one after another."""
        examples, mixture = self._examples, None
        sources = self._sampler.sources(plan, examples.sizes)
        rngs = [generator(seed, purpose, plan.task) for seed in self._seeds]
        rows = len(rngs) * self._batch_size
        at_once = max(1, _NUMBERS_AT_ONCE // (rows * math.prod(examples.shape)))
        # A collate function sees one batch at a time, and a method may change the mixture.
        at_once = at_once if examples.regular and not self.engine.has_methods else 1
        drawn_at_once = at_once * math.ceil(64 / at_once)
        for done in range(0, updates, drawn_at_once):
            shape = (min(drawn_at_once, updates - done), self._batch_size, 2)
            uniforms = np.hstack([rng.random(shape) for rng in rngs])
            drawn = sources.pick(uniforms)
            for first in range(0, shape[0], at_once):
                if self.engine.mixture is not None and self.engine.mixture is not mixture:
                    mixture = self.engine.mixture
                    used = np.flatnonzero(mixture)
                    mixed = replace(plan, tasks=used, weights=mixture[used], reservoir=None)
                    sources = self._sampler.sources(mixed, examples.sizes)
                    drawn = sources.pick(uniforms)
                tasks, indices = (part[first : first + at_once] for part in drawn)
                x, y = moved(examples.train(tasks.ravel(), indices.ravel()), self._device)
                split = x.split(rows) if examples.regular else [x]
                yield from zip(split, y.split(rows), tasks, indices, strict=True)

    def _test(self, task: int) -> Iterator[Pair]:
        return self._examples.test_parts(task, self._examples.scored_at_once)

    def _outputs(self, x: Inputs) -> Tensor:
        # A copy, since a module may change its input in place.
        outputs = self.engine.outputs(moved(x, self._device, copy=True))
        if not outputs.sum().isfinite():
            raise UnstableStepError(
                f"the loss turned NaN or infinite in {self._place}. Lower the step size, "
                "or check the loss."
            )
        return outputs

    def _risk(self, metric: Metric, test: Iterable[Pair], task: int) -> Array:
        scored = ((self._outputs(x), y.to(self._device)) for x, y in test)
        return self._scoring.scorer.risk(metric, scored, self.engine.head, task)

    def _accuracies(self) -> Array:
        tasks = range(len(self._examples.sizes))
        return 1 - np.column_stack([self._risk("error_rate", self._test(k), k) for k in tasks])
