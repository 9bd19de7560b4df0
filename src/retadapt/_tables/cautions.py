"""Notices about columns and periods that are legal but probably not what the user meant."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from retadapt._arrays import Array
from retadapt._errors import listing
from retadapt._tables.features import NO_VALUE, Feature
from retadapt._tables.grid import fold
from retadapt._tables.periods import Periods
from retadapt._tables.times import stamp
from retadapt._text import count

_CODE_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:id|code|zip|postcode|sku)|^(?:store|shop|item|product|region|dept))$|[a-z]I[dD]$"
)
_GAP_CODE = re.compile(r"-?9{2,}|-[1-9]0{2,}")


def about_target(target: Array, classes: Array | None, name: str) -> Iterator[str]:
    if classes is not None:
        yield from _near_twins(name, list(map(str, classes)))
        return
    yield from _codes_for_gaps({name: target})
    if len(target) > 10 and (target[:-1] > 0).all() and np.isclose(target[:-1].sum(), target[-1]):
        yield f"The last {name!r} is the sum of the others. If that row is a total, delete it."


def _near_twins(name: str, levels: Sequence[str]) -> Iterator[str]:
    seen: dict[str, str] = {}
    for level in levels[:10_000]:
        if (twin := seen.setdefault(fold(level).rstrip("."), level)) != level:
            yield f"{name!r} has both {twin!r} and {level!r}, which count as different values."
            return


def about_features(features: Sequence[Feature]) -> Iterator[str]:
    numbers = [feature for feature in features if feature.levels is None]
    gaps = {feature.name: int(np.isnan(feature.values).sum()) for feature in numbers}
    if filled := _tally(gaps):
        yield f"Gaps ({filled}) are filled with the mean, unless the model takes gaps."
    blanks = {
        feature.name: int((feature.values == feature.levels.index(NO_VALUE)).sum())
        for feature in features
        if feature.levels and NO_VALUE in feature.levels
    }
    if blanks:
        yield f"Gaps in text ({_tally(blanks)}) are a category of their own."
    for feature in features:
        yield from _near_twins(feature.name, feature.levels or ())
    yield from _codes_for_gaps({feature.name: feature.values for feature in numbers})
    for feature in numbers:
        head = feature.values[:5000]
        if len(head) < 20 or np.any(head[~np.isnan(head)] % 1):
            continue
        if np.mean(np.diff(head) == 1) > 0.9 and len(np.unique(head)) > 0.99 * len(head):
            yield f"{feature.name!r} counts the rows. It is kept; consider --drop {feature.name!r}."
        elif _CODE_NAME.search(feature.name) and len(np.unique(head)) > 2:
            yield (
                f"{feature.name!r} looks like a code. It is kept as a number; "
                f"consider --categorical {feature.name!r} or --drop."
            )


def _codes_for_gaps(columns: dict[str, Array]) -> Iterator[str]:
    """A value such as -999 that repeats at one end of a column, far from all the others."""
    suspects: dict[float, list[str]] = {}
    for name, values in columns.items():
        sample = values[:: max(1, len(values) // 5000)]
        sample = sample[~np.isnan(sample)]
        for end in {sample.min(), sample.max()} if len(sample) >= 50 else ():
            rest = sample[sample != end]
            if (
                _GAP_CODE.fullmatch(f"{end:g}")
                and 10 <= len(rest) <= len(sample) - 5
                and np.abs(rest - end).min() > np.ptp(rest) > 0
            ):
                suspects.setdefault(end, []).append(name)
    for code, names in suspects.items():
        yield (
            f"{code:g} repeats in {listing(names, 4)}, far from all other values. If it means "
            f'"no value", add --missing {code:g}.'
        )


def _tally(counts: dict[str, int]) -> str:
    parts = [f"{number:,} in {column!r}" for column, number in counts.items() if number]
    rest = f" and in {count(len(parts) - 8, 'more column')}" if len(parts) > 8 else ""
    return ", ".join(parts[:8]) + rest


def about_leaks(features: Sequence[Feature], target: Array, name: str) -> Iterator[str]:
    step = max(1, len(target) // 3000)
    wanted = target[::step].astype(float)
    usable = [f for f in features if f.levels is None or len(f.levels) == len(np.unique(wanted))][
        :300
    ]
    if not usable or len(wanted) < 20 or wanted.std() == 0:
        return
    columns = np.column_stack([feature.values[::step] for feature in usable]).astype(float)
    present = ~np.isnan(columns)
    columns -= np.nansum(columns, axis=0) / np.maximum(present.sum(axis=0), 1)
    columns = np.nan_to_num(columns)
    columns /= np.maximum(columns.std(axis=0), 1e-150)
    wanted = (wanted - wanted.mean()) / wanted.std()
    advice = "If that is not known when you predict, drop it."
    copies = np.abs(wanted @ columns) / len(wanted) > 0.999
    if copies.any():
        names = listing(feature.name for feature, copy in zip(usable, copies, strict=True) if copy)
        yield f"{names} all but equals the target {name!r}. {advice}"
    elif len(wanted) > 3 * len(usable):
        slopes = np.linalg.lstsq(columns, wanted)[0]
        if np.mean((wanted - columns @ slopes) ** 2) < 1e-5:
            names = listing(
                f.name for f, slope in zip(usable, slopes, strict=True) if abs(slope) > 0.01
            )
            yield f"{names} add up to the target {name!r}. {advice}"


def about_periods(periods: Periods) -> Iterator[str]:
    if not periods.span.dated or len(periods) < 2:
        return
    empty = np.diff(periods.span.cell(periods.starts)) - 1
    if empty.any():
        longest = int(np.argmax(empty))
        yield (
            f"Skipped {count(int(empty.sum()), periods.span.noun)} without rows. The longest gap "
            f"is from {stamp(periods.ends[longest])} to {stamp(periods.starts[longest + 1])}."
        )
