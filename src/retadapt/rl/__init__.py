"""Gymnasium environments and Stable-Baselines3 for `compare`. This is the extra `rl`."""

from retadapt._errors import import_extra as _import_extra

_import_extra("stable_baselines3", "rl")

from retadapt.rl._drift import drift, pendulum  # noqa: E402
from retadapt.rl._environments import Environments  # noqa: E402
from retadapt.rl._learner import SB3  # noqa: E402
from retadapt.rl._metaworld import mt10  # noqa: E402

__all__ = ["SB3", "Environments", "drift", "mt10", "pendulum"]
