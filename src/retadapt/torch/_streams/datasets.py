"""A stream from the user's own data sets."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset, TensorDataset

from retadapt._agents.timeline import Timeline
from retadapt._arrays import Array, Purpose
from retadapt._errors import InputError
from retadapt._learners.seeding import global_seed
from retadapt._streams.stream import About, check_lengths
from retadapt._text import count
from retadapt.torch._streams.examples import Examples, Pair

_PART = 1024


class Datasets:
    """One task for each (train, test) pair of data sets. They are read, and never changed.

    A data set is a map-style PyTorch one whose items start with (x, y), or a pair of arrays or
    tensors. Integer targets are classes, counted from 0, as are one-hot rows and floats that
    are all 0 or 1. Others are regressed.
    """

    _usual_learner = "mlp"

    def __init__(
        self, tasks: Iterable[Any], *, lengths: Any = None, name: str = "your data sets"
    ) -> None:
        if not isinstance(tasks, Iterable):
            raise InputError("Give a list with a (train, test) pair of data sets for each task.")
        pairs = []
        for number, pair in enumerate(tasks, 1):
            if not isinstance(pair, (tuple, list)) or len(pair) != 2:
                raise InputError(f"Task {number} is not a (train, test) pair of data sets.")
            pairs.append(
                [
                    _Source(part, f"The {role} set of task {number}")
                    for role, part in zip(("training", "test"), pair, strict=True)
                ]
            )
        self.lengths, self._name = check_lengths(lengths, len(pairs)), str(name)
        self._examples = _DatasetExamples(pairs)

    def _about(self) -> About:
        tasks, examples = len(self.lengths), self._examples
        return About(
            (
                f"{self._name}: {tasks} tasks with "
                f"{count(int(examples.sizes.sum()), 'training example')}"
            ),
            Timeline(self.lengths),
            "error rate" if examples.classes else "mean squared error",
            {
                "kind": "datasets",
                "name": self._name,
                "tasks": tasks,
                "classes": examples.classes or None,
            },
        )

    def _content(self) -> object:
        return self._examples.digest, self._examples.sizes, self.lengths


class _Source:
    """One data set, with a place to name in errors."""

    def __init__(self, given: Any, place: str) -> None:
        self.place, self._given = place, given
        self.arrays: Any = given.tensors if type(given) is TensorDataset else None
        if (
            isinstance(given, (tuple, list))
            and len(given) == 2
            and all(hasattr(part, "shape") for part in given)
        ):
            self.arrays = [part if isinstance(part, Tensor) else np.asarray(part) for part in given]
        if isinstance(given, IterableDataset) or not (
            hasattr(given, "__len__") and hasattr(given, "__getitem__")
        ):
            raise InputError(
                f"{place} is a {type(given).__name__}. "
                "Give a data set with a length and numbered items, or (x, y)."
            )
        if self.arrays is not None and len({len(part) for part in self.arrays}) > 1:
            raise InputError(
                f"{place} has {len(self.arrays[0]):,} inputs and {len(self.arrays[1]):,} targets."
            )
        self.size = len(given if self.arrays is None else self.arrays[0])
        if not self.size:
            raise InputError(f"{place} is empty.")

    def take(self, indices: Array) -> Pair:
        index = None
        try:
            if self.arrays is not None:
                x, y = (_rows(part, indices) for part in self.arrays[:2])
            else:
                items = []
                for index in indices.tolist():
                    item = self._given[index]
                    if not isinstance(item, (tuple, list)):
                        raise TypeError(f"it is a {type(item).__name__}, not a pair")
                    items.append([_tensor(part) for part in item[:2]])
                index = None
                x, y = (torch.stack(parts) for parts in zip(*items, strict=True))
        except Exception as error:
            where = "" if index is None else f" at item {index}"
            raise InputError(
                f"{self.place} failed{where}. {type(error).__name__}: {error}. Items are (x, y), "
                "as numbers of one shape."
            ) from error
        # Integer inputs may be tokens for an embedding, so only bytes and floats are converted.
        x = x if x.dtype in (torch.int32, torch.int64) else x.float()
        y = y.reshape(len(y), -1)
        return x, y.float() if y.is_floating_point() or y.shape[1] > 1 else y[:, 0].long()


def _rows(array: Any, indices: Array) -> Tensor:
    if isinstance(array, Tensor):  # Several times faster than indexing with brackets.
        return array.detach().index_select(0, torch.from_numpy(indices).to(array.device)).cpu()
    return torch.from_numpy(array[indices])


def _tensor(value: Any) -> Tensor:
    return value.detach().cpu() if isinstance(value, Tensor) else torch.from_numpy(np.array(value))


class _DatasetExamples(Examples):
    def __init__(self, pairs: list[list[_Source]]) -> None:
        """Reads everything once, to find the classes, a digest, and any fault before a run does."""
        self._pairs, self.sizes = pairs, np.array([train.size for train, _ in pairs])
        # A data set may augment at random.
        self.fixed = all(train.arrays is not None for train, _ in pairs)
        digest, largest, form, self._flags = hashlib.sha256(), 0, None, True
        with global_seed(0, Purpose.STREAM):
            for source in (source for pair in pairs for source in pair):
                for first in range(0, source.size, _PART):
                    x, y = source.take(np.arange(first, min(first + _PART, source.size)))
                    own = f"inputs of shape {tuple(x.shape[1:])} and " + (
                        f"{y.shape[1]} values" if y.is_floating_point() else "class numbers"
                    )
                    if own != (form := form or own):
                        raise InputError(f"{source.place} has {own}, but the first has {form}.")
                    if not (x.isfinite().all() and y.isfinite().all()):
                        raise InputError(
                            f"{source.place} holds NaN or infinity. Fill or drop those examples."
                        )
                    if not y.is_floating_point() and not 0 <= y.min() <= y.max() < 10**5:
                        raise InputError(
                            f"{source.place} has targets from {y.min()} to {y.max()}. "
                            "Count classes from 0, or give floats to regress."
                        )
                    largest = max(largest, int(y.max()))
                    self._flags &= _flags_a_class(y)
                    digest.update(x.numpy().tobytes() + y.numpy().tobytes())
        self.shape, self.digest = tuple(x.shape[1:]), digest.hexdigest()
        if y.is_floating_point():
            self.classes = max(y.shape[1], 2) if self._flags else 0
            self.one_hot = self._flags and y.shape[1] > 1
        else:
            self.classes = max(largest + 1, 2)
        self.outputs = self.classes or y.shape[1]

    def train(self, tasks: Array, indices: Array) -> Pair:
        present = np.unique(tasks)
        parts = [self._take(self._pairs[task][0], indices[tasks == task]) for task in present]
        if len(parts) == 1:
            return parts[0]
        places = torch.from_numpy(np.argsort(np.argsort(tasks, kind="stable")))
        x, y = (torch.cat(column)[places] for column in zip(*parts, strict=True))
        return x, y

    def test(self, task: int) -> Pair:
        source = self._pairs[task][1]
        with global_seed(0, Purpose.SCORING, task):
            return self._take(source, np.arange(source.size))

    def _take(self, source: _Source, indices: Array) -> Pair:
        x, y = source.take(indices)
        if not self._flags:
            return x, y
        return x, y.argmax(1) if self.one_hot else y[:, 0].long()


def _flags_a_class(y: Tensor) -> bool:
    """Whether these floats are one column of 0 and 1, or one-hot rows."""
    if not y.is_floating_point() or not ((y == 0) | (y == 1)).all():
        return False
    return y.shape[1] == 1 or bool((y.sum(1) == 1).all())
