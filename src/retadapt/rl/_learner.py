"""The `sb3` learner."""

import copy
from collections.abc import Mapping
from contextlib import closing
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import gymnasium as gym
import numpy as np
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from retadapt._agents.plan import Outcome, Plan
from retadapt._arrays import Array, Purpose, generator
from retadapt._errors import InputError, UnstableStepError, one_of, positive, whole, widths
from retadapt._learners.control import outcomes
from retadapt._learners.devices import checked_device
from retadapt._learners.learner import Traits
from retadapt._learners.seeding import global_seed
from retadapt.rl._environments import Environments, environments_of
from retadapt.rl._replay import TaskReplay

_ALGORITHMS = {"dqn": sb3.DQN, "sac": sb3.SAC, "td3": sb3.TD3, "ppo": sb3.PPO, "a2c": sb3.A2C}
_ACTIONS = {sb3.DQN: gym.spaces.Discrete, sb3.SAC: gym.spaces.Box, sb3.TD3: gym.spaces.Box}
# Stable-Baselines3's own defaults suit runs of a million steps, and would idle through a task.
_SHORT_RUNS = {sb3.DQN: {"target_update_interval": 100}, sb3.PPO: {"n_steps": 256}}
_EVERY_STEP = {"learning_starts": 0, "train_freq": 1, "gradient_steps": 1, "buffer_size": 1}
_RESERVED = {*_EVERY_STEP, "replay_buffer_class", "replay_buffer_kwargs", "optimize_memory_usage"}
_RESERVED |= {"env", "seed", "learning_rate", "batch_size", "device"}


@dataclass
class _State:
    stream: Environments
    seed: int
    model: Any = None
    replay: TaskReplay | None = None


