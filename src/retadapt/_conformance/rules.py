"""Names the rule that a part is being held to, so that any failure is reported under it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn, TypeVar

import cloudpickle
import numpy as np
from numpy.typing import ArrayLike

from retadapt._errors import InputError

Part = TypeVar("Part")

SHAPES, FINITE, REPEATABLE = "shapes", "finiteness", "repeatability"
PURE, BATCHES, PICKLES = "purity", "batch independence", "pickling"
PLANS, TAGS = "following plans", "true tags"


class _BrokenRuleError(InputError):
    pass


class Rules:
    def __init__(self, kind: str, part: object) -> None:
        self._subject = f"The {kind} {type(part).__name__}"
        self._current = ""
        self.held: list[str] = []

    @contextmanager
    def rule(self, name: str) -> Iterator[None]:
        self._current = name
        try:
            yield
        except _BrokenRuleError:
            raise
        except InputError as error:
            raise self._broken(name, str(error)) from error
        except Exception as error:
            raise self._broken(name, f"it raised {type(error).__name__}: {error}") from error
        self._note(name)

    def require(self, holds: object, otherwise: str, rule: str | None = None) -> None:
        """Under the current rule, unless another is named."""
        if not holds:
            raise self._broken(rule or self._current, otherwise)
        self._note(rule or self._current)

    def fail(self, reason: str, rule: str) -> NoReturn:
        raise self._broken(rule, reason)

    def _note(self, name: str) -> None:
        if name not in self.held:
            self.held.append(name)

    def _broken(self, rule: str, reason: str) -> InputError:
        return _BrokenRuleError(f"{self._subject} breaks the rule of {rule}: {reason}")


def copied(part: Part) -> Part:
    """As another process would get it."""
    copy: Part = cloudpickle.loads(cloudpickle.dumps(part))
    return copy


def same(first: ArrayLike, second: ArrayLike, tolerance: float = 1e-9) -> bool:
    one, other = np.asarray(first), np.asarray(second)
    if one.shape != other.shape or one.dtype.kind != "f":
        return np.array_equal(one, other)
    scale = np.abs(one[np.isfinite(one)]).max(initial=0)
    return np.allclose(one, other, tolerance, tolerance * scale, equal_nan=True)
