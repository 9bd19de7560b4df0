"""From the reward of each step to what the lifetime loop records."""

import numpy as np

from retadapt._agents.plan import Outcome, stationary
from retadapt._arrays import Array
from retadapt._learners.learner import Traits

_PARTS = 8


def learned(rewards: Array, ended: Array) -> Outcome:
    """With the mean return of the episodes that end in each eighth of the task.

    The episode that the task's end cuts short has no return.
    """
    ends = np.flatnonzero(ended)
    returns, parts = np.diff(np.cumsum(rewards)[ends], prepend=0), ends * _PARTS // len(rewards)
    episodes = np.bincount(parts, minlength=_PARTS)
    means = np.bincount(parts, returns, _PARTS) / np.where(episodes, episodes, np.nan)
    return Outcome(-rewards.mean(), _extras={"returns": means[None]})


def settled(rewards: Array) -> Outcome:
    early, late = (-part.mean() for part in np.array_split(rewards[len(rewards) // 2 :], 2))
    return stationary(early, late)


def control_traits(settle_steps: int) -> Traits:
    return Traits(
        unit="step",
        stores_examples=True,
        stationary_note=(
            "A policy has no one stationary risk. Here it is an estimate, from a copy that acts "
            f"for {settle_steps:,} steps in each task."
        ),
    )
