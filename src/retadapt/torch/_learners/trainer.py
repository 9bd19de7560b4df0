"""Trains one seed of any module, by the usual step or a researcher's own."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from retadapt._arrays import Array, Purpose
from retadapt._learners.seeding import global_seed
from retadapt.torch._learners.heads import Head, head_of
from retadapt.torch._learners.models import evaluating
from retadapt.torch._learners.penalties import Anchor, fisher
from retadapt.torch._streams.examples import Examples

_FISHER_EXAMPLES = 200


@dataclass(frozen=True)
class Batch:
    """Inputs `x` and targets `y`. Example i is number `indices[i]` of task `tasks[i]`, both from 0.

    A batch may be empty, and is then false.
    """

    x: Tensor
    y: Tensor
    tasks: Array
    indices: Array

    def __len__(self) -> int:
        return len(self.tasks)

    def _where(self, chosen: Array) -> "Batch":
        rows = torch.from_numpy(np.flatnonzero(chosen))
        return Batch(self.x[rows], self.y[rows], self.tasks[chosen], self.indices[chosen])


class Trainer:
    """What a `Method` works with: `model`, `optimizer`, `loss`, and the `task`'s number from 0."""

    model: nn.Module
    optimizer: torch.optim.Optimizer
    _head: Head

    def __init__(
        self, examples: Examples, loss: Any, device: torch.device, penalty: tuple[str, float] | None
    ) -> None:
        usual = nn.functional.cross_entropy if examples.classes else _half_squared_error
        self.loss: Callable[[Tensor, Tensor], Tensor] = copy.deepcopy(loss) or usual
        if isinstance(self.loss, nn.Module):
            self.loss.to(device)
        self.task = 0
        self._examples, self._device, self._penalty = examples, device, penalty
        self._anchor, self._last_loss, self._has_own_loss = Anchor(), torch.zeros(()), bool(loss)

    def descend(self, loss: Tensor) -> None:
        """One step of the optimiser down `loss`, and down the agent's penalty if it has one."""
        self.optimizer.zero_grad()
        loss.backward()
        if self._penalty:
            self._anchor.pull(self._trainable())
        self.optimizer.step()
        self._last_loss = loss

    def batches(self, size: int = 256) -> Iterator[Batch]:
        """Every training example of the current task, in order."""
        return map(self._batch, self._examples.in_parts(self.task, size))

    def _batch(self, indices: Array) -> Batch:
        tasks = np.full(len(indices), self.task)
        x, y = (part.to(self._device) for part in self._examples.train(tasks, indices))
        return Batch(x, self._head.targets(y), tasks, indices)

    def _trainable(self) -> list[Tensor]:
        return [parameter for parameter in self.model.parameters() if parameter.requires_grad]

    def _anchor_start(self) -> None:
        if self._penalty and self._penalty[0] == "l2init" and not self.task:
            parameters = self._trainable()
            self._anchor.add(
                parameters, [torch.full_like(p, 2 * self._penalty[1]) for p in parameters]
            )

    def _anchor_end(self) -> None:
        if self._penalty and self._penalty[0] == "ewc":
            size, parameters = int(self._examples.sizes[self.task]), self._trainable()
            sample = self._batch(torch.randperm(size)[:_FISHER_EXAMPLES].numpy())
            with evaluating(self.model) as model:
                pairs = zip(sample.x, sample.y, strict=True)
                diagonal = fisher(
                    parameters, (self.loss(model(x[None]), y[None]) for x, y in pairs)
                )
            self._anchor.add(parameters, [self._penalty[1] * part for part in diagonal])


class Method:
    """Subclass this to change how a network trains. Each lifetime gets a copy of its own."""

    def step(self, trainer: Trainer, current: Batch, replayed: Batch) -> None:
        """One update. The agent's memory has split the batch between this task and earlier ones."""
        x, y = torch.cat([current.x, replayed.x]), torch.cat([current.y, replayed.y])
        trainer.descend(trainer.loss(trainer.model(x), y))

    def end_task(self, trainer: Trainer) -> None:
        """Called after a task's last update."""


class Solo:
    """Drives a `Trainer` for the session, as a stack of one seed."""

    def __init__(
        self,
        trainer: Trainer,
        build: Callable[[], nn.Module],
        optimizer: Callable[[Iterable[Tensor]], torch.optim.Optimizer],
        method: Method | None,
    ) -> None:
        self._trainer, self._build, self._optimizer = trainer, build, optimizer
        self._method = copy.deepcopy(method)

    def begin_task(self, seeds: Sequence[int], task: int, keep: float, fresh: float) -> None:
        trainer, (seed,) = self._trainer, seeds
        trainer.task = task
        if fresh:
            with global_seed(seed, Purpose.START, task):
                drawn = self._build().to(trainer._device)
                own_loss = trainer.loss if trainer._has_own_loss else None
                trainer._head = head_of(drawn, trainer._examples, own_loss, trainer._device)
            if keep:
                with torch.no_grad():
                    new = (p for p in drawn.parameters() if p.requires_grad)
                    for parameter, draw in zip(trainer._trainable(), new, strict=True):
                        parameter.mul_(keep).add_(draw, alpha=fresh)
            else:
                trainer.model = drawn
                trainer.optimizer = self._optimizer(trainer._trainable())
        trainer._anchor_start()

    def update(self, x: Tensor, y: Tensor, tasks: Array, indices: Array) -> None:
        trainer = self._trainer
        y = trainer._head.targets(y)
        if self._method is None:
            trainer.descend(trainer.loss(trainer.model(x), y))
        else:
            batch, own = Batch(x, y, tasks, indices), tasks == trainer.task
            self._method.step(trainer, batch._where(own), batch._where(~own))

    def end_task(self) -> None:
        self._trainer._anchor_end()
        if self._method is not None:
            self._method.end_task(self._trainer)

    def outputs(self, x: Tensor) -> Tensor:
        trainer = self._trainer
        with torch.no_grad(), evaluating(trainer.model) as model:
            outputs = trainer._head.scores(model(x).reshape(1, len(x), -1))
        return outputs if trainer._last_loss.isfinite().all() else outputs * torch.nan


def _half_squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    return (outputs - targets).square().sum() / (2 * len(targets))
