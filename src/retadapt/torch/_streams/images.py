"""Images stored once, and changed for each task as they are drawn."""

from dataclasses import dataclass

import numpy as np
import torch

from retadapt._arrays import Array
from retadapt._kernels.compiling import compiled
from retadapt.torch._streams.examples import Examples, Pair


@dataclass(frozen=True)
class Labelled:
    """Bytes as images by channels by rows by columns, and their class numbers."""

    images: Array
    labels: Array

    def __getitem__(self, which: Array) -> "Labelled":
        return Labelled(self.images[which], self.labels[which])


@dataclass(frozen=True)
class Warp:
    """In task k, pixel p is the sum over j of `weights[k, p, j]` times pixel `sources[k, p, j]`."""

    sources: Array
    weights: Array

    def __getitem__(self, tasks: Array) -> "Warp":
        return Warp(self.sources[tasks], self.weights[tasks])


def class_count(train: Labelled, test: Labelled) -> int:
    return int(max(train.labels.max(), test.labels.max())) + 1


class ImageExamples(Examples):
    """A task's examples are those from one of its `spans` to the other; by default, all."""

    def __init__(
        self,
        train: Labelled,
        test: Labelled,
        tasks: int,
        *,
        spans: tuple[Array, Array] | None = None,
        warp: Warp | None = None,
        relabel: Array | None = None,
    ) -> None:
        self.shape = train.images.shape[1:]
        self.classes = self.outputs = class_count(train, test)
        self._train, self._test, self._relabel = train, test, relabel
        everything = [np.tile([0, len(part.labels)], (tasks, 1)) for part in (train, test)]
        self._train_spans, self._test_spans = spans or everything
        self.sizes = np.diff(self._train_spans)[:, 0]
        warp = warp or Warp(np.empty((0, 0, 0)), np.empty((0, 0, 0)))
        self._sources = np.ascontiguousarray(warp.sources, np.uint32)
        self._weights = np.ascontiguousarray(warp.weights, np.float32)
        counts = sum(
            _byte_counts(part.ravel()) for part in np.array_split(np.asarray(train.images), 64)
        )
        self._mean = np.average(np.arange(256), weights=counts)
        self._deviation = np.average((np.arange(256) - self._mean) ** 2, weights=counts) ** 0.5 or 1
        black, white = (np.array([0, 255]) - self._mean) / self._deviation
        self.pixel_range: tuple[float, float] | None = float(black), float(white)

    def train(self, tasks: Array, indices: Array) -> Pair:
        return self._drawn(self._train, tasks, self._train_spans[tasks, 0] + indices)

    def test(self, task: int) -> Pair:
        rows = np.arange(*self._test_spans[task])
        return self._drawn(self._test, np.full(len(rows), task), rows)

    def _drawn(self, part: Labelled, tasks: Array, rows: Array) -> Pair:
        x = torch.empty(len(rows), *self.shape, dtype=torch.float32)
        _render(
            np.asarray(part.images).reshape(len(part.images), self.shape[0], -1),
            rows,
            tasks,
            self._sources,
            self._weights,
            np.float32(self._mean),
            np.float32(1 / self._deviation),
            x.numpy().reshape(len(rows), self.shape[0], -1),
        )
        labels = part.labels[rows]
        return x, torch.from_numpy(
            labels if self._relabel is None else self._relabel[tasks, labels]
        )


@compiled
def _byte_counts(values: Array) -> Array:
    """`np.bincount` would first copy gigabytes to eight times their size."""
    counts = np.zeros(256, np.int64)
    for value in values:
        counts[value] += 1
    return counts


@compiled
def _render(
    images: Array,
    rows: Array,
    tasks: Array,
    sources: Array,
    weights: Array,
    mean: float,
    scale: float,
    out: Array,
) -> None:
    for n in range(len(rows)):
        for channel in range(images.shape[1]):
            image, pixels = images[rows[n], channel], out[n, channel]
            if not len(sources):
                for p in range(len(pixels)):
                    pixels[p] = (np.float32(image[p]) - mean) * scale
            elif sources.shape[2] == 1:
                for p in range(len(pixels)):
                    pixels[p] = (np.float32(image[sources[tasks[n], p, 0]]) - mean) * scale
            else:
                near, share = sources[tasks[n]], weights[tasks[n]]
                for p in range(len(pixels)):
                    total = -mean
                    for j in range(4):  # A fixed count is unrolled.
                        total += share[p, j] * np.float32(image[near[p, j]])
                    pixels[p] = total * scale
