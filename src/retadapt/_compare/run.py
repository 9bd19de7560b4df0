"""The `compare` function: settles the settings, runs the cells, and analyses them."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

from retadapt._agents.agent import Agent, agent_label, line_up
from retadapt._compare import search, tuning
from retadapt._compare.analysis import Analysis, Run
from retadapt._compare.cells import Bench, Trial
from retadapt._compare.choices import checked, first_given, manner_of, shared_learner, sorted_values
from retadapt._compare.result import CompareResult
from retadapt._errors import whole
from retadapt._learners.learner import Traits, check_pairing, traits
from retadapt._runs.fingerprint import fingerprint
from retadapt._runs.progress import announce
from retadapt._runs.store import open_store
from retadapt._runs.workers import Workers
from retadapt._streams.stream import about
from retadapt._streams.table import TableStream
from retadapt._studies.study import open_study
from retadapt._tables.table import Table
from retadapt._text import series
from retadapt._user_code import describe

_WITHOUT_REPLAY = ("itl", "warm")
_DEFAULT_AGENTS = (*_WITHOUT_REPLAY, "window:4", "jtl")


def compare(
    source: Any,
    *,
    agents: Any = None,
    learner: Any = None,
    durations: int | Iterable[int] | None = None,
    seeds: int | None = None,
    first_seed: int | None = None,
    baseline: Any = None,
    step_size: float | Iterable[float] | None = None,
    batch_size: int | None = None,
    settle: bool = True,
    device: str | None = None,
    jobs: int | None = None,
    scheduler: Any = None,
    out: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> CompareResult:
    """Lets each agent learn the tasks in turn, at each duration, and explains who wins.

    `source` is a `Table`, a stream, a study file or a built-in's name. The other arguments are
    the command line's options, and override a study file. The baseline and `warm` always run.
    """
    study = open_study(source)
    stream = TableStream(study.stream) if isinstance(study.stream, Table) else study.stream
    known = about(stream)
    notices = list(known.notices)
    announce(notices)
    shared, grid = shared_learner(study, stream, learner, step_size, batch_size, device)
    usual_agents = _WITHOUT_REPLAY if traits(shared, stream).on_policy else _DEFAULT_AGENTS
    named = first_given(agents, study.agents, usual_agents)
    field, base = line_up(named, first_given(baseline, study.baseline, "itl"), Agent("warm"))
    learners = {
        a.name: shared if a.learner is None else checked(a.learner, stream, device) for a in field
    }
    manner = manner_of(learners.values(), shared, stream)
    for agent in field:
        check_pairing(agent, learners[agent.name], stream)
    first_seed = whole(
        "first_seed", first_given(first_seed, study.first_seed, 0), 0, tuning.MOST_SEED // 2
    )
    fixed = {
        "data": {**_brief(known.settings), "digest": fingerprint(stream)},
        "learner": {
            "settings": describe(shared),
            "step sizes": grid,
            "digest": fingerprint(shared),
        },
        "baseline": base.name,
        "first seed": first_seed,
    }
    with (
        open_store(out, "compare", fixed) as store,
        Workers(stream, jobs, manner.releases_gil, scheduler) as workers,
    ):
        bench = Bench(stream, workers, store, progress)
        lasting = first_given(durations, study.durations)
        if lasting is None:
            lasting = tuning.default_durations(bench, shared, manner)
        lasting = sorted_values("durations", lasting, lambda value: whole("A duration", value))
        # Longer durations can afford fewer seeds, but a run that grows keeps those that it has.
        usual = max(
            tuning.default_seeds(stream, manner, lasting), store.finished_extent().get("seeds", 1)
        )
        count = whole("seeds", first_given(seeds, study.seeds, usual), 1, 10**6)
        drawn = range(first_seed, first_seed + (1 if manner.exact else count))
        extent = {
            "agents": {a.name: fingerprint(a.memory, a.start, a.learner) for a in field},
            "durations": dict.fromkeys(map(str, lasting), True),
            "seeds": len(drawn),
            "figures": dict.fromkeys(["stationary risk"] * settle, True),
        }
        store.check_extent(extent)

        trials = [
            Trial(agent, learners[agent.name], duration) for agent in field for duration in lasting
        ]
        if grid:
            trials = tuning.choose_step_sizes(bench, trials, grid, notices)
        runs = _run_trials(bench, trials, drawn, settle, grid)
        analysis = Analysis(runs, base.name, known, drawn, manner.exact)
        results = analysis.results()
        critical = analysis.critical(results)
        if manner.exact:
            critical = search.with_exact_crossings(stream, trials, base.name, critical, settle)
        notices += _cautions(results, manner, len(drawn))
        settings = {
            "agents": analysis.agents,
            "durations": lasting,
            "seeds": len(drawn),
            "first_seed": first_seed,
        }
        settings |= {
            "settle": settle,
            "step_sizes": grid or None,
            "learner": describe(shared),
            "stream": known.settings,
        }
        data = {
            "source": known.description,
            "metric": _metric_name(manner.metric or known.metric),
            "baseline": base.name,
            "results": results,
            "critical": critical,
            "best": analysis.best(),
            "terms": {
                "task": known.timeline.noun,
                "update": manner.unit,
                "exact": manner.exact,
                "metric": manner.metric or known.metric,
            },
            "settings": settings,
            "notices": notices,
            "run": {"fixed": fixed, "extent": extent},
        }
        arguments = ", ".join(
            f"{key}={settings[key]!r}"
            for key in ("agents", "durations", "seeds", "first_seed", "settle")
        )
        call = (
            f"ra.compare(source, learner=learner, baseline={base.name!r}, {arguments})  # with "
            "the settings above"
        )
        result = CompareResult._build(data, analysis.frames(), call)
        result._write(store)
    return result


def _metric_name(words: str) -> str:
    """As `backtest` spells it."""
    return words.replace("mean squared error", "mse").replace(" ", "_")


def _brief(settings: dict[str, Any]) -> dict[str, Any]:
    """Without long lists of numbers, which the digest stands for."""
    return {key: value for key, value in settings.items() if len(str(value)) < 2000}


def _run_trials(
    bench: Bench, trials: Sequence[Trial], seeds: range, settle: bool, grid: list[float]
) -> dict[tuple[str, int], Run]:
    copies = {
        t: Trial(t.agent, t.learner, None)
        for t in trials
        if settle and hasattr(t.learner, "settle")
    }
    records = bench.run("Learning", [*trials, *copies.values()], seeds)
    timeline, runs = about(bench.stream).timeline, {}
    for trial in trials:
        assert trial.duration is not None
        step = getattr(trial.learner, "step_size", None)
        runs[trial.agent.name, trial.duration] = Run(
            trial.agent.name,
            agent_label(trial.agent, timeline),
            trial.duration,
            step,
            at_edge=bool(grid) and step in (grid[0], grid[-1]),
            records=records[trial.key],
            settling=records[copies[trial].key] if trial in copies else None,
        )
    return runs


def _cautions(results: list[dict[str, Any]], manner: Traits, seeds: int) -> list[str]:
    notices = []
    if seeds == 1 and not manner.exact:
        notices.append("One seed gives no intervals, and so no verdict on crossings.")
    if manner.stationary_note and any(row["settled"] is not None for row in results):
        notices.append(manner.stationary_note)
    if moving := list(dict.fromkeys(row["agent"] for row in results if row["settled"] is False)):
        notices.append(
            f"The copies of {series(moving)} had not settled, so their stationary risk, "
            "instability and transient are rough."
        )
    if edges := [
        f"{row['agent']} at {row['duration']:,}" for row in results if row["step_size_at_edge"]
    ]:
        which = series(edges) if len(edges) < 7 else f"{len(edges)} of {len(results)} runs"
        notices.append(
            f"The best step size is at the edge of the grid for {which}. Widen the grid."
        )
    return notices
