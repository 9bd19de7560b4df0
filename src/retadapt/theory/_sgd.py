"""Constant-step SGD on one quadratic, or on a mixture of them."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from retadapt._arrays import Array
from retadapt._errors import InputError, UnstableStepError, one_of, positive, whole
from retadapt._streams.quadratic import NOISES


def as_matrix(given: ArrayLike, dimension: int = 1) -> Array:
    """A matrix as it is, a vector as a diagonal, and a number as a multiple of the identity."""
    array = np.asarray(given, dtype=float)
    return array if array.ndim > 1 else np.diag(array if array.ndim else np.full(dimension, array))


def spectrum_of(hessian: ArrayLike) -> Array:
    array = np.asarray(hessian, dtype=float)
    spectrum = np.linalg.eigvalsh(array) if array.ndim > 1 else np.atleast_1d(array)
    if not spectrum.min() > 0:
        raise InputError("The Hessian is not positive definite. Every eigenvalue must be above 0.")
    return spectrum


def check_stable(step_size: float, limit: float) -> None:
    if positive("step_size", step_size) >= limit:
        raise UnstableStepError(
            f"The step size {step_size:g} diverges. Stable ones are below {limit:.6g}."
        )


def risk(
    mean: ArrayLike,
    covariance: ArrayLike,
    optimum: ArrayLike,
    hessian: ArrayLike,
    irreducible: float = 0.0,
) -> tuple[float, float, float]:
    """Expected risk as (bias, variance, total).

    Eq. 23: E[L(θ)] = ½ ‖μ − θ*‖²_H + ½ Tr(HΣ) + c.

    Parameters
    ----------
    mean, covariance : array_like
        The mean μ and the covariance Σ of the parameters.
    optimum : array_like
        The task's optimum θ*.
    hessian : array_like
        The Hessian H: a matrix, or a vector for a diagonal one.
    irreducible : float, default 0
        The risk c that is left at the optimum.

    Returns
    -------
    tuple of float
        The bias, the variance, and their sum with c.

    Examples
    --------
    >>> from retadapt import theory
    >>> theory.risk([1, 0], [0.5, 0.5], [0, 0], [2, 1], irreducible=0.25)
    (1.0, 0.75, 2.0)
    """
    error = np.atleast_1d(np.asarray(mean, dtype=float) - np.asarray(optimum))
    curvature = as_matrix(hessian, len(error))
    bias = float(error @ curvature @ error) / 2
    variance = float(np.trace(curvature @ as_matrix(covariance, len(error)))) / 2
    return bias, variance, bias + variance + irreducible


def mean_path(
    start: ArrayLike, optimum: ArrayLike, hessian: ArrayLike, step_size: float, updates: ArrayLike
) -> Array:
    """The mean of θ after each number of `updates`.

    Lemma 18, Eq. 24: μ_n − θ* = (I − ηH)ⁿ (μ_0 − θ*).

    Parameters
    ----------
    start : array_like
        The first mean μ_0.
    optimum : array_like
        The task's optimum θ*.
    hessian : array_like
        The Hessian H: a matrix, or a vector for a diagonal one.
    step_size : float
        SGD's step size η.
    updates : int or array_like
        The numbers of updates n.

    Returns
    -------
    numpy.ndarray
        The mean, with a row for each number of updates if there are several.

    Examples
    --------
    >>> from retadapt import theory
    >>> theory.mean_path([0], [1], [1], 0.5, [0, 1, 2]).tolist()
    [[0.0], [0.5], [0.75]]
    """
    target = np.atleast_1d(np.asarray(optimum, dtype=float))
    spectrum, axes = np.linalg.eigh(as_matrix(hessian, len(target)))
    shrink = (1 - step_size * spectrum) ** np.asarray(updates)[..., None]
    path: Array = target + (shrink * ((np.asarray(start) - target) @ axes)) @ axes.T
    return path


def mean_step_limit(hessian: ArrayLike) -> float:
    """The step size from which the mean diverges.

    Lemma 18: η < 2 / λ_max.

    Parameters
    ----------
    hessian : array_like
        The Hessian H: a matrix, or a vector for a diagonal one.

    Returns
    -------
    float
        The limit. Every smaller step keeps the mean stable.

    Examples
    --------
    >>> from retadapt import theory
    >>> theory.mean_step_limit([4, 1])
    0.5
    """
    return float(2 / spectrum_of(hessian).max())


def variance_step_limit(hessian: ArrayLike, batch_size: int, noise: str = "regression") -> float:
    """The step size from which the variance diverges.

    Ours, as Lemma 18 covers only the mean. Under `regression` noise, every ηλ(1 + 1/B) < 2 and
    Σ (ηλ/B) / (2 − ηλ(1 + 1/B)) < 1. Under `additive` noise, it is the mean's limit.

    Parameters
    ----------
    hessian : array_like
        The Hessian H: a matrix, or a vector for a diagonal one.
    batch_size : int
        The samples in an update, B.
    noise : {"regression", "additive"}, default "regression"
        The kind of gradient noise.

    Returns
    -------
    float
        The limit. Every smaller step keeps the variance finite.

    Examples
    --------
    >>> from retadapt import theory
    >>> round(theory.variance_step_limit([1], batch_size=1), 4)
    0.6667
    """
    spectrum, growth = spectrum_of(hessian), 1 + 1 / whole("batch_size", batch_size)
    if one_of("noise", noise, NOISES) == "additive":
        return mean_step_limit(spectrum)
    stable, unstable = 0.0, mean_step_limit(spectrum) / growth
    for _ in range(50):
        step = (stable + unstable) / 2
        load = np.sum(step * spectrum / batch_size / (2 - step * spectrum * growth))
        stable, unstable = (step, unstable) if load < 1 else (stable, step)
    return stable


def stationary_covariance(
    hessian: ArrayLike, gradient_covariance: ArrayLike, step_size: float
) -> Array:
    """The covariance of θ at rest, for a batch gradient of constant covariance C.

    Lemma 19: Σ = (I − ηH) Σ (I − ηH)ᵀ + η²C.

    Parameters
    ----------
    hessian : array_like
        The Hessian H: a matrix, or a vector for a diagonal one.
    gradient_covariance : array_like
        The covariance C of a batch's gradient, as `gradient_noise` gives it.
    step_size : float
        SGD's step size η.

    Returns
    -------
    numpy.ndarray
        The matrix Σ.

    Examples
    --------
    >>> from retadapt import theory
    >>> theory.stationary_covariance([1], [3], 0.5).round(6).tolist()
    [[1.0]]
    """
    check_stable(step_size, mean_step_limit(hessian))
    curvature = as_matrix(hessian)
    inflow = step_size**2 * as_matrix(gradient_covariance, len(curvature))
    return np.asarray(
        linalg.solve_discrete_lyapunov(np.eye(len(curvature)) - step_size * curvature, inflow)
    )


def lyapunov_covariance(
    hessian: ArrayLike, gradient_covariance: ArrayLike, step_size: float
) -> Array:
    """The small-step limit of `stationary_covariance`.

    Lemma 19: HΣ + ΣH = ηC.

    Parameters
    ----------
    hessian : array_like
        The Hessian H: a matrix, or a vector for a diagonal one.
    gradient_covariance : array_like
        The covariance C of a batch's gradient, as `gradient_noise` gives it.
    step_size : float
        SGD's step size η.

    Returns
    -------
    numpy.ndarray
        The matrix Σ.

    Examples
    --------
    >>> from retadapt import theory
    >>> theory.lyapunov_covariance([1], [3], 0.5).round(6).tolist()
    [[0.75]]
    """
    check_stable(step_size, mean_step_limit(hessian))
    curvature = as_matrix(hessian)
    inflow = step_size * as_matrix(gradient_covariance, len(curvature))
    return np.asarray(linalg.solve_continuous_lyapunov(curvature, inflow))


def _mixture(
    optima: ArrayLike, hessians: ArrayLike, weights: ArrayLike | None
) -> tuple[Array, Array, Array]:
    points = np.atleast_2d(np.asarray(optima, dtype=float))
    tasks, dimension = points.shape
    shares = np.ones(tasks) if weights is None else np.asarray(weights, dtype=float)
    curvatures = np.broadcast_to(as_matrix(hessians, dimension), (tasks, dimension, dimension))
    return points, curvatures, shares / shares.sum()


def mixture_optimum(
    optima: ArrayLike, hessians: ArrayLike, weights: ArrayLike | None = None
) -> Array:
    """The minimiser of a weighted sum of tasks, with one Hessian or one each.

    Eq. 16 and A.7.2: θ* = (Σ w_j H_j)⁻¹ Σ w_j H_j θ_j.

    Parameters
    ----------
    optima : array_like
        Each task's optimum, one to a row.
    hessians : array_like
        One Hessian, as a matrix or a diagonal, or a stack with a matrix for each task.
    weights : array_like, optional
        Each task's weight, in any scale. By default they are equal.

    Returns
    -------
    numpy.ndarray
        The minimiser θ*.

    Examples
    --------
    >>> from retadapt import theory
    >>> theory.mixture_optimum([[0], [4]], [1], weights=[1, 3]).tolist()
    [3.0]
    """
    points, curvatures, shares = _mixture(optima, hessians, weights)
    pull = np.einsum("k,kab,kb->a", shares, curvatures, points)
    return np.linalg.solve(np.tensordot(shares, curvatures, 1), pull)


def gradient_noise(
    optima: ArrayLike,
    hessians: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    noise_std: ArrayLike,
    batch_size: int,
    noise: str = "regression",
) -> Array:
    """The covariance of a batch's gradient at the mixture's optimum.

    With M_j = (θ* − θ_j)(θ* − θ_j)ᵀ, Lemma 21 has C = Σ w_j (H_j M_j H_j + σ_j² H_j) / B, which is
    `additive` noise. `regression` noise adds H_j M_j H_j + Tr(H_j M_j) H_j inside the sum.

    Parameters
    ----------
    optima : array_like
        Each task's optimum, one to a row.
    hessians : array_like
        One Hessian, as a matrix or a diagonal, or a stack with a matrix for each task.
    weights : array_like, optional
        Each task's weight, in any scale. By default they are equal.
    noise_std : float or array_like
        The deviation σ of the noise, for all tasks or for each.
    batch_size : int
        The samples in an update, B.
    noise : {"regression", "additive"}, default "regression"
        The kind of gradient noise.

    Returns
    -------
    numpy.ndarray
        The matrix C.

    Examples
    --------
    >>> from retadapt import theory
    >>> theory.gradient_noise([[-1], [1]], [1], noise_std=1, batch_size=2).tolist()
    [[2.0]]
    """
    points, curvatures, shares = _mixture(optima, hessians, weights)
    errors = mixture_optimum(points, curvatures, shares) - points
    pulls = np.einsum("kab,kb->ka", curvatures, errors)
    extra = one_of("noise", noise, NOISES) == "regression"
    scales = np.square(noise_std) + extra * np.vecdot(pulls, errors)
    total: Array = (1 + extra) * (pulls.T * shares) @ pulls + np.tensordot(
        shares * scales, curvatures, 1
    )
    return total / batch_size
