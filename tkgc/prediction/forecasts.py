"""The likeliest facts of the steps after the data. Candidates are recent triples and the model's best answers."""

import numpy as np
import pandas as pd

from tkgc.data.facts import Facts
from tkgc.data.time.timeline import UNDATED
from tkgc.data.time.timestamps import IntArray
from tkgc.errors import TkgcError
from tkgc.prediction.candidates import (
    RECIPROCAL_SLOTS,
    Candidates,
    Events,
    drop_duplicate_rows,
    find_rows,
    match_constraints,
    propose_with_model,
    rank_candidates,
)
from tkgc.prediction.predictor import Predictor, to_slots
from tkgc.prediction.queries import OBJECT, RELATION, SUBJECT, TIME

_BACKTEST_COUNT = 8
_PERIOD_COUNTS = (2, 4, 8, 16)
_MIN_CANDIDATES = 20_000
_HALF_LIFE = 30
_LOOKBACKS = (1, 2, 4, 7, 14, 28, 60, 120, 2**40)
_COARSE_LOOKBACKS = (2, 7, 28, 2**40)
_KEYS = [(SUBJECT, OBJECT), (SUBJECT, RELATION), (OBJECT, RELATION), (SUBJECT,), (OBJECT,)]


def find_future_facts(
    predictor: Predictor, temperature: float, horizon: int, top: int, constraints: dict[int, int]
) -> tuple[IntArray, np.ndarray]:
    """Return the `top` likeliest facts of the next `horizon` steps, dated at the first, and their log-odds.

    The classifiers are fitted on backtests: the same forecast made for each of the last few horizons of the data.
    """
    facts, task = predictor.facts, predictor.task
    steps = task.timeline.to_steps(to_slots(facts)[:, TIME])
    is_dated = steps != UNDATED
    first_step, next_step = int(steps[is_dated].min()), int(steps[is_dated].max()) + 1
    if not 1 <= horizon < next_step - first_step:
        raise TkgcError(
            f"horizon must be at least 1 and below the {next_step - first_step:,} steps of the data, not {horizon}"
        )
    candidate_count = max(_MIN_CANDIDATES, 2 * top)
    origins = range(next_step - horizon, first_step, -horizon)[:_BACKTEST_COUNT]
    backtests = []
    for origin in origins:
        past = Predictor(predictor.scorer, task, facts.take((steps < origin) | ~is_dated))
        future = facts.take((origin <= steps) & (steps < origin + horizon))
        backtests.append(_generate_candidates(past, origin, horizon, candidate_count, {}, future))
    candidates = _generate_candidates(predictor, next_step, horizon, candidate_count, constraints, facts.take(slice(0)))
    # A model with weights for each entity has memorized the steps that it was trained on.
    is_model_honest = not predictor.scorer.has_entity_weights or origins[-1] > task.steps[task.steps != UNDATED].max()
    return rank_candidates(candidates, backtests, top, temperature if is_model_honest else None)


def _generate_candidates(
    predictor: Predictor, origin: int, horizon: int, count: int, constraints: dict[int, int], future: Facts
) -> Candidates:
    events = Events(predictor.facts, predictor.task.timeline)
    triples = pd.DataFrame(events.rows[:, :TIME])
    # A heavy tail keeps old, frequent triples ahead of old, rare ones.
    recency = pd.Series(1 / (1 + ((origin - events.rows[:, TIME]) / _HALF_LIFE) ** 2))
    ranked = recency.groupby([triples[slot] for slot in triples]).sum().sort_values(ascending=False, kind="stable")
    rows = np.column_stack([ranked.index.to_frame().to_numpy(), np.full(len(ranked), origin)])
    entity_constraints = {slot: value for slot, value in constraints.items() if slot != RELATION}
    seeds = rows[match_constraints(rows, entity_constraints)]
    proposed = propose_with_model(predictor, (seeds if len(seeds) else rows)[:count], constraints)
    rows = drop_duplicate_rows(np.concatenate([rows[match_constraints(rows, constraints)][:count], proposed]))

    windows = [(-lookback, -1) for lookback in _LOOKBACKS]
    coarse_windows = [(-lookback, -1) for lookback in _COARSE_LOOKBACKS]
    counts = events.count_in_windows(rows, (SUBJECT, RELATION, OBJECT), windows)
    counts += [column for key in _KEYS for column in events.count_in_windows(rows, key, coarse_windows)]
    counts += events.count_in_windows(rows[:, RECIPROCAL_SLOTS], (SUBJECT, OBJECT), coarse_windows)
    counts += events.count_in_windows(rows, (RELATION,), coarse_windows[2:3])
    # In how many of the last few horizons a fact occurred tells a regular one from a burst.
    periods = [(-horizon * (index + 1), -horizon * index - 1) for index in range(max(_PERIOD_COUNTS))]
    for key in ((SUBJECT, RELATION, OBJECT), (SUBJECT, OBJECT)):
        active_counts = (np.array(events.count_in_windows(rows, key, periods)) > 0).cumsum(0)
        counts += [active_counts[period_count - 1] for period_count in _PERIOD_COUNTS]
    slots = np.column_stack([rows[:, :TIME], predictor.task.timeline.to_times(rows[:, TIME])])
    labels = find_rows(rows[:, :TIME], to_slots(future)[:, :TIME])
    return Candidates(predictor, slots, np.log1p(np.array(counts, np.float32)).T, labels)
