"""The paper's closed forms, as small pure functions."""

from retadapt.theory._sgd import variance_step_limit

__all__ = ["variance_step_limit"]
