"""Least squares on the fixed examples of a window's tasks. This model is ours, not the paper's."""

import numpy as np

from retadapt._arrays import Array
from retadapt._errors import InputError, whole
from retadapt._streams.quadratic import Drift
from retadapt.theory._window import bias_of, check_drift, scatter_of


def least_squares_risk(stream: Drift, window: int) -> Array:
    """Each task's expected risk under least squares on the examples of the last `window` tasks.

    This is the stationary risk of Def. 12 for a stream with `samples`, in the limit of small steps.
    With M examples in the window, d dimensions and Gaussian inputs, it is exactly

        ½ Tr(H) (bias + c · scatter) + ½ σ² d / (M − d − 1) + ½ σ²

    where the bias is the squared distance of the window's mean optimum from the current one, and
    the scatter is the variance of its optima, both in one coordinate. The factor
    c = (M² a − 1) / (M − 1) has a = (M − 2)(d + 2) / (M (M + 2)(M − d − 1)), and is near (d + 1)/M.

    Parameters
    ----------
    stream : Drift
        A stream with `samples`, whose tasks have equal lengths.
    window : int
        How many tasks are kept. 1 is `warm`, and the number of tasks is `jtl`.

    Returns
    -------
    numpy.ndarray
        One risk for each task. The window is still filling during the first ones.

    Examples
    --------
    >>> from retadapt import Drift, theory
    >>> still = Drift(tasks=3, spectrum=[1, 1], noise_std=1, samples=5)
    >>> theory.least_squares_risk(still, 2).round(3).tolist()
    [1.0, 0.643, 0.643]
    """
    if check_drift(stream).samples is None:
        raise InputError(
            "Least squares needs a stream with fixed examples. Set samples, or use "
            "window_instability."
        )
    if np.ptp(stream.lengths):
        raise InputError(
            "The closed form of least squares needs tasks of equal length. Use compare instead."
        )
    full, d = min(whole("window", window), stream.tasks), len(stream.spectrum)
    k = np.arange(1, stream.tasks + 1)
    sizes = np.minimum(k, full)
    bias, scatter = (
        np.array([measure(stream, size) for size in range(1, full + 1)])[sizes - 1]
        for measure in (bias_of, scatter_of)
    )
    rows = sizes * float(stream.samples or 0)
    # One example's mean squared influence. A Gaussian design's singular vectors are uniform.
    influence = (rows - 2) * (d + 2) / (rows * (rows + 2) * (rows - d - 1))
    drift = stream.spectrum.sum() * (bias + (rows**2 * influence - 1) / (rows - 1) * scatter)
    noise = np.r_[0, np.cumsum(stream.noise_std**2)]
    estimation = (noise[k] - noise[k - sizes]) / sizes * d / (rows - d - 1)
    risks: Array = (drift + estimation + stream.noise_std**2) / 2
    return risks
