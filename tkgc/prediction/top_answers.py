"""Answering queries: the best candidates for whichever slot is open."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tkgc.data.time.timestamps import UNKNOWN, BoolArray, IntArray
from tkgc.errors import TkgcError
from tkgc.log import log
from tkgc.models.ops.indexing import select_top_scores
from tkgc.prediction.calibration import Calibration
from tkgc.prediction.explanations import explain_answers
from tkgc.prediction.predictor import Predictor, ScoreBlock
from tkgc.prediction.queries import RELATION, TIME, NamedQueries

DEFAULT_TOP = 10
MAX_ANSWERS = 50_000_000
NO_EVIDENCE = "no evidence: every candidate ties"


class Answers(NamedTuple):
    """A row for each answer.

    Attributes:
        query: The index of its query.
        slots: [answers, 4]. The whole fact, as ids and a time. The open slot stays UNKNOWN where there is no evidence.
        is_tied: Whether all candidates of its query have the same score.
    """

    query: IntArray
    slots: IntArray
    scores: np.ndarray
    probabilities: np.ndarray
    is_known: BoolArray
    is_tied: BoolArray


@dataclass(frozen=True)
class AnswerOptions:
    """The arguments of `Run.predict` that select answers."""

    top: int | None
    candidates: Sequence[str] | None
    exclude_known: bool
    explain: bool | int


def answer_queries(
    predictor: Predictor, get_calibration: Callable[[int], Calibration], queries: NamedQueries, options: AnswerOptions
) -> pd.DataFrame:
    """Return the answers to `queries` as `Run.predict` does."""
    slots, open_slots = queries.slots, queries.open_slots
    is_valid = queries.errors == ""
    groups = {int(slot): np.flatnonzero(is_valid & (open_slots == slot)) for slot in np.unique(open_slots[is_valid])}
    limit = options.top or MAX_ANSWERS
    if (
        total := sum(len(rows) * min(predictor.count_candidates(slot), limit) for slot, rows in groups.items())
    ) > MAX_ANSWERS:
        raise TkgcError(f"that would be {total:,} answers, over the limit of {MAX_ANSWERS:,}; lower top")
    _warn_of_unseen_times(predictor, slots[is_valid & (open_slots != TIME)])

    failed = np.flatnonzero(~is_valid)
    missing, false = np.full(len(failed), np.nan, np.float32), np.zeros(len(failed), bool)
    parts = [Answers(failed, slots[failed], missing, missing, false, false)]
    for slot, query_ids in groups.items():
        calibration = get_calibration(slot)
        is_allowed = _mask_candidates(predictor, slot, options.candidates)
        for block in predictor.iterate_blocks(slots[query_ids], slot):
            block = block._replace(rows=query_ids[block.rows])
            parts.append(_answer_block(predictor, calibration, block, slots, slot, is_allowed, options))
    answers = Answers._make(map(np.concatenate, zip(*parts, strict=True)))
    order = answers.query.argsort(kind="stable")
    return _create_frame(predictor, queries, Answers._make(column[order] for column in answers), options.explain)


def _warn_of_unseen_times(predictor: Predictor, slots: IntArray) -> None:
    task = predictor.task
    if not predictor.scorer.reads_history and (
        count := (~np.isin(task.timeline.to_steps(slots[:, TIME]), task.steps)).sum()
    ):
        log.warning(f"{count} of the times asked about had no training fact; the nearest that had one is used")


def _mask_candidates(predictor: Predictor, slot: int, names: Sequence[str] | None) -> Tensor | None:
    if names is None:
        return None
    if slot == TIME or isinstance(names, str) or not len(names):
        raise TkgcError("candidates must be a list of entities, or of relations where the relation is asked for")
    ids = predictor.facts.get_ids("relation" if slot == RELATION else "entity", names)
    is_allowed = torch.zeros(predictor.count_candidates(slot), dtype=torch.bool)
    return is_allowed.index_fill_(0, torch.tensor(ids), True).to(predictor.scorer.device)


def _answer_block(
    predictor: Predictor,
    calibration: Calibration,
    block: ScoreBlock,
    slots: IntArray,
    slot: int,
    is_allowed: Tensor | None,
    options: AnswerOptions,
) -> Answers:
    candidate_count = block.scores.shape[1]
    lists_all = options.top is None or options.top >= max(candidate_count, DEFAULT_TOP + 1)
    is_self = predictor.mask_self_loops(block, slots, slot)
    is_hidden = torch.zeros_like(is_self) if lists_all else is_self
    if is_allowed is not None:
        is_hidden = ~is_allowed.expand_as(is_self)
    if options.exclude_known:
        is_hidden = is_hidden | block.is_known
    # A whole fact is a query for its object, with that object as the only candidate.
    given_ids = torch.from_numpy(slots[block.rows, slot]).to(block.scores.device)
    if (is_given := given_ids != UNKNOWN).any():
        is_other = torch.arange(candidate_count, device=given_ids.device) != given_ids.unsqueeze(1)
        is_hidden = torch.where(is_given.unsqueeze(1), is_other, is_hidden)

    offered_scores = block.scores.masked_fill(is_hidden, -torch.inf)
    values, ids = select_top_scores(offered_scores, min(options.top or candidate_count, candidate_count))
    is_known = block.is_known.gather(1, ids).cpu().numpy()
    probabilities = calibration.compute_probabilities(block.scores, block.is_known | is_self, ids)
    probabilities[is_known] = 1.0
    is_tied = _find_tied_rows(offered_scores, values).cpu().numpy()
    scores, answers = values.cpu().numpy(), ids.cpu().numpy()
    if slot == TIME:
        answers = predictor.task.timeline.to_times(predictor.candidate_steps)[answers]
    is_listed = np.isfinite(scores)
    if not lists_all and is_allowed is None:  # an order among tied candidates means nothing, so one row stands for all
        answers[is_tied], probabilities[is_tied], is_known[is_tied] = UNKNOWN, np.nan, False
        is_listed[is_tied, 1:] = False

    rows = is_listed.nonzero()[0]
    answer_slots = slots[block.rows[rows]]
    answer_slots[:, slot] = answers[is_listed]
    columns = (scores[is_listed], probabilities[is_listed], is_known[is_listed])
    return Answers(block.rows[rows], answer_slots, *columns, is_tied[rows])


def _find_tied_rows(scores: Tensor, top_scores: Tensor) -> Tensor:
    """Return whether each row has several finite scores, all equal. Only a row whose top scores tie can."""
    rows = ((top_scores == top_scores[:, :1]) | top_scores.isinf()).all(1).nonzero()[:, 0]
    offered_counts = scores[rows].isfinite().sum(1)
    is_tied = torch.zeros(len(scores), dtype=torch.bool, device=scores.device)
    is_tied[rows] = ((scores[rows] == top_scores[rows, :1]).sum(1) == offered_counts) & (offered_counts > 1)
    return is_tied


def _create_frame(predictor: Predictor, queries: NamedQueries, answers: Answers, explain: bool | int) -> pd.DataFrame:
    columns: dict[str, Any] = predictor.name_slots(answers.slots)
    notes = predictor.create_notes(answers.slots)
    notes[answers.is_tied] = NO_EVIDENCE
    if answers.is_tied.any():
        log.warning(f"{NO_EVIDENCE}, for {len(np.unique(answers.query[answers.is_tied])):,} of the queries")
    has_failed = queries.errors[answers.query] != ""
    notes[has_failed] = queries.errors[answers.query[has_failed]]
    for name in queries.texts:
        columns[name][has_failed] = queries.texts[name][answers.query[has_failed]]
    columns |= {"score": answers.scores, "probability": answers.probabilities, "known": answers.is_known, "note": notes}
    if explain:
        slots = np.where(has_failed[:, None], UNKNOWN, answers.slots)
        columns["evidence"] = explain_answers(predictor, slots, queries.open_slots[answers.query], explain)
    if queries.extra_columns is None:
        return pd.DataFrame(columns)
    frame = pd.DataFrame({"query": queries.numbers[answers.query], **columns})
    extra_columns = queries.extra_columns.iloc[answers.query]
    names = [f"{name}_query" if name in frame else name for name in extra_columns]
    frame = pd.concat([frame, extra_columns.set_axis(names, axis=1).reset_index(drop=True)], axis=1)
    return frame.set_axis(extra_columns.index) if queries.keeps_index else frame
