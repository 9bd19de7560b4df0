"""Built-in image streams, each with a dial for how far a task lies from the last."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from retadapt._agents.timeline import Timeline
from retadapt._arrays import Array, Purpose, generator
from retadapt._errors import InputError, finite, whole
from retadapt._streams.stream import MOST_TASKS, About
from retadapt.torch._streams.collections import load_collection
from retadapt.torch._streams.images import ImageExamples, Labelled, Warp


@dataclass(kw_only=True, eq=False)
class _Shifted:
    dataset: Any = "digits"
    side: int | None = None
    train_size: int | None = None
    test_size: int = 1000
    tasks: Any = 10
    seed: int = 0

    _usual_learner = "mlp"

    def __post_init__(self) -> None:
        self.dataset, self.seed = str(self.dataset), whole("seed", self.seed, 0)
        if self.tasks is not None or not isinstance(self, Split):
            self.tasks = whole("tasks", self.tasks, 2, MOST_TASKS)
        train, test, self._credit = load_collection(self.dataset)
        train, test = self._sampled(train, "train_size"), self._sampled(test, "test_size")
        self._examples, self._shift = self._shifted(train, test)
        self.train_size, self.test_size = len(train.labels), len(test.labels)
        self.lengths = np.ones(len(self._examples.sizes))

    def _shifted(self, train: Labelled, test: Labelled) -> tuple[ImageExamples, str]:
        """The tasks, and what changes from one to the next in words."""
        raise NotImplementedError

    def _sampled(self, part: Labelled, key: str) -> Labelled:
        size = getattr(self, key)
        if size is not None and whole(key, size) < len(part.labels):
            part = part[self._random().permutation(len(part.labels))[: int(size)]]
        if self.side is None:
            return part
        return Labelled(_resized(part.images, whole("side", self.side, 2, 256)), part.labels)

    def _random(self, task: int = 0) -> np.random.Generator:
        return generator(self.seed, Purpose.STREAM, task)

    def _about(self) -> About:
        kind, size = type(self).__name__.lower(), "×".join(map(str, self._examples.shape[1:]))
        settings = {
            "kind": kind,
            **{field.name: getattr(self, field.name) for field in fields(self)},
        }
        description = f"{self.tasks} tasks of {self.dataset} at {size}, {self._shift}"
        notice = (
            f"The images are {self._credit}: "
            f"{self.train_size:,} to train on and {self.test_size:,} held out."
        )
        return About(description, Timeline(self.lengths), "error rate", settings, (notice,))

    def _content(self) -> object:
        return self._examples


@dataclass(kw_only=True, eq=False)
class Rotated(_Shifted):
    """Each task turns the images anticlockwise by a further `degrees`.

    `dataset` is `digits`, `fashion-mnist`, or a folder of IDX or CIFAR binary files. Images are
    resized to `side` pixels a side, and `seed` picks which of them are used.
    """

    degrees: float = 10

    def _shifted(self, train: Labelled, test: Labelled) -> tuple[ImageExamples, str]:
        angles = np.radians(finite("degrees", self.degrees)) * np.arange(self.tasks)
        height, width = train.images.shape[2:]
        sources, weights = zip(*(_turned(height, width, a) for a in angles), strict=True)
        examples = ImageExamples(
            train, test, self.tasks, warp=Warp(np.array(sources), np.array(weights))
        )
        return examples, f"turned by {self.degrees:g}° a task"


@dataclass(kw_only=True, eq=False)
class Permuted(_Shifted):
    """Each task after the first shuffles the pixels of a central square, `box` a side, afresh.

    The box is half the image by default. The other arguments are those of `Rotated`.
    """

    box: int | None = None

    def _shifted(self, train: Labelled, test: Labelled) -> tuple[ImageExamples, str]:
        height, width = train.images.shape[2:]
        side = min(height, width)
        self.box = box = whole("box", side // 2 if self.box is None else self.box, 0, side)
        top, left = (height - box) // 2, (width - box) // 2
        pixels = np.arange(height * width)
        inside = pixels.reshape(height, width)[top : top + box, left : left + box].ravel()
        sources = np.tile(pixels, (self.tasks, 1))
        for task in range(1, self.tasks):
            sources[task, inside] = self._random(task).permutation(inside)
        warp = Warp(sources[:, :, None], np.ones((*sources.shape, 1)))
        return ImageExamples(train, test, self.tasks, warp=warp), f"with a box of {box} shuffled"


@dataclass(kw_only=True, eq=False)
class Swapped(_Shifted):
    """Each task swaps that many more `pairs` of labels. The rest is as for `Rotated`."""

    pairs: int = 1

    def _shifted(self, train: Labelled, test: Labelled) -> tuple[ImageExamples, str]:
        classes = int(max(train.labels.max(), test.labels.max())) + 1
        self.pairs = pairs = whole("pairs", self.pairs, 0, classes // 2)
        relabel = np.tile(np.arange(classes), (self.tasks, 1))
        for task in range(1, self.tasks):
            chosen = self._random(task).permutation(classes)[: 2 * pairs]
            relabel[task] = relabel[task - 1]
            relabel[task, chosen] = relabel[task - 1, chosen[::-1]]
        examples = ImageExamples(train, test, self.tasks, relabel=relabel)
        return examples, f"with {2 * pairs} labels swapped a task"


@dataclass(kw_only=True, eq=False)
class Split(_Shifted):
    """Each task brings that many new `classes`, with one head and no task label.

    By default there are as many `tasks` as the classes allow. The rest is as for `Rotated`.
    """

    tasks: Any = None
    classes: int = 2

    def _shifted(self, train: Labelled, test: Labelled) -> tuple[ImageExamples, str]:
        present = np.intersect1d(train.labels, test.labels)
        self.classes = classes = whole("classes", self.classes)
        most = len(present) // classes
        if most < (self.tasks or 2):
            raise InputError(
                f"{self.dataset} has {len(present)} classes, too few for {self.tasks or 2} tasks "
                f"of {classes}. Lower tasks or classes."
            )
        self.tasks = self.tasks or most
        used = present[: self.tasks * classes]
        train, test = (part[np.isin(part.labels, used)] for part in (train, test))
        train, test = (part[np.argsort(part.labels, kind="stable")] for part in (train, test))
        edges = np.c_[used[::classes], used[classes - 1 :: classes] + 1]
        spans: Any = np.searchsorted(train.labels, edges), np.searchsorted(test.labels, edges)
        return ImageExamples(
            train, test, self.tasks, spans=spans
        ), f"with {classes} new classes a task"


def _turned(height: int, width: int, angle: float) -> tuple[Array, Array]:
    """Bilinear weights about the centre. What comes from outside the image is black."""
    centre = np.array([[height - 1], [width - 1]]) / 2
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    origins = (turn @ (np.indices((height, width)).reshape(2, -1) - centre) + centre)[:, :, None]
    corners = np.floor(origins) + np.array([[0, 0, 1, 1], [0, 1, 0, 1]])[:, None]
    inside = ((corners >= 0) & (corners <= 2 * centre[:, :, None])).all(axis=0)
    weights = (1 - np.abs(origins - corners)).prod(axis=0) * inside
    return ((corners[0] * width + corners[1]) * inside).astype(np.uint32), weights.astype(
        np.float32
    )


def _resized(images: Array, side: int) -> Array:
    """Each new pixel is the mean over the area that it covers."""

    def cover(old: int) -> Array:
        ends = np.arange(side + 1)[:, None] * old / side
        return np.asarray(
            np.diff(np.clip(ends - np.arange(old), 0, 1), axis=0) * side / old, np.float32
        )

    rows, columns = cover(images.shape[2]), cover(images.shape[3])
    parts = np.array_split(images, 1 + len(images) // 2000)
    return np.concatenate([np.rint(rows @ part @ columns.T).astype(np.uint8) for part in parts])
