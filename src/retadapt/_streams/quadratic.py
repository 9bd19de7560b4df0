"""Streams of quadratic tasks (Eq. 22), with given or drifting optima."""

from dataclasses import dataclass, fields
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from retadapt._agents.timeline import Timeline
from retadapt._arrays import Array
from retadapt._errors import InputError, finite, not_negative, one_of, whole
from retadapt._streams.stream import MOST_TASKS, StreamTags, check_lengths, numbers, per_task
from retadapt._text import count

NOISES = ("regression", "additive")
# The numbers that one seed's fixed examples may hold.
MOST_STORED = 2**24


@dataclass(frozen=True, eq=False, init=False)
class Quadratic:
    """Task k has the risk ½ (θ − optima[k])ᵀ H (θ − optima[k]) + ½ noise_std².

    H is the diagonal `spectrum` (the identity by default), or `hessians`: one matrix, or one for
    each task. `noise_std` and `lengths` may differ by task.

    Parameters
    ----------
    optima : array_like
        Each task's optimum, one to a row.
    spectrum : array_like, optional
        The diagonal of a Hessian that all tasks share.
    hessians : array_like, optional
        In place of `spectrum`, one full Hessian or one for each task.
    noise_std : float or array_like, default 0
        The deviation σ of the noise, for all tasks or for each.
    noise : {"regression", "additive"}, default "regression"
        Whether a sample is a Gaussian input with a noisy target, or the true gradient plus noise.
    lengths : array_like, optional
        Each task's length, relative to the duration. By default all are 1.
    samples : int, optional
        Makes each task this many fixed examples, which each seed draws once (ours). It must exceed
        the number of dimensions by 2. By default every sample is fresh.

    Examples
    --------
    >>> import retadapt as ra
    >>> stream = ra.Quadratic([[0, 1], [1, 1], [1, 0]], spectrum=[1, 0.5], noise_std=0.3)
    >>> ra.compare(stream, learner="exact", durations=10).best
    {10: 'warm'}
    """

    optima: Array
    spectrum: Array | None
    hessians: Array | None
    noise_std: Array
    noise: str
    lengths: Array
    samples: int | None

    def __init__(
        self,
        optima: ArrayLike,
        *,
        spectrum: ArrayLike | None = None,
        hessians: ArrayLike | None = None,
        noise_std: ArrayLike = 0.0,
        noise: str = "regression",
        lengths: ArrayLike | None = None,
        samples: int | None = None,
    ) -> None:
        optima = numbers("optima", optima, (2,))
        tasks, dimension = optima.shape
        if hessians is not None and spectrum is not None:
            raise InputError("Give either spectrum or hessians, not both.")
        if hessians is not None:
            hessians = _check_hessians(hessians, tasks, dimension)
        else:
            spectrum = _check_spectrum(np.ones(dimension) if spectrum is None else spectrum)
            if len(spectrum) != dimension:
                raise InputError(
                    f"spectrum has {len(spectrum)} entries, but each optimum has {dimension}."
                )
        shared = _check_shared(tasks, dimension, noise_std, noise, lengths, samples)
        vars(self).update(optima=optima, spectrum=spectrum, hessians=hessians, **shared)

    def _matrices(self) -> Array:
        """Each distinct Hessian, written out in full."""
        return np.diag(np.asarray(self.spectrum))[None] if self.hessians is None else self.hessians

    def __retadapt_tags__(self) -> StreamTags:
        return _tags(self, "quadratic", self.optima.shape[1])

    def __retadapt_content__(self) -> dict[str, object]:
        return _content(self)


