"""SGD's state on a quadratic stream."""

from typing import Any

import numpy as np

from retadapt._agents.plan import Plan, Seen
from retadapt._arrays import Array, Purpose, generator
from retadapt._learners.sgd import quadratic_kernel, settling
from retadapt._learners.stability import refuse_unstable, step_limit
from retadapt._streams.quadratic import Drift, Quadratic


class QuadraticDescent:
    def __init__(
        self, stream: Any, seeds: tuple[int, ...], step_size: float, batch_size: int
    ) -> None:
        if isinstance(stream, Drift):
            self._optima = np.stack([stream._optima(generator(s, Purpose.STREAM)) for s in seeds])
        else:
            if not isinstance(stream, Quadratic):
                (seed,) = seeds
                stream = stream.draw(generator(seed, Purpose.STREAM))
            self._optima = stream.optima[None].copy()
        refuse_unstable(step_size, step_limit(stream, batch_size))
        self._stream, self._step_size, self._batch_size = stream, step_size, batch_size
        self._hessians = getattr(stream, "hessians", None)
        if self._hessians is None:
            self._roots = np.sqrt(stream.spectrum)[None, None]
        else:
            values, vectors = np.linalg.eigh(self._hessians)
            self._roots = (vectors * np.sqrt(values)[:, None]) @ vectors.mT
        self.seeds = seeds
        self.parameters = np.zeros((len(seeds), self._optima.shape[2]))

    def descend(self, plan: Plan, edges: Array, keys: Array, noted: int) -> Array:
        self._drawn = np.empty((noted, 2 * self.parameters.shape[1] + 1))
        risks: Array = quadratic_kernel.descend(
            self.parameters,
            self._optima,
            self._roots,
            self._stream.noise_std,
            self._stream.noise == "additive",
            plan.task,
            plan.tasks,
            plan.weights,
            self._step_size,
            self._batch_size,
            edges,
            keys,
            self._drawn,
        )
        return risks

    def seen(self, task: int) -> Seen:
        """Of one seed, whose plan drew on the current task alone."""
        theta = self.parameters[0].copy()
        x, then, residuals = np.split(self._drawn, [len(theta), -1], axis=1)
        if self._stream.noise == "additive":
            # These samples are bare gradients, so their curvature is the loss's own.
            root = self._roots[task if len(self._roots) > 1 else 0]
            curvature = np.diag(root[0] ** 2) if len(root) < len(theta) else root @ root
            return Seen(theta, (x + (theta - then) @ curvature).mean(axis=0), curvature, len(x))
        now = residuals[:, 0] + np.einsum("ij,ij->i", x, theta - then)
        return Seen(theta, now @ x / len(x), x.T @ x / len(x), len(x))

    def move_to_minimiser(self, plan: Plan) -> tuple[Array, bool]:
        """Returns how long to settle from there."""
        optima = self._optima[:, plan.tasks]
        if self._hessians is None or len(self._hessians) == 1:
            self.parameters[:] = (plan.weights[:, None] * optima).sum(axis=1)
            curvatures = (
                self._stream.spectrum
                if self._hessians is None
                else np.linalg.eigvalsh(self._hessians[0])
            )
        else:
            weighted = plan.weights[:, None, None] * self._hessians[plan.tasks]
            pull = np.einsum("kij,kj->i", weighted, optima[0])
            self.parameters[:] = np.linalg.solve(weighted.sum(axis=0), pull)
            curvatures = np.linalg.eigvalsh(weighted.sum(axis=0))
        return settling.schedule(curvatures, curvatures, self._step_size)
