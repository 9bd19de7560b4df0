"""Turns images and texts into what a pretrained model takes, and its states into features."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from retadapt._arrays import Array
from retadapt._errors import InputError
from retadapt._streams.table import held_out_mask
from retadapt.torch._learners.models import check_sequence
from retadapt.torch._streams.examples import IGNORED, Examples, Pair, View, in_parts
from retadapt.torch._streams.inputs import Inputs, is_text, moved

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

_READ_AT_ONCE = 1024


@dataclass(frozen=True)
class Pixels:
    """Resizes a stream's images, and gives them the scale that the model was trained on.

    Images whose black and white are unknown are taken to have that scale already.
    """

    side: int | None
    channels: int
    range: tuple[float, float] | None
    mean: Sequence[float] | float
    deviation: Sequence[float] | float

    @classmethod
    def of(
        cls, model: "PreTrainedModel", settings: Mapping[str, Any], side: int | None, of: Examples
    ) -> Self:
        size = (settings.get("do_center_crop") and settings.get("crop_size")) or settings.get(
            "size"
        )
        size = size or getattr(model.config, "image_size", None)
        size = size.get("shortest_edge", size.get("height")) if isinstance(size, Mapping) else size
        channels = getattr(model.config, "num_channels", 3)
        if (given := (1, *of.shape)[-3]) not in (1, channels):
            raise InputError(
                f"The model takes images of {channels} channels, and these have the shape "
                f"{of.shape}, so {given}. Put the channels first."
            )
        scale = settings if settings.get("do_normalize", True) else {}
        return cls(
            side or (size[0] if isinstance(size, (list, tuple)) else size),
            channels,
            of.pixel_range if settings else None,
            scale.get("image_mean", 0.0),
            scale.get("image_std", 1.0),
        )

    def __call__(self, x: Tensor) -> dict[str, Tensor]:
        x = (x if x.ndim == 4 else x[:, None]).float().expand(-1, self.channels, -1, -1)
        if self.range:
            black, white = self.range
            mean, deviation = (x.new_tensor(v).view(-1, 1, 1) for v in (self.mean, self.deviation))
            x = ((x - black) / (white - black) - mean) / deviation
        if self.side and x.shape[2:] != (self.side, self.side):
            shrinks = max(x.shape[2:]) > self.side
            x = nn.functional.interpolate(x, (self.side,) * 2, mode="bilinear", antialias=shrinks)
        return {"pixel_values": x}


@dataclass(frozen=True)
class Words:
    """Tokenises texts. `longest` is what the model takes, and `most` is the user's own limit."""

    tokenizer: "PreTrainedTokenizerBase"
    longest: int
    most: int | None

    @classmethod
    def of(
        cls, model: "PreTrainedModel", tokenizer: "PreTrainedTokenizerBase", most: int | None
    ) -> Self:
        positions = getattr(model.config, "max_position_embeddings", None) or 0
        longest = min(tokenizer.model_max_length, positions if positions > 0 else 10**9)
        if most is not None and most > longest:
            raise InputError(f"max_tokens is {most:,}, and the model takes {longest:,} at most.")
        return cls(tokenizer, longest, most)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __call__(self, texts: list[str]) -> dict[str, Tensor]:
        return _padded(self.tokens(texts, truncate=True))

    def tokens(self, texts: list[str], truncate: bool, place: str = "A text") -> list[list[int]]:
        cut = {"truncation": True, "max_length": self.most} if truncate and self.most else {}
        found: list[list[int]] = self.tokenizer(texts, verbose=False, **cut)["input_ids"]
        longest = max(range(len(found)), key=lambda index: len(found[index]))
        if not self.most and len(found[longest]) > self.longest:
            raise InputError(
                f"{place} has {len(found[longest]):,} tokens, and the model takes {self.longest:,} "
                f"at most. It begins {texts[longest][:40]!r}. Set the learner's max_tokens to "
                f"{'truncate texts' if truncate else 'cut texts into pieces'}."
            )
        return found

    def check_lengths(self, examples: Examples) -> None:
        for task in range(len(examples.sizes)) if not self.most else ():
            for held_out in (False, True):
                for texts, _ in parts_of(examples, task, held_out):
                    self.tokens(texts, True, f"A text of task {task + 1}")


