"""A backtest policy of your own: it follows whichever memory has had the least recent error."""

from collections.abc import Sequence

import numpy as np

import retadapt as ra


class FollowTheLeader(ra.Policy[np.ndarray]):
    """For a numeric target. Its state is each member's fading sum of squared errors."""

    name = "leader"
    label = "the memory with the least recent error"

    def members(self, problem: ra.Problem) -> list[ra.Member]:
        return [ra.Member(memory) for memory in (ra.Decay(8), ra.Window(4), ra.Window(1))]

    def init(self, problem: ra.Problem) -> np.ndarray:
        return np.zeros(len(self.members(problem)))

    def update(
        self,
        state: np.ndarray,
        feedback: Sequence[ra.Feedback[np.ndarray]],
        bounds: tuple[float, float],
    ) -> np.ndarray:
        errors: np.ndarray = 0.7 * state
        for part in feedback:
            errors += (part.forecasts[:, :, 0] - part.y) ** 2 @ part.weights
        return errors

    def predict(self, state: np.ndarray, forecasts: np.ndarray) -> np.ndarray:
        return np.asarray(forecasts[state.argmin()])


policy = FollowTheLeader()

if __name__ == "__main__":
    ra.check(policy, on=ra.Problem())
    print(ra.backtest("flights", agents=["window:4", policy]).summary())
