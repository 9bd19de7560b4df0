"""Settles the learners and settings of a comparison, from its arguments and its study."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from retadapt._compare import tuning
from retadapt._errors import InputError, positive, whole
from retadapt._learners.learner import Traits, fitted_to, traits
from retadapt._streams.stream import usual_learner
from retadapt._studies.study import Study, make_learner
from retadapt._user_code import describe


def first_given(*choices: Any) -> Any:
    return next((choice for choice in choices if choice is not None), None)


def sorted_values(name: str, given: Any, check: Any) -> list[Any]:
    values = sorted(
        {
            check(value)
            for value in (given if np.iterable(given) and not isinstance(given, str) else [given])
        }
    )
    if not values:
        raise InputError(f"No {name} are given. Give at least one.")
    return values


def checked(learner: Any, stream: Any, device: str | None) -> Any:
    learner = make_learner({}, learner) if isinstance(learner, str) else learner
    if isinstance(learner, type) or not (hasattr(learner, "begin") and hasattr(learner, "learn")):
        raise InputError(
            f"{describe(learner)} is not a learner for compare: give an object with the methods "
            "begin and learn. Wrap a PyTorch module in retadapt.torch.Network; for a scikit-learn "
            "model, use backtest."
        )
    if device is not None and (device != "cpu" or hasattr(learner, "device")):
        learner = tuning.with_setting(learner, "device", device)
    return fitted_to(learner, stream)


def shared_learner(
    study: Study,
    stream: Any,
    learner: Any,
    step_size: Any,
    batch_size: int | None,
    device: str | None,
) -> tuple[Any, list[float]]:
    """The learner of agents that bring none, and the grid of step sizes if there are several."""
    if learner is None or isinstance(learner, str):
        keys = {"kind": usual_learner(stream), **study.learner}
        if isinstance(keys.get("step_size"), list):
            step_size = first_given(step_size, keys.pop("step_size"))
        learner = make_learner(keys, learner)
    grid = (
        []
        if step_size is None
        else sorted_values("step sizes", step_size, lambda v: positive("A step size", v))
    )
    if grid:
        learner = tuning.with_setting(learner, "step_size", grid[0])
    if batch_size is not None:
        learner = tuning.with_setting(
            learner, "batch_size", whole("batch_size", batch_size, 1, 10**6)
        )
    return checked(learner, stream, device), grid if len(grid) > 1 else []


def manner_of(learners: Iterable[Any], shared: Any, stream: Any) -> Traits:
    """The shared learner's traits, less what does not hold for every agent's."""
    every = [traits(learner, stream) for learner in learners]
    own = traits(shared, stream)
    if any(known.exact != own.exact for known in every):
        raise InputError(
            "The exact learner has no seeds to pair, so all agents or none must use it."
        )
    return replace(own, releases_gil=all(known.releases_gil for known in every))
