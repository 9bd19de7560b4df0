"""The learners: any module, and the two built-in ones."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import torch
from torch import nn

from retadapt._agents.plan import Outcome, Plan
from retadapt._errors import InputError, not_negative, one_of, positive, whole, widths
from retadapt._learners.devices import checked_device
from retadapt._learners.learner import Traits
from retadapt._streams.table import TableStream
from retadapt._user_code import import_object
from retadapt.torch._learners import heads, models
from retadapt.torch._learners.session import Session
from retadapt.torch._learners.stack import Stack
from retadapt.torch._learners.trainer import Method, Solo, Trainer
from retadapt.torch._streams.examples import Examples, examples_of

_OPTIMIZERS: dict[str, Callable[..., Any]] = {
    "sgd": torch.optim.SGD,
    "momentum": partial(torch.optim.SGD, momentum=0.9),
    "adam": torch.optim.Adam,
}
_STACKED = 16


@dataclass(frozen=True, kw_only=True)
class _Learner:
    optimizer: Any = "sgd"
    step_size: float | None = None
    batch_size: int = 32
    weight_decay: float | None = None
    loss: Any = None
    method: Method | None = None
    settle_updates: int = 2000
    device: str = "cpu"

    def __post_init__(self) -> None:
        checked: dict[str, Any] = {
            "batch_size": whole("batch_size", self.batch_size, 1, 10**6),
            "settle_updates": whole("settle_updates", self.settle_updates, 16),
            "device": str(self.device),
        }
        if not callable(self.optimizer):
            checked["optimizer"] = one_of("optimizer", self.optimizer, _OPTIMIZERS)
        if self.step_size is not None:
            positive("step_size", self.step_size)
        if self.weight_decay is not None:
            not_negative("weight_decay", self.weight_decay)
        if isinstance(self.loss, type):
            raise InputError(f"loss is a class. Give an instance: {self.loss.__name__}().")
        if self.loss is not None and not callable(self.loss):
            raise InputError(f"loss is a function of outputs and targets, not {self.loss!r}.")
        if self.method is not None and not isinstance(self.method, Method):
            raise InputError(f"method is an instance of a subclass of Method, not {self.method!r}.")
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def begin(self, stream: Any, seeds: tuple[int, ...]) -> Session:
        fitted, examples = self._fitted_to(stream), examples_of(stream, seeds[0])
        return Session(
            examples,
            seeds,
            fitted.batch_size,
            torch.device(fitted.device),
            partial(fitted._engine, examples),
        )

    def learn(self, state: Session, plan: Plan, updates: int) -> tuple[Session, Outcome]:
        return state, state.learn(plan, updates)

    def settle(self, state: Session, plan: Plan) -> tuple[Session, Outcome]:
        return state, state.settle(plan, self.settle_updates)

    def _build(self, examples: Examples) -> nn.Module:
        raise NotImplementedError

    def _engine(self, examples: Examples, plan: Plan) -> Solo | Stack:
        trainer = Trainer(examples, self.loss, torch.device(self.device), plan._penalty)
        return Solo(trainer, partial(self._build, examples), self._optimizer, self.method)

    def _optimizer(self, parameters: Iterable[torch.Tensor]) -> torch.optim.Optimizer:
        build = self.optimizer if callable(self.optimizer) else _OPTIMIZERS[self.optimizer]
        decay = {"weight_decay": self.weight_decay} if self.weight_decay else {}
        made: torch.optim.Optimizer = build(parameters, lr=self.step_size, **decay)
        return made

    def _fitted_to(self, stream: Any) -> Self:
        step_size, decay = self.step_size, self.weight_decay
        examples = examples_of(stream, 0)
        heads.check_loss(self.loss, examples)
        if step_size is None:
            plain = 0.1 if examples.classes else 0.01
            step_size = {"sgd": plain, "momentum": plain / 10}.get(str(self.optimizer), 0.001)
        if decay is None:
            decay = 0.001 if isinstance(stream, TableStream) else 0.0
        return replace(
            self, step_size=step_size, weight_decay=decay, device=checked_device(self.device)
        )

    def _traits(self, stream: Any) -> Traits:
        examples = examples_of(stream, 0)
        return Traits(
            seeds=4,
            stores_examples=examples.stored,
            takes_penalties=True,
            metric="error rate" if examples.classes else None,
            stationary_note=(
                "A network has no one stationary risk. Here it is an estimate, from a copy trained "
                f"for {self.settle_updates:,} updates on each task."
            ),
        )


@dataclass(frozen=True)
class Network(_Learner):
    """Trains the module that `model()` returns. `model` may also be `"module:factory"`.

    `optimizer` is `sgd`, `momentum`, `adam`, or a function of (parameters, lr). `loss` is a
    function of (outputs, targets): by default cross-entropy, or half the squared error. `method`
    overrides the training step. Given a module and not a factory, every reset returns to a copy of
    it.
    """

    model: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.model, str):
            object.__setattr__(self, "model", import_object(self.model))
        if not callable(self.model):
            raise InputError(f"model is a function that returns an nn.Module, not {self.model!r}.")

    def _build(self, examples: Examples) -> nn.Module:
        return models.own(self.model)


@dataclass(frozen=True)
class MLP(_Learner):
    """Fully connected `hidden` layers with ReLU. The other arguments are those of `Network`.

    With the default loss and step, and a named optimiser, it trains up to 16 seeds together.
    """

    hidden: Any = (64,)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "hidden", widths("hidden", self.hidden))

    def _build(self, examples: Examples) -> nn.Module:
        return models.perceptron(examples, self.hidden)

    def _engine(self, examples: Examples, plan: Plan) -> Solo | Stack:
        if not self._stacks(examples) or plan._penalty:
            return super()._engine(examples, plan)
        plain = (self.step_size, self.weight_decay) if self.optimizer == "sgd" else None
        return Stack(
            partial(self._build, examples), self._optimizer, plain, torch.device(self.device)
        )

    def _stacks(self, examples: Examples) -> bool:
        return (
            examples.fixed and isinstance(self.optimizer, str) and self.loss is self.method is None
        )

    def _traits(self, stream: Any) -> Traits:
        known = super()._traits(stream)
        together = self._stacks(examples_of(stream, 0))
        return replace(known, seeds=8, most_seeds_per_cell=_STACKED) if together else known


@dataclass(frozen=True)
class CNN(_Learner):
    """A 3×3 convolution, ReLU and 2×2 pooling for each of `channels`, then a linear layer.

    The other arguments are those of `Network`.
    """

    channels: Any = (8, 16)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "channels", widths("channels", self.channels))

    def _fitted_to(self, stream: Any) -> Self:
        if len(shape := examples_of(stream, 0).shape) not in (2, 3):
            raise InputError(f"cnn needs images, and these inputs have the shape {shape}. Use mlp.")
        return super()._fitted_to(stream)

    def _build(self, examples: Examples) -> nn.Module:
        return models.convolutional(examples, self.channels)
