"""A pretrained model with all that it needs to read a stream's examples."""

import copy
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import nn

from retadapt._errors import InputError
from retadapt.torch._learners import hub
from retadapt.torch._learners.encoders import Encoder, Pixels, Words, holds_text
from retadapt.torch._learners.models import evaluating
from retadapt.torch._streams.examples import Examples

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase


@dataclass(frozen=True)
class Backbone:
    """With `truncate`, a text is cut to what the model takes even if `max_tokens` is not given."""

    source: "str | PreTrainedModel"
    tokenizer: "str | PreTrainedTokenizerBase | None" = None
    side: int | None = None
    max_tokens: int | None = None
    truncate: bool = False

    @classmethod
    def of(cls, name: str | os.PathLike[str], truncate: bool = False) -> Self:
        return cls(hub.located(name), truncate=truncate)

    @property
    def name(self) -> str:
        return self.source if isinstance(self.source, str) else type(self.source).__name__

    def encoder(self, examples: Examples, own_copy: bool = False) -> Encoder:
        """Of the images or texts in `examples`. Tokens and dicts go to the model as they are."""
        given = self.source
        model: Any = hub.model(given, causal=False) if isinstance(given, str) else given.base_model
        text = holds_text(examples)
        images = examples.regular and examples.first().is_floating_point()
        if model.config.is_encoder_decoder and not images:
            model = model.get_encoder()
        model = getattr(model, "vision_model" if images else "text_model", model)
        takes_images = model.main_input_name == "pixel_values"
        if (images and (not takes_images or len(examples.shape) not in (2, 3))) or (
            text and model.main_input_name != "input_ids"
        ):
            has = "texts" if text else f"numbers of the shape {examples.shape}"
            takes = "images" if takes_images else model.main_input_name.replace("input_ids", "text")
            raise InputError(
                f"{self.name} takes {takes}, and this stream has {has}. Name another model."
            )
        prepare: Pixels | Words | None = self.words(model) if text else None
        if images:
            settings = hub.image_settings(given) if isinstance(given, str) else {}
            prepare = Pixels.of(model, settings, self.side, examples)
        shared = isinstance(given, str) and not own_copy
        return Encoder(model if shared else copy.deepcopy(model).float(), prepare)

    def language_model(self) -> "PreTrainedModel":
        """It is shared, so train a copy."""
        given = self.source
        return hub.model(given, causal=True) if isinstance(given, str) else given

    def check_causal(self) -> None:
        """A model that sees the token that it is to predict would score well and mean nothing."""
        model = self.language_model()
        causal = model.can_generate() and not model.config.is_encoder_decoder
        if causal:
            with torch.no_grad(), evaluating(model):
                logits = model(torch.tensor([[2, 3], [2, 4]], device=model.device)).logits[:, 0]
            causal = (logits[0] - logits[1]).abs().max() <= 1e-5 * logits.abs().max()
        if not causal:
            raise InputError(
                f"{self.name} is not a causal language model, so it cannot learn texts without "
                "labels. Name one such as distilbert/distilgpt2, or give the texts a target."
            )

    def words(self, model: "PreTrainedModel") -> Words:
        given = self.source if self.tokenizer is None else self.tokenizer
        if isinstance(given, nn.Module):
            raise InputError(
                f"{self.name} needs its tokenizer to read text. Give it as `tokenizer`."
            )
        tokenizer = hub.tokenizer(given) if isinstance(given, str) else given
        words = Words.of(model, tokenizer, self.max_tokens)
        return Words.of(model, tokenizer, words.longest) if self.truncate else words
