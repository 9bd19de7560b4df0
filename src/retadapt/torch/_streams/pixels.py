"""Decodes image files once. Large sets go to a file that all processes map and share."""

import hashlib
import math
import os
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from joblib import cpu_count

from retadapt._arrays import Array
from retadapt._errors import InputError, import_extra
from retadapt._runs.progress import announce, progress_bar
from retadapt.torch._streams.collections import cache_folder
from retadapt.torch._streams.images import Labelled

_MOST_BYTES_IN_MEMORY = 2**27
_FILES_AT_ONCE = 256


@dataclass(frozen=True)
class Format:
    side: int
    channels: int
    crop: bool


class _Mapped(Labelled):
    def __reduce__(self) -> tuple[object, ...]:
        """Other processes get the file's name, not its gigabytes."""
        assert isinstance(self.images, np.memmap)
        return _mapped, (Path(str(self.images.filename)), self.labels)


def decoded(paths: Sequence[Path], labels: Array, form: Format) -> Labelled:
    shape = (len(paths), form.channels, form.side, form.side)
    if math.prod(shape) <= _MOST_BYTES_IN_MEMORY:
        images = np.empty(shape, np.uint8)
        _fill(images, paths, form)
        return Labelled(images, labels)
    file = cache_folder("images") / f"{_key(paths, form)}.npy"
    if not file.is_file():
        _write(file, shape, paths, form)
    return _mapped(file, labels)


def all_grey(paths: Sequence[Path], form: Format) -> bool:
    """In a set with colour, this stops at the first image that has any."""
    return all((image == image[:1]).all() for image in (_read(path, form) for path in paths))


def _mapped(file: Path, labels: Array) -> _Mapped:
    try:
        return _Mapped(np.load(file, mmap_mode="r"), labels)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(
            f"Cannot read the decoded images in {file} ({error}). If the file is there, delete it. "
            "On a cluster, set XDG_CACHE_HOME to a folder that all machines share."
        ) from error


def _key(paths: Sequence[Path], form: Format) -> str:
    """Changes when any file is added, moved or written to."""
    digest = hashlib.sha256(repr(form).encode())
    for path in paths:
        try:
            facts = path.stat()
        except OSError as error:
            raise _unreadable(path, error) from error
        stamps = facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns
        digest.update(ascii((os.path.abspath(path), stamps)).encode())
    return digest.hexdigest()[:20]


def _write(file: Path, shape: tuple[int, ...], paths: Sequence[Path], form: Format) -> None:
    size, partial = f"{math.prod(shape) / 1e9:.1f} GB", file.with_suffix(f".{os.getpid()}.part")
    way_out = "Lower side, or set XDG_CACHE_HOME to a folder with room."
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        # A mapped file that outgrows its disk kills the process, with no error to catch.
        if shutil.disk_usage(file.parent).free < math.prod(shape):
            raise InputError(f"{file.parent} has no room for {size} of decoded images. {way_out}")
        announce([f"Decoding {len(paths):,} images once, into {file} ({size})."])
        try:
            images = np.lib.format.open_memmap(partial, "w+", np.uint8, shape)
            _fill(images, paths, form)
            images.flush()
            del images
            partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write decoded images to {file}: {error}. {way_out}") from error


def _fill(images: Array, paths: Sequence[Path], form: Format) -> None:
    with (
        ThreadPoolExecutor(cpu_count()) as threads,
        progress_bar("Reading images", len(paths), None) as advance,
    ):
        for first in range(0, len(paths), _FILES_AT_ONCE):
            part = paths[first : first + _FILES_AT_ONCE]
            images[first : first + len(part)] = list(threads.map(_read, part, [form] * len(part)))
            advance(len(part))


def _read(path: Path, form: Format) -> Array:
    """As a viewer shows it: upright, and with white behind what is transparent."""
    pillow, operations = (import_extra(f"PIL.{name}", "torch") for name in ("Image", "ImageOps"))
    try:
        with pillow.open(path) as opened:
            image = operations.exif_transpose(opened)
            if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8, not scale them.
                image = pillow.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            if image.mode not in ("RGB", "L") or "transparency" in image.info:
                backdrop = pillow.new("RGBA", image.size, "white")
                image = pillow.alpha_composite(backdrop, image.convert("RGBA"))
            image = image.convert("RGB" if form.channels == 3 else "L")
            resize = operations.fit if form.crop else pillow.Image.resize
            square = resize(image, (form.side, form.side), pillow.Resampling.BOX)
            return np.atleast_3d(np.asarray(square)).transpose(2, 0, 1)
    except (OSError, ValueError, SyntaxError, pillow.DecompressionBombError) as error:
        raise _unreadable(path, error) from error


def _unreadable(path: Path, error: Exception) -> InputError:
    return InputError(f"Cannot read the image {path}: {error}. Replace or remove it.")
