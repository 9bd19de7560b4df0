"""The one way that this package calls Numba."""

from collections.abc import Callable
from typing import Any

import numba

# No "nnan" or "ninf": a diverging run must still be seen to diverge.
_FAST = {"contract", "reassoc", "nsz", "arcp"}


def compiled(function: Callable[..., Any]) -> Any:
    options = {"nogil": True, "fastmath": _FAST, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # No folder is writable, so each process compiles for itself.
        return numba.njit(**options)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """For helpers of hot loops. They run without reference counts, so they must not allocate."""
    return numba.njit(forceinline=True, fastmath=_FAST, error_model="numpy", _nrt=False)(function)
