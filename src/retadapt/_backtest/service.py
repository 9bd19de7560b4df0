"""What the estimators do: choose a policy, deploy it, and keep it current."""

from dataclasses import dataclass, replace

import numpy as np

from retadapt._agents.agent import as_agent
from retadapt._arrays import Array
from retadapt._backtest import cautions
from retadapt._backtest.deploy import Deployment, advance, deploy
from retadapt._backtest.fold import Lane
from retadapt._backtest.intervals import FEWEST_PERIODS
from retadapt._backtest.lineup import AgentGiven, default_memories, entrant_for
from retadapt._backtest.policies.policy import Policy, policy_name
from retadapt._backtest.record import Advice
from retadapt._backtest.result import BacktestResult
from retadapt._backtest.rule import check_usable
from retadapt._backtest.run import run
from retadapt._backtest.schedule import Schedule, first_scored, parse_cadences
from retadapt._backtest.settings import Settings
from retadapt._backtest.setup import Setup
from retadapt._errors import InputError, for_caller
from retadapt._tables.dataset import Dataset


@dataclass(frozen=True)
class Service:
    """`warnings` are those of the `notices` that are new, and that the user may need to act on."""

    deployment: Deployment
    advice: Advice
    backtest: BacktestResult | None
    classes: Array | None
    notices: tuple[str, ...]
    warnings: tuple[str, ...]
    refitted: bool
    status: str


def started(dataset: Dataset, settings: Settings, memory: AgentGiven | None) -> Service:
    """Periods are counted back from the end of the rows, so that the last is whole on any day."""
    auto = isinstance(memory, str) and memory.strip().lower() == "auto"
    cadences = parse_cadences(settings.refit_every, dataset.periods.span)
    if len(cadences) > 1 and not auto:
        raise InputError("Only memory='auto' chooses among cadences. Give refit_every just one.")
    setup = Setup.of(dataset.counted_back(), settings, by_content=False)
    queue, problem, result, walked = setup.history.queue, setup.problem, None, None
    check_usable(queue)
    searches = auto or memory is None
    scored = queue.now - first_scored(queue, settings.horizon, settings.score_last, queue.now)
    if searches and scored >= FEWEST_PERIODS:
        if settings.agents is None and not (auto or problem.linear):
            settings = replace(settings, agents=default_memories(queue.timeline))
        finished = run(dataset, settings)
        result = finished.result
        advice = finished.record.advice if auto else finished.record.plain_advice
        entrant = finished.entrants[advice.agent]
        same = all(map(np.array_equal, _grid(dataset), _grid(setup.history.dataset)))
        walked = finished.lane if auto and same and finished.lane.state is not None else None
    else:
        given = "jtl" if searches else memory
        agent = given if isinstance(given, Policy) else as_agent(given)
        entrant = entrant_for(agent, queue.timeline)
        advice = Advice(entrant.name, cadences[0], evidence="too_little" if searches else None)
    lane = Lane.start(entrant.policy, problem, Schedule(queue.now, advice.refit_every))
    doubts = _doubts(setup, lane)
    notices = (*doubts, *map(for_caller, setup.notices))
    deployment = deploy(setup, lane, dataset.rows, walked)
    status = "Trained afresh."
    return Service(deployment, advice, result, dataset.classes, notices, doubts, True, status)


def continued(before: Service, dataset: Dataset, settings: Settings) -> Service:
    deployment = before.deployment
    if (end := deployment.next_end(dataset)) is None:
        status = f"Nothing to do: no whole {deployment.span.noun} has passed since the last call."
        return replace(before, warnings=(), refitted=False, status=status)
    setup = Setup.of(dataset.counted_back(end), settings, by_content=False)
    check_usable(setup.history.queue)
    doubts = _doubts(setup, deployment.lane)
    if dataset.classes is None or np.array_equal(dataset.classes, np.asarray(before.classes)):
        deployment, status = advance(deployment, setup, dataset.rows)
    else:
        lane = Lane.start(deployment.lane.policy, setup.problem, deployment.lane.schedule)
        deployment = deploy(setup, lane, dataset.rows)
        status = "Retrained, since the classes have changed."
    return replace(
        before,
        deployment=deployment,
        classes=dataset.classes,
        notices=(*doubts, *map(for_caller, setup.notices)),
        warnings=tuple(doubt for doubt in doubts if doubt not in before.notices),
        refitted=status.startswith("Retrained"),
        status=status,
    )


def _grid(dataset: Dataset) -> tuple[Array, Array]:
    return dataset.periods.bounds, dataset.periods.starts


def _doubts(setup: Setup, lane: Lane) -> tuple[str, ...]:
    history, queue = setup.history, setup.history.queue
    memory = lane.members[0].memory if len(lane.members) == 1 else None
    found = (
        *history.dataset.notices,
        *history.dataset.leaks,
        *cautions.about_labels(history, [queue.now]),
        *cautions.about_weights(setup, [lane], queue.now),
        *cautions.about_thinness(
            queue, memory if hasattr(memory, "weights") else None, policy_name(lane.policy)
        ),
    )
    return tuple(dict.fromkeys(map(for_caller, found)))
