"""Both paths of reinforcement learning against plain Stable-Baselines3."""

from collections.abc import Iterator

import stable_baselines3 as sb3
import torch
from stable_baselines3.common.logger import Logger

import retadapt as ra
from benchmarks.measure import Finding, seconds, train
from retadapt.rl import SB3, Environments

TASKS = 2


def plain(
    algorithm: type, name: str, hidden: list[int], batch: int, steps: int, **options: object
) -> None:
    model = algorithm(
        "MlpPolicy",
        name,
        learning_rate=0.001,
        batch_size=batch,
        learning_starts=0,
        train_freq=1,
        policy_kwargs={"net_arch": hidden},
        device="cpu",
        **options,
    )
    model.set_logger(Logger(None, []))
    model.learn(TASKS * steps)


def measure() -> Iterator[Finding]:
    torch.set_num_threads(1)
    peer, compiled, general = seconds(
        lambda: plain(
            sb3.DQN,
            "CartPole-v1",
            [32],
            32,
            1500,
            target_update_interval=100,
            exploration_final_eps=0.1,
        ),
        lambda: train(ra.CartPole(tasks=TASKS), ra.DQN(), 300_000),
        lambda: train(
            Environments(["CartPole-v1"] * TASKS),
            SB3(hidden=[32], batch_size=32, options={"exploration_final_eps": 0.1}),
            1500,
        ),
    )
    fast, slow = TASKS * 300_000 / compiled, TASKS * 1500 / peer
    yield Finding(
        "compiled DQN against Stable-Baselines3's",
        f"{fast:,.0f} against {slow:,.0f} steps a second",
        fast / slow,
        at_least=200,
    )
    yield Finding(
        "sb3's time against plain DQN",
        f"{general:.2f} against {peer:.2f} s",
        general / peer,
        at_most=1.15,
    )
    peer, general = seconds(
        lambda: plain(sb3.SAC, "Pendulum-v1", [64, 64], 64, 300),
        lambda: train(Environments(["Pendulum-v1"] * TASKS), SB3(), 300),
    )
    yield Finding(
        "sb3's time against plain SAC",
        f"{general:.2f} against {peer:.2f} s",
        general / peer,
        at_most=1.15,
    )
