"""The critical duration: where an agent's lead over the baseline ends."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from retadapt._arrays import Array
from retadapt._intervals import half_width

Row = dict[str, Any]


def critical_duration(
    rows: Sequence[Row], te: Array, instability: Array | None, exact: bool
) -> Row:
    """From one agent's rows in order of duration, and its seeds' figures at the longest."""
    signs = [1 if row["te_low"] > 0 else -1 if row["te_high"] < 0 else 0 for row in rows]
    clear = [index for index, sign in enumerate(signs) if sign]
    changes = [(i, j) for i, j in itertools.pairwise(clear) if signs[i] != signs[j]]
    found: Row = {"status": "undecided", "overtakes": False}
    found |= dict.fromkeys(["breakeven", "breakeven_low", "breakeven_high"])
    if changes:
        first, last = changes[-1]
        between = rows[first : last + 1]
        ends = sorted(_zero_of(between, key, signs[first]) for key in ("te_low", "te_high"))
        found |= {"status": "crosses", "overtakes": signs[first] < 0}
        found |= {"breakeven": _zero_of(between, "te", signs[first])}
        found |= {"breakeven_low": ends[0], "breakeven_high": ends[1]}
    elif clear and (signs[-1] or exact):
        ahead = "beyond" if rows[-1]["instability_low"] > 0 else "ahead"
        found["status"] = ahead if signs[clear[0]] > 0 else "behind"
    return found | _asymptotic(rows[-1]["duration"], te, instability, exact)


def _zero_of(rows: Sequence[Row], key: str, first_sign: int) -> float:
    """TE is close to −I + Δ/N, so it is interpolated in 1/N."""
    index = max(i for i, row in enumerate(rows[:-1]) if first_sign * row[key] >= 0)
    before, after = rows[index : index + 2]
    share = before[key] / (before[key] - after[key])
    return float(1 / ((1 - share) / before["duration"] + share / after["duration"]))


def _asymptotic(duration: int, te: Array, instability: Array | None, exact: bool) -> Row:
    """Lemma 16, with the delta method's interval for a ratio."""
    value = width = np.nan
    if instability is not None and instability.mean() > 0:
        head_start = duration * (te + instability)
        value = head_start.mean() / instability.mean()
        width = float(half_width(head_start - value * instability, exact)) / instability.mean()
    return {"asymptotic": value, "asymptotic_low": value - width, "asymptotic_high": value + width}
