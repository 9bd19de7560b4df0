"""A stream from image files laid out as period/class/file."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from retadapt._agents.timeline import Timeline
from retadapt._arrays import Array
from retadapt._errors import InputError, import_extra, listing, whole
from retadapt._streams.stream import About, check_lengths
from retadapt._streams.table import held_out_mask
from retadapt._studies.catalogue import IMAGE_SUFFIXES
from retadapt._text import count
from retadapt.torch._streams.images import ImageExamples, Labelled

_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}


class Folders:
    """Each folder in `folder` is a task, in order of name, and each folder in that is a class.

    Images are resized to `side` pixels a side. Of a class's files in a task, in order of name, the
    third and eighth tenths are held out.
    """

    _usual_learner = "mlp"

    def __init__(self, folder: str | os.PathLike[str], *, side: int = 32) -> None:
        root, side = Path(folder).expanduser(), whole("side", side, 2, 512)
        periods, others = _layout(root)
        self.classes = sorted({name for files in periods.values() for name in files}, key=_natural)
        if len(periods) < 2 or len(self.classes) < 2:
            raise InputError(
                f"{folder} has images in {count(len(periods), 'period')} and {len(self.classes)} "
                "of the classes; a stream needs two of each. Lay them out as period/class/file."
            )
        for role, names in [("periods", periods), ("classes", self.classes)]:
            if {name.lower() for name in names} <= _SPLITS:
                raise InputError(
                    f"{folder} would have {listing(names)} as its {role}. Lay the images out as "
                    "period/class/file, or keep your split by giving them to Datasets."
                )
        paths, labels, masks = [], [], []
        for period, by_class in periods.items():
            masks.append(np.concatenate([held_out_mask(len(files)) for files in by_class.values()]))
            if not masks[-1].any():
                raise InputError(
                    f"The period {period!r} has too few images to hold any out: one class needs "
                    "three. Join it to a neighbour."
                )
            for name, files in by_class.items():
                paths += files
                labels += [self.classes.index(name)] * len(files)
        images = np.empty((len(paths), 3, side, side), np.uint8)
        for index, path in enumerate(paths):
            images[index] = _read(path, side)
        grey = all((image == image[:1]).all() for image in images)
        every, held_out = (
            Labelled(images[:, :1] if grey else images, np.array(labels)),
            np.concatenate(masks),
        )
        spans = _spans([(~mask).sum() for mask in masks]), _spans([mask.sum() for mask in masks])
        self._examples = ImageExamples(every[~held_out], every[held_out], len(periods), spans=spans)
        sizes = np.array([len(mask) for mask in masks])
        self.lengths = check_lengths(sizes / sizes.mean(), len(periods))
        self._known = About(
            (
                f"{count(len(paths), 'image')} of {len(self.classes)} classes in {len(periods)} "
                f"periods of {folder}"
            ),
            Timeline(self.lengths),
            "error rate",
            {"kind": "folders", "side": side, "periods": list(periods), "classes": self.classes},
            (
                (
                    f"Left out {count(len(others), 'file')}, as no image in period/class: "
                    f"{listing(others, 3)}."
                ),
            )
            * bool(others),
            tuple(periods),
        )

    def _about(self) -> About:
        return self._known

    def _content(self) -> object:
        return self._examples


def _natural(name: str) -> list[Any]:
    """So that week2 comes before week10."""
    return [
        int(part) if part.isdecimal() else part.lower() for part in re.split(r"(\d+)", name)
    ] + [name]


def _layout(root: Path) -> tuple[dict[str, dict[str, list[Path]]], list[str]]:
    """The image files by period and class, and the names of other files."""
    if not root.is_dir():
        raise InputError(f"There is no folder {root}. Check the path.")
    found = (
        Path(top, name).relative_to(root)
        for top, _, names in os.walk(root, followlinks=True)
        for name in names
    )
    periods: dict[str, dict[str, list[Path]]] = {}
    others = []
    for path in sorted(found, key=lambda path: [_natural(part) for part in path.parts]):
        if any(part.startswith(".") or part == "__MACOSX" for part in path.parts):
            continue
        if len(path.parts) >= 3 and path.suffix.lower() in IMAGE_SUFFIXES:
            periods.setdefault(path.parts[0], {}).setdefault(path.parts[1], []).append(root / path)
        else:
            others.append(str(path))
    return periods, others


def _spans(sizes: list[int]) -> Array:
    ends = np.cumsum(sizes)
    return np.column_stack([ends - sizes, ends])


def _read(path: Path, side: int) -> Array:
    """As a viewer shows it: upright, and with white behind what is transparent."""
    pillow, operations = (import_extra(f"PIL.{name}", "torch") for name in ("Image", "ImageOps"))
    try:
        with pillow.open(path) as opened:
            image = operations.exif_transpose(opened)
            if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8, not scale them.
                image = pillow.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            backdrop = pillow.new("RGBA", image.size, "white")
            flat = pillow.alpha_composite(backdrop, image.convert("RGBA")).convert("RGB")
            return np.asarray(flat.resize((side, side), pillow.Resampling.BOX)).transpose(2, 0, 1)
    except (OSError, ValueError, SyntaxError, pillow.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {path}: {error}. Replace or remove it.") from error
