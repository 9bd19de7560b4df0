"""What the learners for control have in common."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from retadapt._agents.plan import Outcome, Plan
from retadapt._arrays import Purpose
from retadapt._learners.control import outcomes

State = TypeVar("State")


class ControlLearner(ABC, Generic[State]):
    settle_updates: int
    metric: str | None

    def learn(self, state: State, plan: Plan, updates: int) -> tuple[State, Outcome]:
        """Acts in one task, with one update after each step.

        Parameters
        ----------
        state
            From `begin`, or from the last task.
        plan : Plan
            The task, how to start it, and which tasks to replay.
        updates : int
            How many steps to take.

        Returns
        -------
        state, Outcome
            The state for the next task, and the risk while acting.
        """
        steps = self._act(state, plan, updates, Purpose.SAMPLES)
        return state, outcomes.learned(steps, self.metric)

    def settle(self, state: State, plan: Plan) -> tuple[State, Outcome]:
        """Acts in one task for `settle_updates` steps, to estimate its stationary risk.

        Parameters
        ----------
        state
            From `begin`, or from the last task.
        plan : Plan
            The task, how to start it, and which tasks to replay.

        Returns
        -------
        state, Outcome
            The state for the next task, and the risk over the second half of the steps.
        """
        steps = self._act(state, plan, self.settle_updates, Purpose.SETTLING)
        return state, outcomes.settled(steps, self.metric)

    @abstractmethod
    def _act(self, state: State, plan: Plan, steps: int, purpose: Purpose) -> outcomes.Steps:
        """Starts the task as the plan says, and takes that many steps and updates."""
