"""Trains one perceptron for each of several seeds, with batched products and gradients by hand."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from retadapt._arrays import Array, Purpose
from retadapt._learners.seeding import global_seed


class Stack:
    """Weights are seeds by inputs by outputs. `plain` is the step and decay of plain SGD."""

    def __init__(
        self,
        build: Callable[[], nn.Module],
        optimizer: Callable[[Iterable[Tensor]], torch.optim.Optimizer],
        plain: tuple[Any, Any] | None,
        device: torch.device,
    ) -> None:
        self._build, self._make_optimizer, self._plain, self._device = (
            build,
            optimizer,
            plain,
            device,
        )
        self.layers: list[tuple[Tensor, Tensor]] = []

    def begin_task(self, seeds: Sequence[int], task: int, keep: float, fresh: float) -> None:
        if not fresh:
            return
        self._seeds = len(seeds)
        # A stack of one would take another route through BLAS, and round unlike any larger one.
        drawn = self._drawn(seeds if len(seeds) > 1 else [*seeds, *seeds], task)
        if keep:
            for old, new in zip(_flat(self.layers), _flat(drawn), strict=True):
                old.copy_(keep * old + fresh * new)
        else:
            self.layers = drawn
            self._optimizer = None if self._plain else self._make_optimizer(_flat(drawn))

    def update(self, x: Tensor, y: Tensor, tasks: Array, indices: Array) -> None:
        """The batch holds each seed's samples in turn."""
        seeds = len(self.layers[0][0])
        if seeds > self._seeds:
            x, y = torch.cat([x, x]), torch.cat([y, y])
        size = len(x) // seeds
        *inputs, error = self._forward(x.reshape(seeds, size, -1).float())
        if y.is_floating_point():
            error -= y.view(error.shape)
        else:
            # PyTorch's softmax is slow along a last axis as short as a few classes.
            error = error.mT.contiguous().softmax(1).mT
            error.scatter_(2, y.view(seeds, size, 1), -1.0, reduce="add")
        for depth in reversed(range(len(self.layers))):
            (weights, bias), own = self.layers[depth], error
            if depth:
                error = torch.bmm(own, weights.mT).mul_(inputs[depth].sign())
            if self._plain:
                step_size, decay = self._plain
                shrink = 1 - step_size * decay
                weights.baddbmm_(inputs[depth].mT, own, beta=shrink, alpha=-step_size / size)
                bias.mul_(shrink).sub_(own.sum(1, keepdim=True).mul_(step_size / size))
            else:
                weights.grad = torch.bmm(inputs[depth].mT, own).div_(size)
                bias.grad = own.mean(1, keepdim=True)
        if self._optimizer:
            self._optimizer.step()

    def end_task(self) -> None:
        pass

    def outputs(self, x: Tensor) -> Tensor:
        shared = x.reshape(1, len(x), -1).float().expand(len(self.layers[0][0]), -1, -1)
        return self._forward(shared)[-1][: self._seeds]

    def _forward(self, x: Tensor) -> list[Tensor]:
        values = [x]
        for depth, (weights, bias) in enumerate(self.layers, 1):
            sums = torch.baddbmm(bias, values[-1], weights)
            values.append(sums.relu_() if depth < len(self.layers) else sums)
        return values

    def _drawn(self, seeds: Sequence[int], task: int) -> list[tuple[Tensor, Tensor]]:
        """As the same seeds would draw them one at a time."""
        networks = []
        for seed in seeds:
            with global_seed(seed, Purpose.START, task):
                networks.append(
                    [
                        m
                        for m in self._build().requires_grad_(False).modules()
                        if isinstance(m, nn.Linear)
                    ]
                )
        return [
            (
                torch.stack([layer.weight.T for layer in layers]).to(self._device),
                torch.stack([layer.bias[None] for layer in layers]).to(self._device),
            )
            for layers in zip(*networks, strict=True)
        ]


def _flat(layers: Iterable[tuple[Tensor, Tensor]]) -> list[Tensor]:
    return [tensor for layer in layers for tensor in layer]
