"""Dividing the training examples into batches."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from tkgc.models.base import BaseScorer
from tkgc.models.graph_scorer import GraphScorer
from tkgc.models.inputs import Queries, move_undated_first
from tkgc.ranking.task import Task


class BatchSampler:
    """Yields shuffled batches of `(queries, answers)` on the model's device. Each iteration is one epoch.

    For a graph model in a forecast, a batch holds queries of one step, and the first step is left out because it has
    no history.

    Args:
        model: The model to train.
        task: Its data.
        batch_size: The number of queries in a batch. A remainder of under a quarter of it joins the last batch.
        epoch_size: The number of examples that are drawn for an epoch; 0 takes them all.
        min_batch_size: The fewest queries that a batch may have.
    """

    def __init__(
        self, model: BaseScorer, task: Task, batch_size: int = 1000, epoch_size: int = 0, min_batch_size: int = 2
    ) -> None:
        self.batch_size = batch_size
        self.min_batch_size = min_batch_size
        self.has_interval_queries = model.reads_history and task.protocol.has_interval_queries
        self.groups_by_step = isinstance(model, GraphScorer) and model.forecasts and not model.masks_per_query
        self.steps = move_undated_first(task.graph.steps).to(model.device)
        self.examples = (task.graph.facts if self.has_interval_queries else task.examples).to(model.device)
        self.epoch_size = min(epoch_size or len(self.examples), len(self.examples))
        if self.groups_by_step:
            step_sizes = self.steps[self.examples[:, 3]].unique(return_counts=True)[1]
            batch_count = int((step_sizes[1:] / batch_size).ceil().sum())
            self.batch_count = max(round(batch_count * self.epoch_size / len(self.examples)), 1)
        else:
            full_count, remainder = divmod(self.epoch_size, batch_size)
            self.batch_count = max(full_count + (remainder >= max(batch_size // 4, min_batch_size)), 1)

    def __len__(self) -> int:
        return self.batch_count

    def __iter__(self) -> Iterator[tuple[Queries, Tensor]]:
        if self.groups_by_step:
            order = torch.randperm(len(self.examples)).to(self.examples.device)
            yield from self._iterate_steps(*self.create_batch(self.examples[order]))
        else:
            yield from map(self.create_batch, self.iterate_examples())

    def iterate_examples(self) -> Iterator[Tensor]:
        """Yield one epoch's shuffled examples in batches [B, 5], for `create_batch`."""
        order = torch.randperm(len(self.examples)).to(self.examples.device)
        boundaries = [index * self.batch_size for index in range(1, self.batch_count)]
        for rows in order[: self.epoch_size].tensor_split(boundaries):
            yield self.examples[rows]

    def create_batch(self, examples: Tensor) -> tuple[Queries, Tensor]:
        """Return the queries and answers of `examples` [B, 5]: whole intervals, or a random time within each."""
        subject, relation, answers, first, last = examples.T.contiguous()
        queries = Queries(subject, relation, first, last)
        if not self.has_interval_queries:
            queries = replace(queries, time=first + torch.randint_like(first, 2**31) % (last - first + 1), end=None)
        return queries.with_steps(self.steps), answers

    def _iterate_steps(self, queries: Queries, answers: Tensor) -> Iterator[tuple[Queries, Tensor]]:
        sorted_steps, order = queries.step.sort(stable=True)
        groups = order.split(sorted_steps.unique_consecutive(return_counts=True)[1].tolist())
        groups = groups[1:] or groups
        batches = [rows for group in groups for rows in group.tensor_split(-(-len(group) // self.batch_size))]
        batches = [rows for rows in batches if len(rows) >= self.min_batch_size]
        for index in torch.randperm(len(batches))[: self.batch_count].tolist():
            yield queries[batches[index]], answers[batches[index]]
