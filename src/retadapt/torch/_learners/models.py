"""Builds modules, and switches their modes."""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

from torch import Tensor, nn

from retadapt._errors import InputError
from retadapt.torch._streams.examples import Examples


class _Shaped(nn.Module):
    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__()
        self._shape = shape

    def forward(self, x: Tensor) -> Tensor:
        return x.reshape(len(x), *self._shape).float()


def perceptron(examples: Examples, hidden: Sequence[int]) -> nn.Module:
    widths = [math.prod(examples.shape), *hidden, examples.outputs]
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(_Shaped(widths[:1]), *layers[:-1])


def convolutional(examples: Examples, channels: Sequence[int]) -> nn.Module:
    depth, height, width = (1, *examples.shape)[-3:]
    layers: list[nn.Module] = [_Shaped((depth, height, width))]
    for deeper in channels:
        layers += [
            nn.Conv2d(depth, deeper, 3, padding=1),
            nn.ReLU(),
            nn.MaxPool2d(2, ceil_mode=True),
        ]
        depth, height, width = deeper, math.ceil(height / 2), math.ceil(width / 2)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(depth * height * width, examples.outputs))


def own(factory: Any) -> nn.Module:
    """Always a copy, since a factory may hand out a module, or a part of one, that it keeps."""
    module = factory if isinstance(factory, nn.Module) else factory()
    if not isinstance(module, nn.Module):
        raise InputError(
            f"the model's factory returned a {type(module).__name__}, not an nn.Module."
        )
    return _in_training(copy.deepcopy(module).float())


def _in_training(model: nn.Module) -> nn.Module:
    """A frozen part that came in evaluation mode stays so, or its BatchNorm would still learn."""
    frozen = [
        part
        for part in model.modules()
        if not part.training and {p.requires_grad for p in part.parameters()} == {False}
    ]
    model.train()
    for part in frozen:
        part.eval()
    return model


@contextmanager
def evaluating(model: nn.Module) -> Iterator[nn.Module]:
    """Afterwards each part is back in the mode that it had."""
    modes = [(part, part.training) for part in model.modules()]
    yield model.eval()
    for part, mode in modes:
        part.training = mode
