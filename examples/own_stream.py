"""A stream of your own: its optimum rests for four tasks, and then jumps."""

import numpy as np

import retadapt as ra


class Jumps:
    name = "jumps"
    lengths = (1.0,) * 12

    def draw(self, rng: np.random.Generator) -> ra.Quadratic:
        optima = np.repeat(rng.normal(size=(3, 5)), 4, axis=0)
        return ra.Quadratic(optima, noise_std=0.5)


stream: ra.Stream = Jumps()

if __name__ == "__main__":
    ra.check(stream)
    print(ra.compare(stream, durations=[10, 100], seeds=8).summary())