@dataclass(frozen=True, eq=False, init=False)
class Drift:
    """Quadratic tasks whose optimum moves, in each coordinate independently, as

        θ_k = θ_0 + (Δ_1 + … + Δ_k) + k · trend + c_(k mod cycle) + ε_k,    k = 1..tasks

    with Gaussian θ_0, Δ, c and ε of deviation `start_std`, `walk_std`, `cycle_std` and
    `jitter_std`. Each seed draws its own optima.

    Parameters
    ----------
    tasks : int
        The number of tasks.
    spectrum : array_like
        The diagonal of the Hessian, which all tasks share.
    start_std : float, default 0
        The deviation of the starting point.
    walk_std : float, default 0
        The deviation of each step of a random walk: the paper's diffusive regime.
    trend : float, default 0
        The steady move in each task: the linear regime.
    cycle_std : float, default 0
        The deviation of offsets that repeat (ours).
    cycle : int, optional
        The number of tasks after which those offsets repeat.
    jitter_std : float, default 0
        The deviation of an offset that each task draws afresh: the bounded regime.
    noise_std : float or array_like, default 0
        The deviation σ of the noise, for all tasks or for each.
    noise : {"regression", "additive"}, default "regression"
        Whether a sample is a Gaussian input with a noisy target, or the true gradient plus noise.
    lengths : array_like, optional
        Each task's length, relative to the duration. By default all are 1.
    samples : int, optional
        Makes each task this many fixed examples, which each seed draws once (ours). It must exceed
        the number of dimensions by 2. By default every sample is fresh.

    Examples
    --------
    >>> import retadapt as ra
    >>> walk = ra.Drift(tasks=10, spectrum=[1, 0.5], walk_std=0.1, noise_std=0.5)
    >>> ra.compare(walk, learner="exact", durations=100).best
    {100: 'warm'}
    """

    tasks: int
    spectrum: Array
    start_std: float
    walk_std: float
    trend: float
    cycle_std: float
    cycle: int | None
    jitter_std: float
    noise_std: Array
    noise: str
    lengths: Array
    samples: int | None

    def __init__(
        self,
        *,
        tasks: int,
        spectrum: ArrayLike,
        start_std: float = 0.0,
        walk_std: float = 0.0,
        trend: float = 0.0,
        cycle_std: float = 0.0,
        cycle: int | None = None,
        jitter_std: float = 0.0,
        noise_std: ArrayLike = 0.0,
        noise: str = "regression",
        lengths: ArrayLike | None = None,
        samples: int | None = None,
    ) -> None:
        if not_negative("cycle_std", cycle_std) and cycle is None:
            raise InputError("cycle_std needs a cycle: the number of tasks after which it repeats.")
        tasks, spectrum = whole("tasks", tasks, 2, MOST_TASKS), _check_spectrum(spectrum)
        vars(self).update(
            tasks=tasks,
            spectrum=spectrum,
            start_std=not_negative("start_std", start_std),
            walk_std=not_negative("walk_std", walk_std),
            trend=finite("trend", trend),
            cycle_std=float(cycle_std),
            cycle=None if cycle is None else whole("cycle", cycle, 1, MOST_TASKS),
            jitter_std=not_negative("jitter_std", jitter_std),
            **_check_shared(tasks, len(spectrum), noise_std, noise, lengths, samples),
        )

    def draw(self, rng: np.random.Generator) -> Quadratic:
        """One stream of this family.

        Parameters
        ----------
        rng : numpy.random.Generator
            The source of the optima's randomness.

        Returns
        -------
        Quadratic
            The same tasks, with their optima fixed.
        """
        return Quadratic(
            draw_optima(self, rng),
            spectrum=self.spectrum,
            noise_std=self.noise_std,
            noise=self.noise,
            lengths=self.lengths,
            samples=self.samples,
        )

    def __retadapt_tags__(self) -> StreamTags:
        return _tags(self, "drift", len(self.spectrum))

    def __retadapt_content__(self) -> dict[str, object]:
        return _content(self)


class Drawable(Protocol):
    """A stream of the user's own, which draws each seed's quadratic tasks."""

    def draw(self, rng: np.random.Generator) -> Quadratic: ...


QuadraticSource = Quadratic | Drift | Drawable


