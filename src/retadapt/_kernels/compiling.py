"""The one way that this package calls Numba."""

from collections.abc import Callable
from typing import Any

import numba
from numba.extending import intrinsic

# No "nnan" or "ninf": a diverging run must still be seen to diverge.
_FAST = {"contract", "reassoc", "nsz", "arcp"}
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": _FAST, "error_model": "numpy"}


def compiled(function: Callable[..., Any]) -> Any:
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # No folder is writable, so each process compiles for itself.
        return numba.njit(**_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """For helpers of hot loops. They run without reference counts, so they must not allocate."""
    options: dict[str, Any] = {**_OPTIONS, "forceinline": True, "_nrt": False}
    return numba.njit(**options)(function)


def primitive(function: Callable[..., Any]) -> Any:
    """An operation written in LLVM's terms. Callers leave out its first parameter."""
    return intrinsic(function)
