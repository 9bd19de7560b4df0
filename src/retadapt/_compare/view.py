"""Look-ups into a `compare` result's data, for its words and figures."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from retadapt._compare.critical import Row
from retadapt._text import count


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
