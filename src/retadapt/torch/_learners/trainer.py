"""Trains one seed of any module, by the usual step or a researcher's own."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from retadapt._arrays import Array, Purpose
from retadapt._errors import InputError
from retadapt._learners.seeding import global_seed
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

    def __init__(
        self, examples: Examples, loss: Any, device: torch.device, penalty: tuple[str, float] | None
    ) -> None:
        usual = nn.functional.cross_entropy if examples.classes else _half_squared_error
        self.loss: Callable[[Tensor, Tensor], Tensor] = copy.deepcopy(loss) or usual
        if isinstance(self.loss, nn.Module):
            self.loss.to(device)
        self.task = 0
        self._examples, self._device, self._penalty = examples, device, penalty
        self._anchor, self._last_loss, self._flat_targets = Anchor(), torch.zeros(()), False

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
        return Batch(x, self._targets(y), tasks, indices)

    def _targets(self, y: Tensor) -> Tensor:
        """In the shape of the model's outputs, so that no loss broadcasts one against the other."""
        return y[..., 0] if self._flat_targets else y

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
            self.model.eval()
            losses = (
                self.loss(self.model(x[None]), y[None])
                for x, y in zip(sample.x, sample.y, strict=True)
            )
            self._anchor.add(
                parameters, [self._penalty[1] * part for part in fisher(parameters, losses)]
            )
            self.model.train()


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
                drawn = self._checked(self._build().to(trainer._device))
            if keep:
                with torch.no_grad():
                    new = (p for p in drawn.parameters() if p.requires_grad)
                    for parameter, draw in zip(trainer._trainable(), new, strict=True):
                        parameter.mul_(keep).add_(draw, alpha=fresh)
            else:
                trainer.model = drawn.train()
                trainer.optimizer = self._optimizer(trainer._trainable())
        trainer._anchor_start()

    def update(self, x: Tensor, y: Tensor, tasks: Array, indices: Array) -> None:
        trainer = self._trainer
        y = trainer._targets(y)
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
        modes = [(module, module.training) for module in trainer.model.modules()]
        with torch.no_grad():
            outputs: Tensor = trainer.model.eval()(x).reshape(1, len(x), -1)
        for module, mode in modes:  # A method may have put a part in either mode.
            module.training = mode
        return outputs if trainer._last_loss.isfinite().all() else outputs * torch.nan

    def _checked(self, model: nn.Module) -> nn.Module:
        """The trial run also gives lazy layers their sizes."""
        trainer, examples = self._trainer, self._trainer._examples
        x = examples.train(np.zeros(3, dtype=np.int64), np.zeros(3, dtype=np.int64))[0]
        try:
            with torch.no_grad():
                outputs = model.eval()(x.to(trainer._device))
        except RuntimeError as error:
            raise InputError(
                f"the model cannot take a batch of shape {tuple(x.shape)}: {error}"
            ) from error
        shape = tuple(outputs.shape) if isinstance(outputs, Tensor) else None
        trainer._flat_targets = shape == (3,) and examples.outputs == 1
        # A head may have room for classes that the data lack.
        wide = bool(
            examples.classes and shape and shape[:-1] == (3,) and shape[-1] > examples.outputs
        )
        if not (shape == (3, examples.outputs) or trainer._flat_targets or wide):
            wanted = f"{examples.classes} classes" if examples.classes else "targets"
            raise InputError(
                f"the model's output does not fit the {wanted}: for 3 examples it is "
                f"{f'of shape {shape}' if shape else f'a {type(outputs).__name__}'}, and must be a "
                f"tensor of shape (3, {examples.outputs})."
            )
        return model


def _half_squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    return (outputs - targets).square().sum() / (2 * len(targets))
