"""Loads what the user named from Hugging Face or from a folder, once in each process."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch

from retadapt._arrays import Purpose
from retadapt._errors import InputError, import_extra, listing
from retadapt._learners.seeding import global_seed

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

# The names, sizes and times of a folder's files, so that an edited model is loaded again.
_Stamp = tuple[tuple[str, int, int], ...]


def located(name: str | os.PathLike[str]) -> str:
    """A folder's absolute path, which other processes can find too, or else a name on the hub."""
    path, text = Path(name).expanduser(), os.fspath(name)
    if text and path.is_dir():
        return str(path.resolve())
    if not text or text.startswith((".", "~")) or path.is_absolute() or path.exists():
        raise InputError(
            f"There is no folder {text!r}. Name one that save_pretrained wrote, or a model on "
            "Hugging Face, as in hf:microsoft/resnet-18."
        )
    return text


def revision(name: str) -> str:
    """A digest of a folder's files, or the hub's commit."""
    return _revision(name, stamp_of(name))


def model(name: str, causal: bool) -> "PreTrainedModel":
    """A language model, or else a backbone without its head. It is shared, so train a copy."""
    return _model(name, causal, stamp_of(name))


def tokenizer(name: str) -> "PreTrainedTokenizerBase":
    return _tokenizer(name, stamp_of(name))


def image_settings(name: str) -> dict[str, Any]:
    """How the model's images were prepared; nothing, if it does not say."""
    return _image_settings(name, stamp_of(name))


def stamp_of(name: str) -> _Stamp:
    """Changes when a folder's files do, and costs no reading of them."""
    files = sorted(path for path in Path(name).glob("*") if path.is_file())
    return tuple((path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files)


@lru_cache(8)
def _revision(name: str, stamp: _Stamp) -> str:
    if not stamp:
        with _loading("model", name) as transformers:
            config = transformers.utils.cached_file(name, "config.json")
        return Path(config).parent.name  # The cache files each commit in a folder of its name.
    digest = hashlib.sha256()
    for file, *_ in stamp:
        with open(Path(name, file), "rb") as content:
            digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()


@lru_cache(2)
def _model(name: str, causal: bool, stamp: _Stamp) -> "PreTrainedModel":
    what = "causal language model" if causal else "model"
    with _loading(what, name) as transformers, global_seed(0, Purpose.START):
        kind = transformers.AutoModelForCausalLM if causal else transformers.AutoModel
        loaded, report = kind.from_pretrained(
            name, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
        )
    # No pooler is used, and BatchNorm's count of batches changes no output.
    unused = ("pooler", "num_batches_tracked")
    if lacking := sorted(k for k in report["missing_keys"] if not any(u in k for u in unused)):
        raise InputError(
            f"{name} is not a whole {what}: it has no weights for {listing(lacking, 3)}, which "
            "would be random. Name another, or build the module yourself and give it to Network."
        )
    found: PreTrainedModel = loaded
    return found


@lru_cache(2)
def _tokenizer(name: str, stamp: _Stamp) -> "PreTrainedTokenizerBase":
    with _loading("tokenizer", name) as transformers:
        found: PreTrainedTokenizerBase = transformers.AutoTokenizer.from_pretrained(
            name, trust_remote_code=False
        )
    # Where its files are missing, Transformers makes one that knows no word.
    if len(found) <= len(found.all_special_ids) + 1:
        raise InputError(f"{name} has no tokenizer. Save one there, or name one as `tokenizer`.")
    return found


@lru_cache(8)
def _image_settings(name: str, stamp: _Stamp) -> dict[str, Any]:
    with _loading("model", name) as transformers:
        try:
            return dict(transformers.ImageProcessingMixin.get_image_processor_dict(name)[0])
        except OSError:
            return {}


@contextmanager
def _loading(what: str, name: str) -> Iterator[ModuleType]:
    """Without its bars, or its report of the head that is left behind."""
    transformers = import_extra("transformers", "hf")
    logging = transformers.logging
    with ExitStack() as stack:
        stack.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity_error()
        hook = logging.set_tqdm_hook(_only_downloads)
        stack.callback(logging.set_tqdm_hook, hook)
        try:
            yield transformers
        except Exception as error:
            cause = str(error).strip().partition("\n")[0][:300]
            raise InputError(
                f"Cannot load the {what} {name!r}. Name one on Hugging Face that this machine can "
                f"reach, or a folder that save_pretrained wrote. Transformers says: {cause}"
            ) from error


def _only_downloads(factory: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return factory(*arguments, **{**keywords, "disable": keywords.get("unit") != "B"})
