"""A network's risk on a held-out set."""

from collections.abc import Callable, Iterable, Iterator
from typing import SupportsFloat

import numpy as np
import torch
from torch import Tensor, nn

from retadapt._arrays import Array
from retadapt._errors import InputError, one_of
from retadapt._user_code import import_object
from retadapt.torch._learners.heads import Head, Loss
from retadapt.torch._streams.examples import IGNORED, Examples

MetricFunction = Callable[[Tensor, Tensor], SupportsFloat]
Metric = str | MetricFunction
# Outputs, with first axes of seed and example, and the targets as the stream gives them.
Scored = Iterable[tuple[Tensor, Tensor]]
_NAMES = ("error_rate", "loss", "perplexity", "mse")


def checked_metric(given: Metric | None, classes: int, tokens: bool) -> Metric:
    if given is None:
        return "loss" if tokens else "error_rate" if classes else "mse"
    metric = import_object(given) if isinstance(given, str) and ":" in given else given
    if callable(metric):
        function: MetricFunction = metric
        return function
    name = one_of("metric of a network", metric, _NAMES)
    if name != "loss" and (name == "mse") == bool(classes or tokens):
        kind, usual = ("classes", "error_rate") if name == "mse" else ("values", "mse")
        raise InputError(f"These targets are {kind}, which have no {name}. Use {usual} or loss.")
    return name


def metric_words(metric: Metric) -> str | None:
    """None stands for the stream's own risk."""
    name = metric if isinstance(metric, str) else getattr(metric, "__name__", type(metric).__name__)
    return None if metric == "mse" else "risk" if name == "<lambda>" else name.replace("_", " ")


class Scorer:
    def __init__(self, examples: Examples, loss: Loss) -> None:
        self._examples, self._loss = examples, loss

    @torch.no_grad()
    def risk(self, metric: Metric, scored: Scored, head: Head, task: int) -> Array:
        """One for each seed."""
        parts = _aligned(scored, head)
        if callable(metric) and not head.tokens:  # Not every metric is a mean over examples.
            outputs, targets = zip(*parts, strict=True)
            parts = iter([(torch.cat(outputs, dim=1), torch.cat(targets))])
        total, rows = np.zeros(()), 0
        for part, wanted in parts:
            total, rows = total + self._total(metric, part, wanted, head), rows + len(wanted)
        if not rows:
            raise InputError(f"the held-out set of task {task + 1} has no position to score.")
        mean = total / rows
        if metric == "perplexity":
            return np.exp(np.minimum(mean, 700))
        return self._examples.risk(mean, task) if metric == "mse" else mean

    def _total(self, metric: Metric, outputs: Tensor, targets: Tensor, head: Head) -> Array:
        if metric == "error_rate":
            totals = (head.logits(outputs).argmax(2) != head.classes(targets)).sum(1)
        elif metric == "mse":
            errors = (outputs - targets).reshape(*outputs.shape[:2], -1).cpu().double()
            totals = errors.square().mean(2).sum(1)
        elif metric == "perplexity":
            logits, classes = head.logits(outputs), head.classes(targets)
            totals = torch.stack(
                [nn.functional.cross_entropy(own, classes, reduction="sum") for own in logits]
            )
        else:
            function = metric if callable(metric) else self._loss
            return len(targets) * np.array([_number(function(own, targets)) for own in outputs])
        return np.asarray(totals.cpu().numpy(), dtype=float)


def _aligned(scored: Scored, head: Head) -> Iterator[tuple[Tensor, Tensor]]:
    """With the targets as a loss takes them, and each position of a sequence as an example."""
    for outputs, y in scored:
        targets = head.targets(y)
        if not head.tokens:
            yield outputs, targets
        elif (used := targets != IGNORED).any():
            yield outputs[:, used], targets[used]


def _number(value: SupportsFloat) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, RuntimeError):
        number = np.nan
    if not np.isfinite(number):
        raise InputError(f"the metric must return one finite number, and returned {value!r:.80}.")
    return number
