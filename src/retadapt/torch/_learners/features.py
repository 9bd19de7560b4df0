"""Features that are computed once for a stream: a frozen model's, or simple ones without it."""

import hashlib
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from retadapt._arrays import Array, Purpose, generator
from retadapt._errors import InputError
from retadapt._learners.seeding import global_seed
from retadapt._streams.stream import Stream
from retadapt.torch._learners.backbones import Backbone
from retadapt.torch._learners.encoders import holds_text, parts_of
from retadapt.torch._streams.examples import Examples, Pair, View, examples_of
from retadapt.torch._streams.inputs import Inputs, is_text, leaves, moved, rows_of

Encode = Callable[[Inputs], Tensor]
_ENCODED_AT_ONCE = 32
_WORD_COLUMNS, _POOLED_SIDE = 1024, 16


class _Table:
    """One row of features for each distinct input, however many tasks hold it."""

    def __init__(self, encode: Encode, device: torch.device) -> None:
        self._encode, self._device = encode, device
        self._places: dict[Hashable, int] = {}
        self._parts: list[Tensor] = []

    def add(self, pairs: Iterable[Pair]) -> tuple[Tensor, Tensor]:
        """The rows of these examples, and their targets."""
        rows, targets = [], []
        for x, y in pairs:
            keys = self._keys(x, len(y))
            new = {key: index for index, key in enumerate(keys) if key not in self._places}
            # Texts of like length are padded least.
            lengths = [len(text) for text in x] if is_text(x) else [0] * len(y)
            order = sorted(new.values(), key=lengths.__getitem__)
            for first in range(0, len(order), _ENCODED_AT_ONCE):
                chosen = sorted(order[first : first + _ENCODED_AT_ONCE])
                batch = rows_of(x, np.isin(np.arange(len(y)), chosen))
                with torch.no_grad():
                    self._parts.append(self._encode(moved(batch, self._device)).float().cpu())
                self._places |= {keys[i]: n for n, i in enumerate(chosen, len(self._places))}
            rows += [self._places[key] for key in keys]
            targets.append(y)
        return torch.tensor(rows), torch.cat(targets)

    def features(self) -> Tensor:
        return torch.cat(self._parts)

    @staticmethod
    def _keys(x: Inputs, size: int) -> list[Hashable]:
        if is_text(x):
            return list(x)
        parts = leaves(x)
        if not all(isinstance(part, Tensor) and part.shape[:1] == (size,) for part in parts):
            return [object() for _ in range(size)]
        rows = torch.cat([part.reshape(size, -1).view(torch.uint8) for part in parts], 1).numpy()
        return [hashlib.sha1(row, usedforsecurity=False).digest() for row in rows]


class Encoded(View):
    """Every example as its features."""

    def __init__(self, source: Examples, encode: Encode, device: torch.device) -> None:
        super().__init__(source)
        table, tasks = _Table(encode, device), range(len(source.sizes))
        with global_seed(0, Purpose.STREAM):
            train = [table.add(parts_of(source, task, held_out=False)) for task in tasks]
            self._test = [table.add(parts_of(source, task, held_out=True)) for task in tasks]
        self._rows, self._y = (torch.cat(column) for column in zip(*train, strict=True))
        self._features, self._firsts = table.features(), np.cumsum(self.sizes) - self.sizes
        self.shape, self.pixel_range = tuple(self._features.shape[1:]), None
        self.fixed, self.regular, self.scored_at_once = True, True, Examples.scored_at_once

    def train(self, tasks: Array, indices: Array) -> Pair:
        places = torch.from_numpy(self._firsts[tasks] + indices)
        return self._features.index_select(0, self._rows[places]), self._y[places]

    def test(self, task: int) -> Pair:
        rows, y = self._test[task]
        return self._features.index_select(0, rows), y


def varies(examples: Examples) -> bool:
    """Whether a training example differs from one draw to the next, as under augmentation."""
    if examples.fixed:
        return False
    draws = []
    for seed in (0, 1):
        with global_seed(seed, Purpose.STREAM):
            tasks = np.linspace(0, len(examples.sizes) - 1, 64).astype(np.int64)
            draws.append(leaves(examples.train(tasks, np.arange(64) % examples.sizes[tasks])))
    return len(draws[0]) != len(draws[1]) or not all(
        torch.equal(a, b) if isinstance(a, Tensor) else a == b for a, b in zip(*draws, strict=True)
    )


def word_counts(texts: list[str]) -> Tensor:
    """Hashed into a fixed number of columns, and scaled to a length of 1."""
    from sklearn.feature_extraction.text import HashingVectorizer

    counts = HashingVectorizer(n_features=_WORD_COLUMNS, dtype=np.float32).transform(texts)
    return torch.from_numpy(counts.toarray())


def as_word_counts(examples: Examples) -> Examples:
    if "words" not in examples.derived:
        examples.derived["words"] = Encoded(examples, word_counts, torch.device("cpu"))
    return examples.derived["words"]


@dataclass(frozen=True)
class TaskFeatures:
    """Training examples as rows. Task k has those from `bounds[k]` to `bounds[k + 1]`."""

    features: Array
    labels: Array
    bounds: Array
    classes: int
    description: str


def task_features(stream: Stream, pretrained: str | None = None, most: int = 2000) -> TaskFeatures:
    """At most `most` examples of each task, in their order, by a frozen model if one is named."""
    examples = examples_of(stream, 0)
    if examples.tokens or not examples.labelled:
        raise InputError(
            "Features need one label for each example, and this stream is for a language model. "
            "Give it a target, or use compare."
        )
    encode, description = _encoder(examples, pretrained)
    table, parts = _Table(encode, torch.device("cpu")), []
    with global_seed(0, Purpose.STREAM):
        for task, size in enumerate(examples.sizes.tolist()):
            chosen = np.sort(generator(0, Purpose.SAMPLES, task).permutation(size)[:most])
            parts.append(table.add(examples.train_parts(task, chosen, 256)))
    rows, y = (torch.cat(column) for column in zip(*parts, strict=True))
    bounds = np.cumsum([0, *(len(own) for own, _ in parts)])
    labels = y.numpy() if y.ndim == 1 or y.shape[1] > 1 else y[:, 0].numpy()
    return TaskFeatures(
        table.features()[rows].numpy(), labels, bounds, examples.classes, description
    )


def _encoder(examples: Examples, pretrained: str | None) -> tuple[Encode, str]:
    if pretrained is not None:
        name = str(pretrained).removeprefix("hf:")
        backbone = Backbone.of(name, truncate=True)
        return backbone.encoder(examples).eval(), f"the features of {name}"
    if holds_text(examples):
        return word_counts, "hashed counts of words"
    if not examples.regular:
        raise InputError("These inputs are dicts or collated, so name a model with --pretrained.")
    if len(examples.shape) not in (2, 3):
        return nn.Flatten(), "the inputs"
    height, width = (min(side, _POOLED_SIDE) for side in examples.shape[-2:])
    pool = nn.AdaptiveAvgPool2d((height, width))
    return lambda x: pool(x.float()).flatten(1), f"pixels at {height}×{width}"
