"""What a network needs of a stream, and how tables and quadratic streams provide it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from retadapt._arrays import Array, Purpose, generator
from retadapt._errors import InputError
from retadapt._learners.stability import example_of
from retadapt._streams.quadratic import Quadratic
from retadapt._streams.stream import usual_learner
from retadapt._streams.table import TableStream

Pair = tuple[Tensor, Tensor]
_PROBES = 256


class Examples:
    """Inputs of one `shape`, with class numbers or, if there are no `classes`, rows of values."""

    shape: tuple[int, ...]
    classes: int
    outputs: int
    sizes: Array
    # Whether every seed has the same examples, so that seeds can be trained together.
    fixed = True
    stored = True
    # Whether the user wrote classes as one-hot rows, which a loss of theirs then expects.
    one_hot = False

    def train(self, tasks: Array, indices: Array) -> Pair:
        """Those training examples, each given by its task and its number in the task."""
        raise NotImplementedError

    def test(self, task: int) -> Pair:
        raise NotImplementedError

    def risk(self, squared_error: Array, task: int) -> Array:
        """In the stream's own units."""
        return squared_error

    def in_parts(self, task: int, size: int) -> Iterator[Array]:
        total = int(self.sizes[task])
        return (np.arange(first, min(first + size, total)) for first in range(0, total, size))


def examples_of(stream: Any, seed: int) -> Examples:
    if hasattr(stream, "_examples"):
        own: Examples = stream._examples
        return own
    if isinstance(stream, TableStream):
        return _TableExamples(stream)
    if (usual := usual_learner(stream)) != "sgd":
        raise InputError(
            f"A supervised network needs examples, not an environment. Use --learner {usual}."
        )
    if example_of(stream, "network").noise != "regression":
        raise InputError(
            'A network needs examples, and additive noise has none. Use noise = "regression".'
        )
    drawn = (
        stream if isinstance(stream, Quadratic) else stream.draw(generator(seed, Purpose.STREAM))
    )
    return _QuadraticExamples(drawn, seed)


def _floats(array: Array) -> Tensor:
    return torch.from_numpy(array.astype(np.float32))


class _TableExamples(Examples):
    def __init__(self, stream: TableStream) -> None:
        if stream.train_x.shape[1] < 2:
            raise InputError("A network needs at least one feature, and this table has none.")
        self._stream, self.classes, self.outputs = stream, stream.classes, stream.classes or 1
        self.shape, self.sizes = (stream.train_x.shape[1] - 1,), np.diff(stream.train_bounds)

    def train(self, tasks: Array, indices: Array) -> Pair:
        rows = self._stream.train_bounds[tasks] + indices
        return self._pair(self._stream.train_x[rows], self._stream.train_y[rows])

    def test(self, task: int) -> Pair:
        rows = self._stream.test_rows(task)
        return self._pair(self._stream.test_x[rows], self._stream.test_y[rows])

    def risk(self, squared_error: Array, task: int) -> Array:
        return squared_error * self._stream.target_scale**2

    def _pair(self, x: Array, y: Array) -> Pair:
        """Without the column of ones, since a network has biases of its own."""
        target = torch.from_numpy(y.astype(np.int64)) if self.classes else _floats(y[:, None])
        return _floats(x[:, 1:]), target


class _QuadraticExamples(Examples):
    """Every example is fresh, whatever its number."""

    classes, outputs = 0, 1
    fixed = stored = False

    def __init__(self, stream: Quadratic, seed: int) -> None:
        self._stream, self._rng = stream, generator(seed, Purpose.BUFFER)
        tasks, dimension = stream.optima.shape
        self.shape, self.sizes = (dimension,), np.full(tasks, 1000)
        self._roots = np.linalg.cholesky(stream._matrices()).mT
        # Mirrored and whitened, these have exact moments, so a linear module's risk is exact.
        half = generator(seed, Purpose.SCORING).standard_normal((_PROBES + dimension, dimension))
        half = np.linalg.qr(half)[0] * np.sqrt(len(half))
        self._probes = np.vstack([half, -half])

    def train(self, tasks: Array, indices: Array) -> Pair:
        draws = self._rng.standard_normal((len(tasks), self.shape[0] + 1))
        x = np.empty((len(tasks), *self.shape))
        for task in np.unique(tasks):
            x[tasks == task] = draws[tasks == task, 1:] @ self._roots[task % len(self._roots)]
        y = np.vecdot(x, self._stream.optima[tasks]) + self._stream.noise_std[tasks] * draws[:, 0]
        return _floats(x), _floats(y[:, None])

    def test(self, task: int) -> Pair:
        x = self._probes @ self._roots[task % len(self._roots)]
        return _floats(x), _floats(x @ self._stream.optima[task, :, None])

    def risk(self, squared_error: Array, task: int) -> Array:
        return np.asarray((squared_error + self._stream.noise_std[task] ** 2) / 2)
