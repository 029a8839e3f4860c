"""A dataset as a model receives it: ids in place of times, and every fact in both directions."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tkgc.data.facts import TEST, TRAIN, Facts
from tkgc.data.splits import is_chronological
from tkgc.data.time.timeline import UNDATED, Granularity, Timeline, find_nearest_steps
from tkgc.data.time.timestamps import BoolArray, IntArray
from tkgc.errors import TkgcError, require_choice
from tkgc.models.base import BaseScorer
from tkgc.models.graph_scorer import GraphScorer
from tkgc.models.inputs import Queries, TrainingGraph, move_undated_first
from tkgc.ranking.protocols import PROTOCOLS, Endpoints, ProtocolName
from tkgc.settings import Count, validate_settings


@dataclass(frozen=True)
class TimeSettings:
    """How a dataset's times become a task. docs/training.md explains each setting."""

    protocol: ProtocolName = "endpoints"
    granularity: Granularity = "auto"
    bin_size: Count = 0
    task: Literal["auto", "complete", "forecast"] = "auto"
    history: Literal["auto", "all", "valid", "train"] = "auto"

    def resolve(self, facts: Facts) -> "TimeSettings":
        """Return the settings with `auto` in `task` and `history` replaced by its meaning for `facts`."""
        settings = self
        if settings.task == "auto":
            settings = replace(settings, task="forecast" if is_chronological(facts) else "complete")
        if settings.history == "auto":
            settings = replace(settings, history="all" if settings.task == "forecast" else "train")
        if settings.task == "complete" and settings.history != "train":
            raise TkgcError(
                f"history={settings.history} is for forecasts; in completion a model reads the training facts only"
            )
        return settings


