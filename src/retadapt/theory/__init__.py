"""The paper's closed forms, as small pure functions.

A Hessian or covariance may be a matrix, or a vector for a diagonal one. Numbers of equations and
lemmas are those of "To Retain or to Adapt? Generalizing Continual Learning" (arXiv 2607.05609).
"""

from retadapt.theory._best_window import optimal_window
from retadapt.theory._growth import growth_rate
from retadapt.theory._least_squares import least_squares_risk
from retadapt.theory._sgd import (
    gradient_noise,
    lyapunov_covariance,
    mean_path,
    mean_step_limit,
    mixture_optimum,
    risk,
    stationary_covariance,
    variance_step_limit,
)
from retadapt.theory._transfer import (
    critical_duration,
    diffusive_covariance_drift,
    diffusive_critical_duration,
    diffusive_instability,
    master_inequality,
)
from retadapt.theory._window import (
    mean_squared_displacement,
    window_covariance_drift,
    window_instability,
    window_shift,
)

__all__ = [
    "critical_duration",
    "diffusive_covariance_drift",
    "diffusive_critical_duration",
    "diffusive_instability",
    "gradient_noise",
    "growth_rate",
    "least_squares_risk",
    "lyapunov_covariance",
    "master_inequality",
    "mean_path",
    "mean_squared_displacement",
    "mean_step_limit",
    "mixture_optimum",
    "optimal_window",
    "risk",
    "stationary_covariance",
    "variance_step_limit",
    "window_covariance_drift",
    "window_instability",
    "window_shift",
]
