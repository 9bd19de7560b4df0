"""A replay buffer for Stable-Baselines3 that samples tasks by the agent's memory."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.type_aliases import ReplayBufferSamples

from retadapt._agents.plan import Plan
from retadapt._arrays import Array
from retadapt._learners.control.transitions import Transitions


class TaskReplay:
    """Has the two methods that the off-policy algorithms call."""

    def __init__(self, seed: int, tasks: int, model: BaseAlgorithm) -> None:
        seen, actions = model.observation_space, model.action_space
        observation, number = (seen.shape or (), np.dtype(seen.dtype)), ((1,), np.float32)
        action = (actions.shape, np.float32) if actions.shape else ((1,), np.int64)
        self._stored = Transitions(seed, tasks, [observation, action, observation, number, number])
        self._device = model.device

    def open(self, plan: Plan, steps: int, rng: np.random.Generator) -> None:
        self._row, self._sources = self._stored.open(plan, steps)
        self._rng, self._grows = rng, self._sources.tasks[-1] == plan.task

    def add(
        self,
        seen: Array,
        then: Array,
        action: Array,
        reward: Array,
        done: Array,
        infos: Sequence[Mapping[str, object]],
    ) -> None:
        # An episode that was only cut off still has a future. So has the one at a task's end.
        terminal = done[0] and not infos[0].get("TimeLimit.truncated")
        for column, value in zip(
            self._stored.columns, (seen[0], action[0], then[0], terminal, reward), strict=True
        ):
            column[self._row] = value
        self._row += 1
        self._sources.sizes[-1] += self._grows

    def sample(self, batch_size: int, env: object = None) -> ReplayBufferSamples:
        rows = self._sources.pick(self._rng.random((batch_size, 2)))[1]
        return ReplayBufferSamples(
            *(torch.as_tensor(column[rows], device=self._device) for column in self._stored.columns)
        )
