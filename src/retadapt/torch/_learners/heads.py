"""How a module's outputs line up with the targets, in the loss and in the score."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from retadapt._errors import InputError
from retadapt.torch._learners.models import evaluating
from retadapt.torch._streams.examples import Examples

_TRIED = 3
_FOR_CLASSES = (nn.CrossEntropyLoss, nn.NLLLoss, nn.BCEWithLogitsLoss)
_FUNCTIONS_FOR_CLASSES = (
    nn.functional.cross_entropy,
    nn.functional.nll_loss,
    nn.functional.binary_cross_entropy_with_logits,
)


@dataclass(frozen=True)
class Head:
    """`shape` is one example's output. A lone output above `threshold` picks the second class."""

    shape: tuple[int, ...]
    one_hot: bool
    threshold: float | None = None

    def targets(self, y: Tensor) -> Tensor:
        """Values take the outputs' shape, so that no loss broadcasts one against the other."""
        if self.one_hot:
            return nn.functional.one_hot(y, self.shape[0]).float()
        if self.threshold is not None:
            return y.float().reshape(-1, *self.shape)
        return y if self.shape else y[..., 0]

    def scores(self, outputs: Tensor) -> Tensor:
        """For classes, one column each."""
        if self.threshold is None:
            return outputs
        return torch.cat([torch.full_like(outputs, self.threshold), outputs], dim=-1)


def check_loss(loss: Any, examples: Examples) -> None:
    if not examples.classes and (isinstance(loss, _FOR_CLASSES) or loss in _FUNCTIONS_FOR_CLASSES):
        raise InputError(
            "The loss is for classes, but these targets are values, which are scored by squared "
            "error. Give each example one class, as an integer or a one-hot row."
        )


def head_of(model: nn.Module, examples: Examples, own_loss: Any, device: torch.device) -> Head:
    """Found by a trial run, which also gives lazy layers their sizes."""
    first = np.zeros(_TRIED, dtype=np.int64)
    x = examples.train(first, first)[0]
    try:
        with torch.no_grad(), evaluating(model):
            outputs = model(x.to(device))
    except RuntimeError as error:
        raise InputError(
            f"the model cannot take a batch of shape {tuple(x.shape)}: {error}"
        ) from error
    if not isinstance(outputs, Tensor):
        raise _misfit(examples, f"a {type(outputs).__name__}")
    shape = tuple(outputs.shape)
    lone = shape in ((_TRIED,), (_TRIED, 1))
    if lone and examples.classes == 2 and own_loss:
        # A probability of 0 costs nothing when the class is 0, while a logit of 0 is a coin toss.
        zeros = torch.zeros_like(outputs)
        return Head(shape[1:], False, 0.5 if own_loss(zeros, zeros).abs().max() < 1e-4 else 0.0)
    # A head may have room for classes that the data lack.
    wide = examples.classes and shape[:-1] == (_TRIED,) and shape[-1] > examples.outputs
    if wide or shape == (_TRIED, examples.outputs) or (lone and examples.outputs == 1):
        return Head(shape[1:], examples.one_hot and bool(own_loss))
    hint = ""
    if lone and examples.classes == 2:
        hint = " A lone output needs its loss, such as loss=nn.BCEWithLogitsLoss()."
    elif lone and examples.classes:
        hint = " Integer targets are classes; to regress, give floats."
    raise _misfit(examples, f"of shape {shape}", hint)


def _misfit(examples: Examples, found: str, hint: str = "") -> InputError:
    wanted = f"{examples.classes} classes" if examples.classes else "targets"
    return InputError(
        f"the model's output does not fit the {wanted}: for {_TRIED} examples it is {found}, and "
        f"must be a tensor of shape ({_TRIED}, {examples.outputs}).{hint}"
    )
