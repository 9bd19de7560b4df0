"""A learner of your own: momentum SGD on a drift stream, which also runs `predictive`."""

from dataclasses import dataclass

import numpy as np

import retadapt as ra


@dataclass
class State:
    tasks: ra.Quadratic
    theta: np.ndarray
    rng: np.random.Generator


@dataclass(frozen=True)
class Momentum:
    step_size: float = 0.02
    momentum: float = 0.5

    def __retadapt_tags__(self, stream: ra.Drift) -> ra.LearnerTags:
        return ra.LearnerTags(predictive=True)

    def begin(self, stream: ra.Drift, seeds: tuple[int, ...]) -> State:
        rng = np.random.default_rng(seeds)
        tasks = stream.draw(rng)
        return State(tasks, 0.1 * rng.normal(size=len(tasks.optima[0])), rng)

    def learn(self, state: State, plan: ra.Plan, updates: int) -> tuple[State, ra.Outcome]:
        tasks, rng, size = state.tasks, state.rng, len(state.theta)
        spectrum, noise = np.asarray(tasks.spectrum), np.asarray(tasks.noise_std)
        theta = state.theta if plan.parameters is None else plan.parameters
        theta = plan.keep * theta + plan.fresh * 0.1 * rng.normal(size=size)

        # Each update takes one example, from a task that the plan picks.
        sources = rng.choice(plan.tasks, size=updates, p=plan.weights)
        x = np.sqrt(spectrum) * rng.normal(size=(updates, size))
        y = (x * tasks.optima[sources]).sum(axis=1) + noise[sources] * rng.normal(size=updates)
        velocity, risks = np.zeros(size), []
        for row, target in zip(x, y, strict=True):
            error = theta - tasks.optima[plan.task]
            risks.append((spectrum @ error**2 + noise[plan.task] ** 2) / 2)
            velocity = self.momentum * velocity + row * (row @ theta - target)
            theta = theta - self.step_size * velocity

        own = sources == plan.task
        loss = local_loss(theta, x[own], y[own]) if plan.observe else None
        return State(tasks, theta, rng), ra.Outcome(np.mean(risks), risks, local_loss=loss)


def local_loss(theta: np.ndarray, x: np.ndarray, y: np.ndarray) -> ra.LocalLoss:
    """Half the mean squared error of these examples, about theta."""
    count = max(len(y), 1)
    return ra.LocalLoss(theta, x.T @ (x @ theta - y) / count, x.T @ x / count, samples=len(y))


learner: ra.Learner[ra.Drift, State] = Momentum()

if __name__ == "__main__":
    ra.check(learner)
    trend = ra.Drift(tasks=20, spectrum=[1, 0.5], start_std=1, trend=0.3, noise_std=0.3)
    result = ra.compare(trend, learner=learner, agents="jtl,predictive", durations=[30, 100])
    print(result.summary())
