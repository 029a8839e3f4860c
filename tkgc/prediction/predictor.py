"""A trained model together with everything that is known, which all kinds of prediction share."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from tkgc.data.facts import TRAIN, Facts
from tkgc.data.time import timestamps
from tkgc.data.time.timeline import UNDATED, expand_ranges
from tkgc.data.time.timestamps import UNKNOWN, BoolArray, IntArray
from tkgc.models.base import BaseScorer
from tkgc.models.inputs import Queries
from tkgc.prediction.known_facts import KnownFacts
from tkgc.prediction.queries import OBJECT, RELATION, SLOTS, SUBJECT, TIME
from tkgc.ranking import score_blocks
from tkgc.ranking.task import Task


class ScoreBlock(NamedTuple):
    """The `rows` [B] of some queries, their `scores` [B, candidates], and which candidates are known answers."""

    rows: IntArray
    scores: Tensor
    is_known: Tensor


def to_slots(facts: Facts) -> IntArray:
    """Return subject, relation, object and time [facts, 4]. An interval stands at its start, or else at its end."""
    times = np.where(facts.start == UNKNOWN, facts.end, facts.start)
    return np.stack([facts.subject, facts.relation, facts.object, times], 1)


def encode_slots(task: Task, slots: IntArray, open_slot: IntArray | int) -> tuple[Queries, Tensor]:
    """Return `slots` [B, 4] as queries for an object, and their objects. Asking for a subject reverses the fact."""
    subject, relation, object_, time = slots.T
    is_reversed = open_slot == SUBJECT
    relation = relation + is_reversed * len(task.facts.relations)
    queries = task.create_queries(np.where(is_reversed, object_, subject), relation, time)
    return queries, torch.from_numpy(np.where(is_reversed, subject, object_))


class Predictor:
    """Scores queries from `facts`, whatever their split.

    Args:
        scorer: A trained model.
        task: The task that it was trained for.
        facts: Everything that is known.
        history: The facts that the model reads, if they are not `facts`.
    """

    def __init__(self, scorer: BaseScorer, task: Task, facts: Facts, history: Facts | None = None) -> None:
        self.task = task
        self.facts = facts
        self.scorer = task.attach_history(scorer, facts if history is None else history)
        self.entity_names = np.array(facts.entities, object)
        self.relation_names = np.array(facts.relations, object)
        self.has_self_loops = bool((task.facts.subject == task.facts.object).any())
        self.known_facts = KnownFacts(facts)

    @cached_property
    def candidate_steps(self) -> IntArray:
        """The steps that training saw and, for a model that reads facts, every step that holds one."""
        steps = self.task.steps
        if self.scorer.reads_history:
            steps = np.union1d(steps, self.task.timeline.to_steps(pd.unique(self.task.facts.known_times)))
        return steps[steps != UNDATED]

    @cached_property
    def degrees(self) -> IntArray:
        """[entities]. The number of facts that the model has learned from, or reads, for each entity."""
        rows = slice(None) if self.scorer.reads_history else self.facts.split == TRAIN
        entities = np.concatenate([self.facts.subject[rows], self.facts.object[rows]])
        return np.bincount(entities, minlength=len(self.entity_names))

    def count_candidates(self, slot: int) -> int:
        """Return the number of candidates for `slot`."""
        if slot == TIME:
            return len(self.candidate_steps)
        return len(self.relation_names if slot == RELATION else self.entity_names)

    def iterate_blocks(self, slots: IntArray, slot: int) -> Iterator[ScoreBlock]:
        """Yield the scores of all candidates for `slot` of each row of `slots` [Q, 4]."""
        for rows, scores in self._iterate_scores(slots, slot):
            block_rows = rows.cpu().numpy()
            is_known = self.mask_answers(self.known_facts, slots[block_rows], slot)
            yield ScoreBlock(block_rows, scores.float(), is_known.to(scores.device))

    def mask_answers(self, facts: KnownFacts, slots: IntArray, slot: int) -> Tensor:
        """Return a mask [B, candidates] of the answers that `facts` give. A time counts for its whole step."""
        # Equal queries are looked up once, since a hub's may each match most of the facts.
        slots, query_ids = np.unique(np.where(np.arange(len(SLOTS)) == slot, 0, slots), axis=0, return_inverse=True)
        rows, matches = facts.find_matches(slots, slot)
        if slot == TIME:
            to_steps, start, end = self.task.timeline.to_steps, facts.facts.start[matches], facts.facts.end[matches]
            first = np.where(start == UNKNOWN, 0, self.candidate_steps.searchsorted(to_steps(start)))
            stop = self.candidate_steps.searchsorted(to_steps(end), side="right")
            columns, match_ids = expand_ranges(first, np.maximum(stop - first, 0))
            rows = rows[match_ids]
        else:
            columns = facts.ids[slot][matches]
        mask = np.zeros((len(slots), self.count_candidates(slot)), bool)
        mask[rows, columns] = True
        return torch.from_numpy(mask[query_ids])

    def mask_self_loops(self, block: ScoreBlock, slots: IntArray, slot: int) -> Tensor:
        """Return a mask [B, candidates] of each query's own entity, unless the data has self-loops."""
        mask = torch.zeros_like(block.is_known)
        if slot in (SUBJECT, OBJECT) and not self.has_self_loops:
            own_ids = torch.from_numpy(slots[block.rows, SUBJECT + OBJECT - slot]).to(mask.device)
            mask.scatter_(1, own_ids.unsqueeze(1), True)
        return mask

    def compute_log_probabilities(self, slots: IntArray, temperature: float) -> NDArray[np.float32]:
        """Return [facts, 2]: the log-softmax of each object among all objects, and of each subject likewise."""
        log_probabilities = np.empty((len(slots), 2), np.float32)
        for column, slot in enumerate((OBJECT, SUBJECT)):
            keys = pd.DataFrame(np.delete(slots, slot, axis=1))
            query_ids = keys.groupby(list(keys), sort=False).ngroup().to_numpy()  # equal queries are scored once
            order = query_ids.argsort(kind="stable")
            counts = np.bincount(query_ids)
            starts = counts.cumsum() - counts
            for rows, scores in self._iterate_scores(slots[order[starts]], slot):
                positions, block_rows = expand_ranges(starts[rows.cpu().numpy()], counts[rows.cpu().numpy()])
                block = (scores.float() / temperature).log_softmax(1).cpu().numpy()
                log_probabilities[order[positions], column] = block[block_rows, slots[order[positions], slot]]
        return log_probabilities

    def name_slots(self, slots: IntArray) -> dict[str, Any]:
        """Return the columns subject, relation, object and time of `slots` [N, 4], with None for UNKNOWN."""
        vocabularies = (self.entity_names, self.relation_names, self.entity_names)
        columns: list[Any] = [names[ids.clip(min=0)] for names, ids in zip(vocabularies, slots.T, strict=False)]
        columns.append(np.asarray(timestamps.format_times(slots[:, TIME], self.facts.calendar), object))
        for ids, column in zip(slots.T, columns, strict=True):
            column[ids == UNKNOWN] = None
        return dict(zip(SLOTS, columns, strict=True))

    def create_notes(self, slots: IntArray) -> np.ndarray:
        """Return a note for each row of `slots` that names an entity without a training fact, and otherwise ""."""
        notes = np.full(len(slots), "", object)
        for slot in (OBJECT, SUBJECT):
            ids = slots[:, slot]
            lacks_facts: BoolArray = (ids != UNKNOWN) & (self.degrees[ids.clip(min=0)] == 0)
            notes[lacks_facts] = self.entity_names[ids[lacks_facts]] + " has no training fact"
        return notes

    def _iterate_scores(self, slots: IntArray, slot: int) -> score_blocks.ScoreBlocks:
        queries, objects = encode_slots(self.task, slots, slot)
        if slot == RELATION:
            return score_blocks.iterate_relation_scores(self.scorer, queries, objects, len(self.relation_names))
        if slot == TIME:
            candidates = self.task.encode_times(self.task.timeline.to_times(self.candidate_steps))
            return score_blocks.iterate_time_scores(self.scorer, queries, objects, *candidates)
        return score_blocks.iterate_entity_scores(self.scorer, queries)
