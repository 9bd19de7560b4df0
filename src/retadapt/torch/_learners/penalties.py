"""Quadratic pulls on a network's parameters."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor


class Anchor:
    """The penalty ½ Σ stiffness (θ − centre)². A sum of such terms is again one."""

    def __init__(self) -> None:
        self._stiffness: list[Tensor] = []
        self._weighted_centres: list[Tensor] = []

    @torch.no_grad()
    def add(self, parameters: Sequence[Tensor], stiffness: Sequence[Tensor]) -> None:
        """One more term, centred where the parameters are now."""
        if not self._stiffness:
            self._stiffness = [torch.zeros_like(parameter) for parameter in parameters]
            self._weighted_centres = [torch.zeros_like(parameter) for parameter in parameters]
        for index, (parameter, own) in enumerate(zip(parameters, stiffness, strict=True)):
            self._stiffness[index] += own
            self._weighted_centres[index] += own * parameter

    @torch.no_grad()
    def pull(self, parameters: Sequence[Tensor]) -> None:
        """Adds the penalty's gradient to the parameters' own."""
        for parameter, stiffness, centre in zip(
            parameters, self._stiffness, self._weighted_centres, strict=False
        ):
            gradient = stiffness * parameter - centre
            parameter.grad = gradient if parameter.grad is None else parameter.grad + gradient


def fisher(parameters: Sequence[Tensor], losses: Iterable[Tensor]) -> list[Tensor]:
    """The empirical Fisher's diagonal: the mean squared gradient of single examples."""
    totals, examples = [torch.zeros_like(parameter) for parameter in parameters], 0
    for loss in losses:
        gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
        for total, gradient in zip(totals, gradients, strict=True):
            total.addcmul_(gradient, gradient)
        examples += 1
    return [total / examples for total in totals]
