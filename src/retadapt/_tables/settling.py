"""From a source and the user's options to a Dataset."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from retadapt._errors import InputError, listing, one_of
from retadapt._tables import cautions, limits
from retadapt._tables.clock import Clock, label_clock
from retadapt._tables.dataset import Dataset, Held, Store
from retadapt._tables.features import CALENDAR
from retadapt._tables.levels import NO_VALUE, Levels
from retadapt._tables.numbers import ColumnReader
from retadapt._tables.own import Container, own_source
from retadapt._tables.periods import Cutter, Span, choose_span, weekday_number
from retadapt._tables.plan import CODES_WAY_OUT, Plan
from retadapt._tables.reading import Dialect, Name, Names, RawTable
from retadapt._tables.schema import Schema
from retadapt._tables.survey import Survey
from retadapt._tables.target import class_names, is_numeric_target, settle_classes
from retadapt._text import count


@dataclass(frozen=True)
class Options:
    """What the user has said about a table's columns and periods."""

    target: Name | None
    time: Names = None
    period: str | None = None
    task: str | None = None
    features: Names = None
    drop: Names = None
    categorical: Names = None
    calendar: Names = None
    weight: Name | None = None
    group: Name | None = None
    label_time: Name | None = None
    week_start: str | None = None


def settle(raw: RawTable, dialect: Dialect, options: Options, quiet: bool = False) -> Dataset:
    """`quiet` leaves out the notices that tell a programmer nothing new."""
    notices, reader = raw.notices, ColumnReader(raw, dialect)
    task = one_of("task", options.task, ["regression", "classification"]) if options.task else None
    span = None if options.period is None else Span.parse(options.period)
    week_start = weekday_number(options.week_start)
    given = {k: raw.find_all(getattr(options, k)) for k in ("features", "drop", "categorical")}
    plan = _plan(reader, options, given, task, span)
    if not quiet or plan.clock.mixed:
        notices += cautions.about_clock(plan.clock)

    survey = Survey(plan, raw.frame.height, task, given["categorical"])
    survey.add(part := plan.parse(reader))
    if not survey.rows:
        timed = " and a time" if plan.clock.columns else ""
        raise InputError(f"No row has a target{timed}. Check the columns.")
    classes = settle_classes(survey.targets, plan.target, task, notices)
    notices += cautions.about_rows(survey)
    schema, at_hand, left_out = _schema(reader, plan, survey, given, notices)
    frame = own_source(raw.source, [name for name in at_hand if name not in plan.calendar])
    schema = replace(schema, container=Container.of(frame, set(at_hand) - set(plan.calendar)))
    groups = None
    if "group" in plan.roles:
        groups = Levels(plan.roles["group"], tuple(survey.groups.levels()))
    everything = replace(schema, own_names=at_hand)
    store: Store = Held(plan.encode(part, everything, classes, groups, frame))

    def clocks() -> Iterable[Any]:
        return [part.usable.clock]

    if span is None:
        span = choose_span(clocks(), survey.rows, plan.clock.dated, week_start)
        notices.append(f"No --period is given, so it is {span}.")
    if span.unit == "w":
        span = replace(span, week_start=week_start)
    elif options.week_start is not None:
        notices.append(f"--week-start has no effect on periods of {span.words()}.")
    cutter = Cutter(span)
    for clock in clocks():
        cutter.add(clock)
        limits.check("periods", len(cutter), limits.PERIODS, "Choose a longer --period.")
    periods = cutter.periods()

    sample, head = survey.sample(), store.rows(0, min(survey.rows, 5000), schema).columns
    leaks = tuple(cautions.about_leaks(sample, schema, plan.target, classes))
    notices += cautions.about_periods(periods)
    notices += cautions.about_target(survey, sample[plan.target], classes)
    notices += [] if quiet else cautions.about_gaps(survey, schema)
    notices += [*cautions.about_features(survey, sample, head), *leaks]
    return Dataset(
        raw.name,
        plan.target,
        schema,
        periods,
        None if classes is None else class_names(classes),
        groups and groups.names,
        cutter.last_is_partial(),
        plan.roles,
        given,
        at_hand,
        store,
        tuple(notices),
        leaks,
        left_out,
    )


