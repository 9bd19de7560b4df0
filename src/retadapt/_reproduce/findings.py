"""A tested claim, as it is saved and shown."""

from collections.abc import Sequence
from typing import get_args

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from retadapt._reproduce.evidence import Chart, Evidence, Relation, Verdict
from retadapt._results.result import plain
from retadapt._studies.catalogue import CLAIMS


class CheckResult(Struct, frozen=True, kw_only=True):
    """A check with its verdict. A figure that could not be measured is null."""

    what: str = ""
    predicted: float | None = None
    measured: float | None = None
    tolerance: float | None = None
    relative: bool = False
    corrected: float | None = None
    relation: Relation = "near"
    verdict: Verdict


class Finding(CheckResult, frozen=True, kw_only=True):
    """A claim and its evidence. Its own figures are those of its first check with its verdict."""

    claim: str
    number: int
    statement: str
    source: str
    setting: str = ""
    checks: Sequence[CheckResult] = ()
    chart: Chart | None = None
    remark: str = ""


def finding_of(name: str, evidence: Evidence) -> Finding:
    """The claim takes the worst verdict of its checks."""
    checks = [CheckResult(**asdict(check), verdict=check.verdict) for check in evidence.checks]
    worst = max(checks, key=lambda check: get_args(Verdict).index(check.verdict))
    return _finding(name, **asdict(evidence) | asdict(worst) | {"checks": checks})


def skipped(name: str, reason: str) -> Finding:
    return _finding(name, verdict="skipped", remark=reason)


def _finding(name: str, **outcome: object) -> Finding:
    statement, source = CLAIMS[name]
    number = list(CLAIMS).index(name) + 1
    fields = {"claim": name, "number": number, "statement": statement, "source": source}
    return msgspec.convert(plain(fields | outcome), Finding)
