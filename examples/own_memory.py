"""A memory of your own: it replays the tasks that lie a whole number of cycles back."""

from dataclasses import dataclass

import numpy as np

import retadapt as ra


@dataclass(frozen=True)
class Seasonal:
    cycle: int
    name: str = "seasonal"
    label: str = "the same season"

    def weights(self, ages: np.ndarray) -> np.ndarray:
        return np.where(ages % self.cycle == 0, 1.0, 0.0)


memory: ra.Memory = Seasonal(cycle=4)

if __name__ == "__main__":
    ra.check(memory)
    result = ra.compare("periodic", agents=[memory, "jtl"], durations=[10, 100], seeds=8)
    print(result.summary())