def draw_optima(stream: Drift, rng: np.random.Generator) -> Array:
    k, dimension, cycle = np.arange(1, stream.tasks + 1), len(stream.spectrum), stream.cycle or 1
    start = stream.start_std * rng.standard_normal(dimension)
    steps, jitter = rng.standard_normal((2, stream.tasks, dimension))
    seasons = stream.cycle_std * rng.standard_normal((cycle, dimension))
    walk = stream.walk_std * steps.cumsum(axis=0)
    optima: Array = start + walk + stream.trend * k[:, None] + seasons[k % cycle]
    return optima + stream.jitter_std * jitter


def _content(stream: Quadratic | Drift) -> dict[str, object]:
    """What a saved run knows the stream by. Runs saved without the key `samples` still resume."""
    values = {field.name: getattr(stream, field.name) for field in fields(stream)}
    return {name: value for name, value in values.items() if name != "samples" or value}


def _check_shared(
    tasks: int,
    dimension: int,
    noise_std: ArrayLike,
    noise: str,
    lengths: ArrayLike | None,
    samples: int | None,
) -> dict[str, object]:
    noise = one_of("noise", noise, NOISES)
    return {
        "lengths": check_lengths(lengths, tasks),
        "noise_std": per_task("noise_std", noise_std, tasks),
        "noise": noise,
        "samples": _check_samples(samples, noise, tasks, dimension),
    }


def _check_samples(given: int | None, noise: str, tasks: int, dimension: int) -> int | None:
    if given is None:
        return None
    samples = whole("samples", given)
    if noise != "regression":
        raise InputError(
            "samples needs noise = 'regression', since additive noise has gradients but no "
            "examples. Leave out one of the two."
        )
    if samples < dimension + 2:
        raise InputError(
            f"In {count(dimension, 'dimension')}, samples must be at least {dimension + 2}, not "
            f"{samples}. With fewer examples, a fit to one task has no finite expected risk."
        )
    if tasks * samples * (dimension + 1) > MOST_STORED:
        raise InputError(
            f"{tasks:,} tasks of {samples:,} examples in {count(dimension, 'dimension')} are too "
            "many to store. Use fewer, or leave out samples for an unlimited supply."
        )
    return samples


def _check_spectrum(given: ArrayLike) -> Array:
    spectrum = numbers("spectrum", given, (1,))
    if spectrum.min() <= 1e-50:
        raise InputError(
            f"The Hessian is not positive definite: spectrum has {spectrum.min():g}. "
            "Make every entry greater than 0."
        )
    return spectrum


def _check_hessians(given: ArrayLike, tasks: int, dimension: int) -> Array:
    hessians = numbers("hessians", given, (2, 3))
    hessians = hessians[None] if hessians.ndim == 2 else hessians
    if hessians.shape[1:] != (dimension, dimension) or len(hessians) not in (1, tasks):
        raise InputError(
            f"hessians must be one {dimension} by {dimension} matrix, or one for each of {tasks} "
            "tasks."
        )
    for task, hessian in enumerate(hessians, 1):
        if np.abs(hessian - hessian.T).max() > 1e-9 * np.abs(hessian).max():
            raise InputError(f"The Hessian of task {task} is not symmetric. Make it so.")
        eigenvalues = np.linalg.eigvalsh(hessian)
        if eigenvalues[0] <= 1e-14 * eigenvalues[-1]:
            raise InputError(
                f"The Hessian of task {task} is not positive definite: its least eigenvalue is "
                f"{eigenvalues[0]:.3g}. Add to its diagonal until that is above 0."
            )
    return hessians[:1] if (hessians == hessians[0]).all() else hessians


def _tags(stream: Quadratic | Drift, kind: str, dimension: int) -> StreamTags:
    settings: dict[str, object] = {"kind": kind}
    for field in fields(stream):
        value = getattr(stream, field.name)
        if field.name in ("noise_std", "lengths") and np.ptp(value) == 0:
            value = value[0]
        if value is not None:
            settings[field.name] = np.asarray(value).tolist()
    tasks = count(len(stream.lengths), f"{kind} task")
    description = f"{tasks} in {count(dimension, 'dimension')}, with {stream.noise} noise"
    if stream.samples:
        description += f" and {stream.samples:,} examples a task"
    return StreamTags(description, Timeline(stream.lengths), "risk", settings)