def _plan(
    reader: ColumnReader,
    options: Options,
    given: Mapping[str, list[str]],
    task: str | None,
    span: Span | None,
) -> Plan:
    raw = reader.raw
    if options.target is None:
        raise InputError(
            f"Say what to predict with --target. The columns are {listing(raw.columns, 20)}."
        )
    target, time = raw.find(options.target), raw.find_all(options.time)
    parts = [one_of("calendar part", part, CALENDAR) for part in _split(options.calendar)]
    named = {role: getattr(options, role) for role in ("weight", "group", "label_time")}
    roles = {role: raw.find(name) for role, name in named.items() if name is not None}
    if target in [*time, *roles.values()]:
        raise InputError(f"{target!r} is the target, so it can have no other role.")
    if target in given["features"]:
        raise InputError(f"{target!r} is the target, so it cannot be a feature.")

    wants_dates = bool((span and span.dated) or parts or "label_time" in roles)
    clock = Clock.learn(reader, time, wants_dates)
    if wants_dates and not clock.dated:
        cause = f"{listing(time)} holds plain numbers" if time else "no --time is given"
        raise InputError(
            f"Calendar periods, --calendar and --label-time need dates, but {cause}. "
            "Name a column of dates with --time, or cut by rows, as in --period 500rows."
        )
    labels = label_clock(reader, roles["label_time"]) if "label_time" in roles else None
    numeric_target = is_numeric_target(reader, target, task)
    if "weight" in roles:
        reader.required(roles["weight"], "Weights are numbers.")

    reserved = {target, *time, roles.get("weight"), roles.get("label_time")}
    reserved |= raw.on_request - {*given["categorical"], roles.get("group")}
    chosen = given["features"] or [name for name in raw.columns if name not in reserved]
    kept = [name for name in chosen if name not in given["drop"]]
    numbers = {
        name: None
        for name in kept
        if name not in given["categorical"] and reader.holds_numbers(name, CODES_WAY_OUT)
    }
    return Plan(
        target,
        numeric_target,
        clock,
        labels,
        roles,
        tuple(numbers),
        tuple(name for name in kept if name not in numbers),
        {f"{part} of time" if part in raw.columns else part: part for part in parts},
        reader.dialect,
        reader.marks,
    )


def _schema(
    reader: ColumnReader,
    plan: Plan,
    survey: Survey,
    given: Mapping[str, list[str]],
    notices: list[str],
) -> tuple[Schema, tuple[str, ...], dict[str, str]]:
    """The schema, all columns that a pipeline may ask for, and the notices of those left out."""
    candidates = {*plan.numbers, *plan.texts, *plan.calendar}
    order = [*dict.fromkeys([*(given["features"] or reader.raw.columns), *plan.clock.columns])]
    at_hand = [name for name in order if name in candidates or name in plan.clock.columns]
    at_hand += plan.calendar
    empty = [name for name in at_hand if name in candidates and survey.gaps[name] == survey.rows]
    categories, left_out = {}, {}
    for name, seen in survey.texts.items():
        levels, known = seen.levels(), survey.rows - survey.gaps[name]
        is_named = name in given["categorical"] or name in plan.calendar
        if known and not is_named and (seen.overflowed or _is_identifier(levels, known)):
            left_out[name] = (
                f"Left out {name!r}: {'over ' * seen.overflowed}{len(levels):,} different values "
                f"in {count(survey.rows, 'row')}. To keep it, "
                "name it in --categorical or in a pipeline's ColumnTransformer."
            )
        elif known:
            from_text = name in plan.calendar or reader.holds_text(name)
            categories[name] = Levels(name, tuple(levels.to_list()), from_text)
    notices += left_out.values()
    if empty:
        notices.append(f"Left out {count(len(empty), 'empty column')}: {listing(empty)}.")
    numbers = tuple(name for name in plan.numbers if name not in empty)
    features = {*numbers, *categories}
    schema = Schema(
        tuple(name for name in at_hand if name in features),
        numbers,
        categories,
        tuple(
            name
            for name in at_hand
            if name in features or (name in given["features"] and name in candidates)
        ),
        tuple(name for name in reader.raw.columns if name not in reader.raw.on_request),
        plan.calendar,
        plan.marks,
        plan.clock,
        replace(plan.dialect, separator=None, encoding=None, sheet=None, target=None),
    )
    return schema, tuple(at_hand), left_out


def _is_identifier(levels: pl.Series, known: int) -> bool:
    dates = levels.filter(levels != NO_VALUE).head(100).str.contains(r"^\d+[-/.]\d+[-/.]\d+").all()
    return len(levels) > 20 and (len(levels) > 0.5 * known or dates)


def _split(names: Names) -> list[Name]:
    if isinstance(names, str):
        return [name.strip() for name in names.split(",") if name.strip()]
    return list(names) if isinstance(names, Iterable) else [] if names is None else [names]
