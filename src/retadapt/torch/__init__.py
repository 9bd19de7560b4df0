"""Networks, and streams of images and text, for `compare`. This is the extra `torch`."""

from retadapt._errors import import_extra as _import_extra

_import_extra("torch", "torch")

from retadapt.torch._learners.network import CNN, MLP, Network, ResNet18  # noqa: E402
from retadapt.torch._learners.penalties import EWC, L2Init  # noqa: E402
from retadapt.torch._learners.pretrained import Pretrained  # noqa: E402
from retadapt.torch._learners.trainer import Batch, Method, Trainer  # noqa: E402
from retadapt.torch._streams.clear import Clear  # noqa: E402
from retadapt.torch._streams.datasets import Datasets  # noqa: E402
from retadapt.torch._streams.folders import Folders  # noqa: E402
from retadapt.torch._streams.image_sets import Collection  # noqa: E402
from retadapt.torch._streams.shifts import Permuted, Rotated, Shuffled, Split, Swapped  # noqa: E402
from retadapt.torch._streams.texts import Texts  # noqa: E402

__all__ = [
    "CNN",
    "EWC",
    "MLP",
    "Batch",
    "Clear",
    "Collection",
    "Datasets",
    "Folders",
    "L2Init",
    "Method",
    "Network",
    "Permuted",
    "Pretrained",
    "ResNet18",
    "Rotated",
    "Shuffled",
    "Split",
    "Swapped",
    "Texts",
    "Trainer",
]
