"""The `diagnose` function."""

import os
from dataclasses import asdict
from typing import Any

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from retadapt._agents.memories import memory_label
from retadapt._diagnose import guesses, sources, words
from retadapt._diagnose.changes import find_changes
from retadapt._diagnose.displacement import Displacement
from retadapt._diagnose.regime import find_regime
from retadapt._diagnose.result import DiagnoseResult
from retadapt._diagnose.sources import Source
from retadapt._diagnose.track import MOST_PERIODS
from retadapt._results.result import plain
from retadapt._runs.fingerprint import fingerprint
from retadapt._runs.progress import announce
from retadapt._runs.store import open_store
from retadapt._studies.study import open_study
from retadapt._tables.table import Table, dataset_of

_AMPLE_PERIODS = 20


def diagnose(source: Any, *, out: str | os.PathLike[str] | None = None) -> DiagnoseResult:
    """Says how a stream drifts, from one cheap fit per period and with no training run.

    `source` is a `Table`, a `Quadratic` or `Drift` stream, a study file or a built-in's name.
    """
    study = open_study(source)
    stream = study.stream
    sources.check_kind(stream)
    notices = list(stream.notices) if isinstance(stream, Table) else []
    announce(notices)
    fixed = {
        "data": {
            **(dataset_of(stream).settings() if isinstance(stream, Table) else {}),
            "digest": fingerprint(stream),
        },
        "learner": {"digest": fingerprint(study.learner)},
        "first seed": study.first_seed or 0,
    }
    # The matrices are small, so threads would only wait for each other.
    with open_store(out, "diagnose", fixed) as store, threadpool_limits(1):
        read = sources.read(study, notices)
        data = _findings(read)
        data |= {"notices": notices + _cautions(read, data), "run": {"fixed": fixed, "extent": {}}}
        result = DiagnoseResult._build(data, _frames(read, data), "ra.diagnose(source)")
        result._write(store)
    return result


def _findings(source: Source) -> dict[str, Any]:
    track, about = source.track, source.about
    found, displacement = find_regime(track), Displacement(track)
    drifts = words.drifts(found)
    exponent = dict.fromkeys(["exponent", "exponent_low", "exponent_high"])
    # What is left of a stationary track's displacement is chance, and must not steer the guesses.
    curve = np.maximum(displacement.curve, 0) * drifts
    noise = track.usual_noise
    memories = [
        {
            "agent": memory.name,
            "label": memory_label(memory, about.timeline),
            "excess": guesses.next_period_excess(memory, curve, noise) if found["regime"] else None,
        }
        for memory in guesses.memories(len(curve), found["cycle"])
    ]
    best = min(memories, key=lambda row: row["excess"]) if drifts else memories[0]
    descent = {key: value for key, value in asdict(source.descent).items() if key != "unit"}
    return {
        "source": about.description,
        "periods": len(track.periods),
        **found,
        **(displacement.exponent() if drifts else exponent),
        "memory": best["agent"],
        "critical_duration": guesses.critical_duration(track, curve, noise, source.descent)
        if drifts
        else None,
        "changes": [
            {"start": source.starts[track.periods[at]], "size": size}
            for at, size in (find_changes(track.points) if drifts else [])
        ],
        "features": [
            {"feature": name, "movement": size}
            for name, size in sorted(track.movement, key=lambda pair: -pair[1])
        ],
        "noise": noise,
        "displacement": displacement.rows(),
        "memories": memories,
        "terms": {
            "period": about.timeline.noun,
            "metric": about.metric,
            "effect": source.unit,
            "cycle": found["cycle"] and about.timeline.words(found["cycle"]),
        },
        "settings": {"stream": about.settings, "learner": descent},
    }


def _frames(source: Source, data: dict[str, Any]) -> dict[str, pl.DataFrame]:
    track = source.track
    starts = pl.Series([source.starts[period] for period in track.periods], strict=False)
    fitted, scored = np.indices(track.losses.shape).reshape(2, -1)
    steps = np.r_[np.nan, np.sum(np.diff(track.points, axis=0) ** 2, axis=1)]
    pairs = {
        "fitted": starts.gather(fitted),
        "scored": starts.gather(scored),
        "loss": track.losses.ravel(),
    }
    return {
        "period": pl.DataFrame({"start": starts, "step": steps, "noise": track.noise}),
        "pair": pl.DataFrame(pairs),
        "feature": pl.DataFrame(plain(data["features"])),
        "agent": pl.DataFrame(plain(data["memories"]), schema_overrides={"excess": pl.Float64}),
    }


def _cautions(source: Source, data: dict[str, Any]) -> list[str]:
    notices, noun = [], data["terms"]["period"]
    if data["periods"] == MOST_PERIODS < len(source.starts):
        notices.append(f"Only the last {MOST_PERIODS:,} {noun}s are read.")
    if data["regime"] and data["periods"] < _AMPLE_PERIODS:
        notices.append(f"With under {_AMPLE_PERIODS} {noun}s, regimes are hard to tell apart.")
    if data["exponent"] and data["displacement"][0]["displacement"] < 0.05 * data["noise"]:
        notices.append(
            f"Noise hides the drift from one {noun} to the next, so the exponent and the critical "
            "duration may be too high. A longer --period gives each fit more rows."
        )
    return notices
