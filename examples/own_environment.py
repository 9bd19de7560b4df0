"""Should a policy keep its old experience when the wind changes?"""

import gymnasium as gym
import numpy as np

import retadapt as ra
from retadapt.rl import SB3, drift


class Hover(gym.Env):
    """Hold a drone at zero with thrust to the left or right, against a wind that it cannot see."""

    observation_space = gym.spaces.Box(-1, 1, (1,), np.float32)
    action_space = gym.spaces.Discrete(5)
    wind = 0.1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.position, {}

    def step(self, action):
        moved = self.position + 0.2 * (action - 2) + self.wind
        self.position = np.clip(moved, -1, 1).astype(np.float32)
        return self.position, -abs(float(self.position[0])), False, False, {}


def make():
    return gym.wrappers.TimeLimit(Hover(), max_episode_steps=20)


stream = drift(make, {"wind": [0.2, -0.2, 0.2]}, tasks=3)
learner = SB3(hidden=[32], step_size=0.005, batch_size=32, options={"gamma": 0.8})
print(ra.compare(stream, agents="jtl", learner=learner, durations=400, seeds=2, settle=False))
