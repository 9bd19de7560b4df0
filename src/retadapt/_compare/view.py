"""Look-ups into a `compare` result's data, for its words and figures."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from retadapt._compare.critical import Row
from retadapt._errors import InputError, one_of
from retadapt._intervals import half_width
from retadapt._text import count, series


@dataclass
class View:
    data: dict[str, Any]

    def __post_init__(self) -> None:
        self.agents: list[str] = self.data["settings"]["agents"]
        self.durations: list[int] = self.data["settings"]["durations"]
        self.baseline: str = self.data["baseline"]
        self.metric: str = self.data["terms"]["metric"]
        self.task: str = self.data["terms"]["task"]
        self.update: str = self.data["terms"]["update"]
        self.critical: dict[str, Row] = {row["agent"]: row for row in self.data["critical"]}

    def narrowed(
        self,
        agents: str | Iterable[str] | None,
        durations: int | Iterable[int] | None,
        seeds: pl.DataFrame,
    ) -> "View":
        """Shows only these, with the best judged among them. Other rows can still be looked up."""
        agents = agents.split(",") if isinstance(agents, str) else agents
        given = self.agents if agents is None else _listed(agents)
        names = [one_of("agent", str(getattr(a, "name", a)).strip(), self.agents) for a in given]
        names, wanted = (
            list(dict.fromkeys(names)),
            self.durations if durations is None else _listed(durations),
        )
        if not names or not wanted:
            raise InputError(
                "Choose at least one agent and one duration, or leave them out for all."
            )
        for duration in wanted:
            if duration not in self.durations:
                ran = series([f"{d:,}" for d in self.durations])
                raise InputError(f"The duration {duration!r} was not run. This result has {ran}.")
        lasting = [duration for duration in self.durations if duration in wanted]
        return View(
            self.data
            | {
                "settings": self.data["settings"] | {"agents": names, "durations": lasting},
                "critical": [self.critical[name] for name in names if name in self.critical],
                "best": [self._best(names, duration, seeds) for duration in lasting],
            }
        )

    def _best(self, agents: list[str], duration: int, seeds: pl.DataFrame) -> Row:
        ales = np.array([seeds.filter(agent=a, duration=duration)["ale"] for a in agents]).T
        lowest = ales.mean(axis=0).argmin()
        gaps = ales - ales[:, [lowest]]
        level = ~(gaps.mean(axis=0) > half_width(gaps, self.data["terms"]["exact"]))
        as_good = [agent for i, agent in enumerate(agents) if level[i] and i != lowest]
        return {"duration": duration, "agent": agents[lowest], "as_good": as_good}

    @cached_property
    def _rows(self) -> dict[tuple[str, int], Row]:
        return {(row["agent"], row["duration"]): row for row in self.data["results"]}

    def row(self, agent: str, duration: int | None = None) -> Row:
        """At the longest duration, unless one is named."""
        return self._rows[agent, duration or self.durations[-1]]

    def rows(self, agent: str) -> list[Row]:
        return [self.row(agent, duration) for duration in self.durations]

    @property
    def subject(self) -> str:
        """The agent whose story is told: all history if it ran, or else the last one named."""
        rivals = [agent for agent in self.critical if agent not in ("warm", "itl")]
        return "jtl" if "jtl" in rivals else (rivals or list(self.critical) or [self.baseline])[-1]

    @property
    def pace(self) -> str:
        return f"{self.update}s a {self.task}"

    def at(self, duration: float) -> str:
        return f"{count(round(duration), self.update)} a {self.task}"

    def short_name(self, agent: str) -> str:
        """In the letter case that the user gave it."""
        label: str = self.row(agent)["label"]
        return label if label.lower() == agent else agent

    def name(self, agent: str) -> str:
        label = self.row(agent)["label"]
        return label if label.lower() == agent else f"{agent} ({label})"


def _listed(given: object) -> list[object]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