def parts_of(examples: Examples, task: int, held_out: bool) -> Iterator[Pair]:
    if held_out:
        return examples.test_parts(task, _READ_AT_ONCE)
    return examples.train_parts(task, np.arange(examples.sizes[task]), _READ_AT_ONCE)


def _padded(sequences: Sequence[Sequence[int] | Array]) -> dict[str, Tensor]:
    """On the right, where any token will do, since the mask hides it."""
    lengths = torch.tensor([len(sequence) for sequence in sequences])
    mask = torch.arange(max(int(lengths.max()), 1)) < lengths[:, None]
    tokens = torch.zeros(mask.shape, dtype=torch.int64)
    tokens[mask] = torch.from_numpy(np.concatenate(sequences).astype(np.int64))
    return {"input_ids": tokens, "attention_mask": mask.long()}


class Encoder(nn.Module):
    """A backbone's last states as one row an example: the class token's, or else their mean."""

    def __init__(self, backbone: "PreTrainedModel", prepare: Pixels | Words | None) -> None:
        super().__init__()
        self.backbone, self._prepare = backbone, prepare
        self._class_token = any("cls_token" in name for name, _ in backbone.named_parameters())

    def forward(self, x: Inputs) -> Tensor:
        if self._prepare is not None:
            x = moved(self._prepare(x), self.backbone.device)
        x = x if isinstance(x, Mapping) else {self.backbone.main_input_name: x}
        check_sequence(x, self.backbone)
        states: Tensor = self.backbone(**x).last_hidden_state
        if states.ndim == 4:
            return states.mean((2, 3))
        if self._class_token or "attention_mask" not in x:
            return states[:, 0] if self._class_token else states.mean(1)
        mask = x["attention_mask"][..., None]
        return (states * mask).sum(1) / mask.sum(1).clamp(min=1)


class Tokenised(View):
    """Texts as a language model's examples. One longer than the user's limit becomes several."""

    def __init__(self, source: Examples, words: Words) -> None:
        super().__init__(source)
        self.tokens = self.labelled = True
        self.classes = self.outputs = 0
        self.scored_at_once, tasks = 4, range(len(source.sizes))
        self._train = [self._pieces(words, task, False) for task in tasks]
        self._test = [sorted(self._pieces(words, task, True), key=len) for task in tasks]
        self.sizes = np.array([len(pieces) for pieces in self._train])

    def _pieces(self, words: Words, task: int, held_out: bool) -> list[Array]:
        pieces = [
            piece
            for texts, _ in parts_of(self.source, task, held_out)
            for tokens in words.tokens(texts, False, f"A text of task {task + 1}")
            for piece in in_parts(np.array(tokens, np.int32), words.most or words.longest)
            if len(piece) > 1
        ]
        if not pieces:
            role = "held-out" if held_out else "training"
            raise InputError(f"No {role} text of task {task + 1} has two tokens. Add longer texts.")
        self.classes = self.outputs = max(self.classes, 1 + max(int(p.max()) for p in pieces))
        return pieces

    def train(self, tasks: Array, indices: Array) -> Pair:
        return self._pair([self._train[k][i] for k, i in zip(tasks, indices, strict=True)])

    def test_parts(self, task: int, size: int) -> Iterator[Pair]:
        pieces = self._test[task]
        return (self._pair(pieces[first : first + size]) for first in range(0, len(pieces), size))

    def validation_mask(self, task: int) -> Array:
        """In blocks, so that the pieces of one text mostly stay together."""
        size = int(self.sizes[task])
        return held_out_mask(size) if size > 2 else np.arange(size) == 1

    @staticmethod
    def _pair(pieces: list[Array]) -> Pair:
        x = _padded(pieces)
        return x, x["input_ids"].masked_fill(x["attention_mask"] == 0, IGNORED)


def holds_text(examples: Examples) -> bool:
    return not examples.regular and is_text(examples.first())
