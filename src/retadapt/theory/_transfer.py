"""When keeping all history pays."""

import numpy as np
from numpy.typing import ArrayLike

from retadapt._arrays import Array
from retadapt._errors import whole
from retadapt.theory._diagonal import scatter_variance
from retadapt.theory._sgd import as_matrix, check_stable, variance_step_limit


def critical_duration(
    baseline_transient: float, agent_transient: float, instability: float
) -> float | None:
    """The duration past which transfer hurts, from cumulative transient errors Δ = N δ.

    Lemma 16, Eq. 21: N = (Δ_ITL − Δ_JTL) / I. None unless I > 0.
    """
    return (baseline_transient - agent_transient) / instability if instability > 0 else None


def _on_axes(hessian: ArrayLike, drift_covariance: ArrayLike) -> tuple[Array, Array]:
    """The Hessian's eigenvalues, and the variance of a step of the walk along each eigenvector."""
    spectrum, axes = np.linalg.eigh(as_matrix(hessian))
    return spectrum, np.diag(axes.T @ as_matrix(drift_covariance, len(spectrum)) @ axes)


def _scatter_cost(
    task: int, spectrum: Array, drift: Array, step_size: float, batch_size: int, noise: str
) -> float:
    """The part of Tr(HΣ) that comes from the scatter of the first `task` optima."""
    check_stable(step_size, variance_step_limit(spectrum, batch_size, noise))
    scatter = (task**2 - 1) / (6 * task) * drift
    return float(spectrum @ scatter_variance(spectrum, scatter, step_size, batch_size, noise))


def diffusive_instability(
    task: int,
    hessian: ArrayLike,
    drift_covariance: ArrayLike,
    step_size: float,
    batch_size: int,
    *,
    exact: bool = False,
    noise: str = "regression",
) -> float:
    """JTL's expected instability in task k of a random walk.

    For large k (A.6, and in Eq. 94): k/6 Tr(HΣ_Δ) + ηk/(24B) Tr(H²Σ_Δ). With `exact` (ours), k/6
    becomes (k − 1)(2k − 1)/(12k), and the second term is solved for this step size and `noise`.
    """
    k = whole("task", task)
    spectrum, drift = _on_axes(hessian, drift_covariance)
    if not exact:
        return float(
            k / 6 * spectrum @ drift + step_size * k / (24 * batch_size) * spectrum**2 @ drift
        )
    bias = (k - 1) * (2 * k - 1) / (12 * k) * float(spectrum @ drift)
    return bias + _scatter_cost(k, spectrum, drift, step_size, batch_size, noise) / 2


def diffusive_covariance_drift(
    task: int,
    hessian: ArrayLike,
    drift_covariance: ArrayLike,
    step_size: float,
    batch_size: int,
    *,
    exact: bool = False,
    noise: str = "regression",
) -> float:
    """Tr(H (Σ_(k−1) − Σ_k)) for JTL's stationary covariance on a random walk.

    For large k (A.6, before Eq. 93): −η/(12B) Tr(H²Σ_Δ). `exact` is ours, as above.
    """
    k = whole("task", task, 2)
    spectrum, drift = _on_axes(hessian, drift_covariance)
    if not exact:
        return float(-step_size / (12 * batch_size) * spectrum**2 @ drift)
    before, after = (
        _scatter_cost(j, spectrum, drift, step_size, batch_size, noise) for j in (k - 1, k)
    )
    return before - after


def master_inequality(
    task: int,
    duration: float,
    hessian: ArrayLike,
    drift_covariance: ArrayLike,
    step_size: float,
    batch_size: int,
    *,
    init_variance: float,
    noise_variance: float,
    gamma_min: float,
    gamma_max: float,
    tau: float,
    rho_mu: float,
) -> tuple[float, float]:
    """Both sides of the paper's condition for positive transfer, which holds if left > right.

    Eq. 94, with σ_Δ² = Tr Σ_Δ, c_μ = 1/(1 − ρ_μ), σ_0² `init_variance` and σ_ξ² `noise_variance`:

        γ_min (kσ_Δ² + 2σ_0² − ησ_ξ²/2B) / τN
            > I + γ_max (c_μ² σ_Δ²/3k − η/(12B) Tr(HΣ_Δ)) / τN

    where I is the large-k `diffusive_instability`.
    """
    spectrum, drift = _on_axes(hessian, drift_covariance)
    restart = task * drift.sum() + 2 * init_variance - step_size * noise_variance / (2 * batch_size)
    lag = (
        drift.sum() / (3 * task * (1 - rho_mu) ** 2)
        - step_size / (12 * batch_size) * spectrum @ drift
    )
    instability = diffusive_instability(task, hessian, drift_covariance, step_size, batch_size)
    return float(gamma_min * restart / (tau * duration)), float(
        instability + gamma_max * lag / (tau * duration)
    )
