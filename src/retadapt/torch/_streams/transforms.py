"""Images that pass through the user's transforms as they are drawn."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import torch

from retadapt._arrays import Array, Purpose
from retadapt._errors import InputError, import_extra
from retadapt._learners.seeding import global_seed
from retadapt._user_code import import_object
from retadapt.torch._streams.examples import Pair
from retadapt.torch._streams.images import ImageExamples, Labelled

if TYPE_CHECKING:
    from PIL.Image import Image

Transform: TypeAlias = Callable[["Image"], "Image | torch.Tensor | Array"]


def checked_transform(name: str, given: Transform | str | None) -> Transform | None:
    transform = import_object(given) if isinstance(given, str) else given
    if transform is not None and not callable(transform):
        raise InputError(
            f"{name} must be a function of one image, or name one as module:function, "
            f"not {given!r}."
        )
    return transform


class TransformedExamples(ImageExamples):
    """Bytes that a transform returns are standardised as usual, and floats are used as they are."""

    def __init__(
        self,
        train: Labelled,
        test: Labelled,
        spans: tuple[Array, Array],
        transform: Transform | None,
        test_transform: Transform,
    ) -> None:
        super().__init__(train, test, len(spans[0]), spans=spans)
        self._transforms = {"transform": transform, "test_transform": test_transform}
        self.fixed = transform is None  # It may augment at random.
        with global_seed(0, Purpose.STREAM):
            first = self._applied("transform", train.images[0])
            self.shape, self._form = tuple(first.shape), _form(first)
            self._batch("test_transform", test, np.arange(1))
        if first.is_floating_point():
            self.pixel_range = None

    def test(self, task: int) -> Pair:
        with global_seed(0, Purpose.SCORING, task):
            return super().test(task)

    def _drawn(self, part: Labelled, tasks: Array, rows: Array) -> Pair:
        x = self._batch("transform" if part is self._train else "test_transform", part, rows)
        if self.pixel_range:
            x = (x - float(self._mean)) / float(self._deviation)
        return x, torch.from_numpy(part.labels[rows])

    def _batch(self, name: str, part: Labelled, rows: Array) -> torch.Tensor:
        x = torch.empty(len(rows), *self.shape)
        for place, row in enumerate(rows.tolist()):
            image = self._applied(name, part.images[row])
            if _form(image) != self._form:
                raise InputError(
                    f"The {name} gave {_form(image)}, but the first training image became "
                    f"{self._form}. Make transform and test_transform give one form."
                )
            x[place] = image
        return x

    def _applied(self, name: str, pixels: Array) -> torch.Tensor:
        pillow, transform = import_extra("PIL.Image", "torch"), self._transforms[name]
        image = pillow.fromarray(pixels.transpose(1, 2, 0) if len(pixels) > 1 else pixels[0].copy())
        try:
            made = transform(image) if transform else image
            if isinstance(made, pillow.Image):
                made = np.atleast_3d(np.array(made)).transpose(2, 0, 1)
            # The copy undoes a flip's negative strides, which PyTorch refuses.
            tensor = made if isinstance(made, torch.Tensor) else torch.from_numpy(np.array(made))
        except Exception as error:
            raise InputError(
                f"The {name} failed on an image. {type(error).__name__}: {error}. It takes a "
                "Pillow image, and returns an image, a tensor or an array."
            ) from error
        if tensor.dtype != torch.uint8 and not tensor.is_floating_point():
            raise InputError(f"The {name} gave {tensor.dtype}. Return bytes or floats.")
        if tensor.ndim == 3 and tensor.shape[2] <= 3 < tensor.shape[0]:
            tensor = tensor.permute(2, 0, 1)  # NumPy's images have their channels last.
        return tensor.detach()[None] if tensor.ndim == 2 else tensor.detach()


def _form(image: torch.Tensor) -> str:
    return f"{'floats' if image.is_floating_point() else 'bytes'} of shape {tuple(image.shape)}"