@dataclass(frozen=True)
class SB3:
    """An `algorithm` of Stable-Baselines3, by its name or class, with one update after each step.

    By default it is DQN for discrete actions and SAC for continuous ones. `options` go to its
    constructor. An on-policy algorithm keeps its own schedule of updates, and cannot replay.
    """

    algorithm: Any = None
    _: KW_ONLY
    hidden: Any = (64, 64)
    step_size: float = 0.001
    batch_size: int = 64
    options: Mapping[str, Any] = field(default_factory=dict)
    settle_updates: int = 5000
    device: str = "cpu"

    def __post_init__(self) -> None:
        if not isinstance(self.options, Mapping):
            raise InputError(
                f"options maps the algorithm's arguments to values, unlike {self.options!r}."
            )
        checked: dict[str, Any] = {
            "hidden": widths("hidden", self.hidden),
            "step_size": positive("step_size", self.step_size),
            "batch_size": whole("batch_size", self.batch_size, 1, 10**6),
            "settle_updates": whole("settle_updates", self.settle_updates, 4),
            "options": dict(self.options),
        }
        if not (
            self.algorithm is None
            or (isinstance(self.algorithm, type) and issubclass(self.algorithm, BaseAlgorithm))
        ):
            checked["algorithm"] = _ALGORITHMS[one_of("algorithm", self.algorithm, _ALGORITHMS)]
        if taken := sorted(_RESERVED & checked["options"].keys()):
            raise InputError(
                f"The option {taken[0]} is set by retadapt, "
                "so that all agents get the same budget. Leave it out."
            )
        if self.options.get("policy") == "MultiInputPolicy":
            raise InputError(
                "Nested observations are flattened to one vector, so leave out MultiInputPolicy."
            )
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def begin(self, stream: Any, seeds: tuple[int, ...]) -> _State:
        return _State(environments_of(stream), seeds[0])

    def learn(self, state: _State, plan: Plan, updates: int) -> tuple[_State, Outcome]:
        return state, outcomes.learned(*self._act(state, plan, updates, Purpose.SAMPLES))

    def settle(self, state: _State, plan: Plan) -> tuple[_State, Outcome]:
        return state, outcomes.settled(
            self._act(state, plan, self.settle_updates, Purpose.SETTLING)[0]
        )

    def _act(self, state: _State, plan: Plan, steps: int, purpose: Purpose) -> tuple[Array, Array]:
        """Each step's reward, and whether it ended an episode."""
        place = f"task {plan.task + 1}"
        try:
            with (
                closing(state.stream._make(plan.task)) as made,
                global_seed(state.seed, purpose, plan.task),
            ):
                env = _Watched(_in_usual_spaces(made), place)
                self._start(state, plan, env)
                self._run(state, plan, env, steps, generator(state.seed, purpose, plan.task))
        except (InputError, MemoryError):
            raise
        except Exception as error:
            if state.model is None or _is_finite(state.model):
                raise InputError(f"{place} raised {type(error).__name__}: {error}") from error
        if not _is_finite(state.model):
            raise UnstableStepError(f"the network turned NaN in {place}. Lower the step size.")
        return np.array(env.rewards), np.array(env.ended)

    def _start(self, state: _State, plan: Plan, env: gym.Env[Any, Any]) -> None:
        """A new model has new targets, optimisers and exploration. The replay outlives it."""
        if state.model is None or not plan.keep:
            state.model = self._drawn(state, plan.task, env)
            return
        model = state.model
        model.set_env(env)
        if hasattr(model, "exploration_schedule"):
            model.exploration_schedule = lambda _: model.exploration_final_eps
        if plan.fresh:
            drawn = self._drawn(state, plan.task, env)
            with torch.no_grad():
                for own, new in zip(
                    model.policy.parameters(), drawn.policy.parameters(), strict=True
                ):
                    own.mul_(plan.keep).add_(new, alpha=plan.fresh)

    def _drawn(self, state: _State, task: int, env: gym.Env[Any, Any]) -> Any:
        algorithm, options = self._chosen(state.stream), copy.deepcopy(dict(self.options))
        options = {"policy": "MlpPolicy", **_SHORT_RUNS.get(algorithm, {}), **options}
        options["policy_kwargs"] = {
            "net_arch": list(self.hidden),
            **options.get("policy_kwargs", {}),
        }
        options |= {} if issubclass(algorithm, OnPolicyAlgorithm) else _EVERY_STEP
        options |= {} if issubclass(algorithm, sb3.A2C) else {"batch_size": self.batch_size}
        with global_seed(state.seed, Purpose.START, task):
            model = algorithm(env=env, learning_rate=self.step_size, device=self.device, **options)
        model.set_logger(Logger(None, []))  # The usual one leaves a folder behind for each task.
        if hasattr(model, "exploration_initial_eps"):
            model.exploration_rate = model.exploration_initial_eps
        return model

    def _run(
        self, state: _State, plan: Plan, env: "_Watched", steps: int, rng: np.random.Generator
    ) -> None:
        model, going = state.model, None
        model.env.seed(int(rng.integers(2**31)))
        model.action_space.seed(int(rng.integers(2**31)))
        if isinstance(model, OnPolicyAlgorithm):
            # It would finish its rollout, and so take more steps than the other agents.
            def going(*_: Any) -> bool:
                return len(env.rewards) < steps or not steps % model.n_steps

        else:
            state.replay = state.replay or TaskReplay(state.seed, len(state.stream.lengths), model)
            state.replay.open(plan, steps, rng)
            model.replay_buffer = state.replay
        model.learn(steps, callback=going, log_interval=None, reset_num_timesteps=False)

    def _chosen(self, stream: Environments) -> Any:
        actions = stream._spaces["action"]
        algorithm = self.algorithm or (
            sb3.DQN if isinstance(actions, gym.spaces.Discrete) else sb3.SAC
        )
        for base, kind in _ACTIONS.items():
            if issubclass(algorithm, base) and not isinstance(actions, kind):
                raise InputError(
                    f"{algorithm.__name__} needs {kind.__name__} actions, and task 1 has "
                    f"{actions}. DQN is for Discrete actions, SAC for a Box, and PPO for others."
                )
        return algorithm

    def _fitted_to(self, stream: Any) -> Self:
        fitted = replace(
            self,
            algorithm=self._chosen(environments_of(stream)),
            device=checked_device(self.device),
        )
        if not fitted._traits(stream).on_policy and self.options.get("n_steps", 1) != 1:
            raise InputError("The replay holds single steps, so n_steps must be 1. Leave it out.")
        return fitted

    def _traits(self, stream: Any) -> Traits:
        on_policy = issubclass(self.algorithm or sb3.DQN, OnPolicyAlgorithm)
        known = outcomes.control_traits(self.settle_updates)
        return replace(known, durations=(1000, 3000), seeds=3, on_policy=on_policy)


class _Watched(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gym.Env[Any, Any], place: str) -> None:
        super().__init__(env)
        self._place = place
        self.rewards: list[float] = []
        self.ended: list[bool] = []

    def step(self, action: Any) -> Any:
        seen, reward, terminated, truncated, _ = result = self.env.step(action)
        self.rewards.append(float(reward))
        self.ended.append(terminated or truncated)
        for name, value in (("reward", self.rewards[-1]), ("observation", seen)):
            if not np.isfinite(value).all():
                raise InputError(
                    f"the {name} is {value} at step {len(self.rewards):,} of {self._place}. "
                    "Make the environment's finite."
                )
        return result


def _in_usual_spaces(env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
    """Discrete actions count from 0. Discrete observations are one-hot, nested ones a vector."""
    actions = env.action_space
    if isinstance(actions, gym.spaces.Discrete) and actions.start:
        from_zero = gym.spaces.Discrete(actions.n)
        env = gym.wrappers.TransformAction(env, lambda action: action + actions.start, from_zero)
    boxed = isinstance(env.observation_space, gym.spaces.Box)
    return env if boxed else gym.wrappers.FlattenObservation(env)


def _is_finite(model: Any) -> bool:
    return all(parameter.isfinite().all() for parameter in model.policy.parameters())