class Task:
    """Facts with their timeline, protocol and training examples.

    A model has one time id for each step that training saw. Any other time takes the nearest of them.

    Args:
        facts: What `tkgc.read` returns.
        settings: The protocol, granularity, task and history.
        timeline: The timeline of a stored run. By default it is fitted to `facts`.
        steps: The sorted steps that have a time id. By default, those of the training examples.

    Attributes:
        graph: The `TrainingGraph` to build a model with.
        examples: [examples, 5]. Subject, relation, answer, and the first and last time id to train on.
    """

    def __init__(
        self,
        facts: Facts,
        settings: TimeSettings | None = None,
        timeline: Timeline | None = None,
        steps: IntArray | None = None,
    ) -> None:
        if not isinstance(facts, Facts):
            raise TkgcError(f"a Task takes the result of tkgc.read(data), not {type(facts).__name__}")
        if not facts.sizes["train"]:
            raise TkgcError(f"{facts.name} has no training facts")
        self.facts = facts
        self.settings = validate_settings(settings or TimeSettings()).resolve(facts)
        self._protocols: dict[str, Endpoints] = {}
        protocol = self.protocol
        forecasts = self.settings.task == "forecast"
        if timeline is not None:
            protocol.timeline = timeline
        elif forecasts and protocol.timeline.edges:
            protocol.timeline = protocol.timeline.with_tail(protocol.get_timeline_times())
        self.timeline = protocol.timeline

        examples = protocol.create_examples()
        if steps is None:
            steps = np.unique(self.timeline.to_steps(pd.unique(np.concatenate([examples.start, examples.end]))))
        self.steps = steps
        self.examples = training_facts = self._encode_facts(examples, examples.start, examples.end)
        if facts.has_intervals:
            train = facts.get_split("train")
            training_facts = self._encode_facts(train, *protocol.get_extents(train))
        self.graph = TrainingGraph(
            entities=len(facts.entities),
            relations=2 * len(facts.relations),
            steps=torch.from_numpy(steps),
            dates=torch.from_numpy(self.timeline.to_dates(steps)),
            facts=training_facts,
            forecasts=forecasts,
            horizon=self._compute_horizon() if forecasts and self.settings.history != "all" else 1,
            entity_names=facts.entities,
            relation_names=facts.relations,
            timeline=self.timeline,
        )

    @property
    def protocol(self) -> Endpoints:
        """The protocol that the model is trained for."""
        return self.get_protocol(self.settings.protocol)

    def get_protocol(self, name: str) -> Endpoints:
        """Return the protocol `name`, applied to these facts."""
        require_choice("protocol", name, PROTOCOLS)
        if name not in self._protocols:
            protocol_class = PROTOCOLS[name] if self.facts.has_intervals else Endpoints
            self._protocols[name] = protocol_class(self.facts, self.settings.granularity, self.settings.bin_size)
        return self._protocols[name]

    def with_facts(self, facts: Facts) -> "Task":
        """Return a task over other `facts`, with the same timeline and time ids."""
        return Task(facts, self.settings, self.timeline, self.steps)

    def with_training_subset(self, is_kept: BoolArray, steps: IntArray | None = None) -> "Task":
        """Return a task that trains only on the training facts in `is_kept`. The others still filter ranks."""
        split = self.facts.split.copy()
        split[split == TRAIN] = np.where(is_kept, TRAIN, TEST)
        return Task(replace(self.facts, split=split), self.settings, self.timeline, steps)

    def attach_history[Model: BaseScorer](self, scorer: Model, facts: Facts) -> Model:
        """Return `scorer` reading `facts`, at steps that training need not have seen. Other models are unchanged."""
        if not isinstance(scorer, GraphScorer):
            return scorer
        first, last = map(self.timeline.to_steps, self.protocol.get_extents(facts))
        columns = [torch.from_numpy(column) for column in _create_columns(facts, first, last)]
        return scorer.with_history(columns, facts.entities)

    def create_queries(
        self, subject: IntArray, relation: IntArray, start: IntArray, end: IntArray | None = None
    ) -> Queries:
        """Return queries for entity and relation ids at the times `start`, or over intervals up to `end`."""
        time, step = self.encode_times(start)
        end_time, end_step = (None, None) if end is None else self.encode_times(end)
        return Queries(torch.tensor(subject), torch.tensor(relation), time, end_time, step, end_step)

    def encode_times(self, times: IntArray) -> tuple[Tensor, Tensor]:
        """Return the nearest time id and the exact step of each of `times`."""
        steps = self.timeline.to_steps(times)
        return torch.from_numpy(find_nearest_steps(self.steps, steps)), move_undated_first(torch.from_numpy(steps))

    def count_unseen_times(self, queries: Queries) -> int:
        """Return the number of queries at a step that has no time id of its own."""
        steps = move_undated_first(self.graph.steps)
        is_unseen = [steps[endpoints.time] != endpoints.step for endpoints in queries.split_endpoints()]
        return int(torch.stack(is_unseen).any(0).sum())

    def _encode_facts(self, facts: Facts, first: IntArray, last: IntArray) -> Tensor:
        time_ids = (find_nearest_steps(self.steps, self.timeline.to_steps(times)) for times in (first, last))
        return torch.from_numpy(np.stack(_create_columns(facts, *time_ids), 1))

    def _compute_horizon(self) -> int:
        held_out = self.facts.get_split("valid" if self.facts.sizes["valid"] else "test")
        steps = self.timeline.to_steps(held_out.start)
        steps = steps[steps != UNDATED]
        return int(np.ptp(steps)) + 1 if len(steps) else 1


def add_inverse_facts(facts: Facts) -> tuple[IntArray, IntArray, IntArray]:
    """Return subject, relation and object of each fact, then of each fact's reciprocal."""
    return (
        np.concatenate([facts.subject, facts.object]),
        np.concatenate([facts.relation, facts.relation + len(facts.relations)]),
        np.concatenate([facts.object, facts.subject]),
    )


def _create_columns(facts: Facts, first: IntArray, last: IntArray) -> list[IntArray]:
    return [*add_inverse_facts(facts), np.tile(first, 2), np.tile(last, 2)]
