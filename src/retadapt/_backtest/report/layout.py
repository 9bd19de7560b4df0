"""What is said where: the terminal's short account, and the page."""

from retadapt._backtest.report import code, drifted, figures, findings, news, tables, verdict
from retadapt._backtest.report.phrases import joined
from retadapt._backtest.report.view import View
from retadapt._results.parts import Bullets, Code, Grid, Page, Part, Section

_GROUPS_PRINTED, _GROUPS_SHOWN = 8, 40


def answer(view: View) -> list[str]:
    paragraphs = [
        news.since_last_run(view),
        verdict.subject(view),
        joined(verdict.headline(view), verdict.meaning(view)),
        *_decision(view),
        findings.cost_limits(view),
        verdict.own_training_job(view),
        findings.followed(view),
        joined(drifted.in_brief(view), findings.ageing(view)),
    ]
    return list(filter(None, paragraphs))


def printed_grids(view: View) -> list[Grid]:
    chief = {view.record.baseline, view.advice.agent, view.record.best}
    found = [
        tables.scores(view),
        tables.cadences(view),
        tables.metrics(view, [row for row in view.record.results if row.agent in chief]),
        tables.groups(view, _GROUPS_PRINTED),
    ]
    return list(filter(None, found))


def page(view: View) -> Page:
    pictures, unit = figures.pictures(view), view.record.terms.period
    drift, parts = drifted.in_full(view)
    scores, cadences = tables.scores(view), tables.cadences(view)
    metrics, groups = tables.metrics(view, view.record.results), tables.groups(view, _GROUPS_SHOWN)
    sections = [
        _section(
            "To apply it",
            Code(f"import retadapt as ra\n{code.fit_line(view)}"),
            f"Here {code.legend(view)}. Each {unit}, give {code.update_line(view)} the whole table "
            "so far. It retrains only when that is due.",
            verdict.own_training_job(view),
        ),
        _section(
            "How it would have gone",
            findings.followed(view),
            pictures["loss"],
            tables.advice_held(view),
        ),
        _section("How fast the model goes stale", findings.ageing(view), pictures.get("age")),
        _section(cadences.title if cadences else "", cadences, tables.all_cadences(view)),
        _section("What the price of retraining changes", findings.cost_limits(view)),
        _section("What drifted", drift, Bullets(parts) if parts else None, pictures.get("drift")),
        _section(metrics.title if metrics else "", metrics),
        _section(groups.title if groups else "", groups and findings.groups(view), groups),
        _section("Earlier runs", *tables.runs(view)),
        _section(
            scores.title,
            scores,
            findings.as_good(view),
            pictures["gain"] if view.rival else None,
            tables.cutoffs(view),
        ),
    ]
    return Page(
        subject=verdict.subject(view),
        headline=verdict.headline(view),
        paragraphs=list(filter(None, [verdict.meaning(view), *_decision(view)])),
        sections=[section for section in sections if section.parts],
        news=news.since_last_run(view),
        tiles=verdict.tiles(view),
    )


def _decision(view: View) -> list[str]:
    gain = joined(verdict.gain(view), verdict.effort(view), findings.total_cost(view))
    return [
        gain,
        joined(
            verdict.evidence(view),
            verdict.despite_its_record(view),
            verdict.worst_period(view),
            verdict.passed_over(view),
        ),
    ]


def _section(title: str, *parts: Part | None) -> Section:
    return Section(title, [part for part in parts if part])
