"""What lists of likely facts share: counting events, narrowing, and ranking candidates by fitted classifiers.

A first classifier ranks all candidates by counts. The model then scores a shortlist, and a second classifier weighs
its scores against the counts. Both are fitted on the same job done on the data with some facts withheld.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tkgc.data.facts import Facts
from tkgc.data.time.timeline import UNDATED, Timeline
from tkgc.data.time.timestamps import BoolArray, IntArray
from tkgc.errors import TkgcError
from tkgc.models.ops.indexing import select_top_scores
from tkgc.prediction.predictor import Predictor, to_slots
from tkgc.prediction.queries import OBJECT, RELATION, SLOTS, SUBJECT, TIME, look_up_names

type Classifier = Callable[[np.ndarray], np.ndarray]
"""From features [N, F] to log-odds [N]."""

_MIN_POSITIVES_FOR_TREES = 200
_MIN_SHORTLIST = 2500
_SHORTLIST_FACTOR = 1.3
_TRAINING_SHORTLIST = 8000
_MIN_LOG_PROBABILITY = -20.0
_MODEL_QUERY_COUNT = 500
_ANSWERS_PER_QUERY = 3
RECIPROCAL_SLOTS = [OBJECT, RELATION, SUBJECT, TIME]


@dataclass(frozen=True)
class Candidates:
    """Possible facts `slots` [N, 4] with counting `features` [N, F], from what `predictor` knows.

    `labels` [N] says which of them were among the withheld facts, where there are such.
    """

    predictor: Predictor
    slots: IntArray
    features: np.ndarray
    labels: BoolArray


class Events:
    """Distinct dated facts as rows of subject, relation, object and step, to be counted by any of their ids."""

    def __init__(self, facts: Facts, timeline: Timeline) -> None:
        self.entity_count = len(facts.entities)
        self.relation_count = len(facts.relations)
        rows = to_slots(facts)
        rows[:, TIME] = timeline.to_steps(rows[:, TIME])
        self.rows = drop_duplicate_rows(rows[rows[:, TIME] != UNDATED])
        self.steps, self._step_ranks = np.unique(self.rows[:, TIME], return_inverse=True)

    def count_in_windows(
        self, rows: IntArray, slots: tuple[int, ...], windows: list[tuple[int, int]]
    ) -> list[IntArray]:
        """For each window of steps around each of `rows` [N, 4], count the events that share its ids in `slots`."""
        event_keys, keys = (self.compute_keys(table, slots) for table in (self.rows, rows))
        key_ids = pd.factorize(np.concatenate([event_keys, keys]), sort=True)[0] * len(self.steps)
        cells = np.sort(key_ids[: len(event_keys)] + self._step_ranks)
        # Searching in sorted order is several times faster.
        steps, step_ids = np.unique(rows[:, TIME], return_inverse=True)
        queries, inverse = np.unique(
            key_ids[len(event_keys) :] // len(self.steps) * len(steps) + step_ids, return_inverse=True
        )
        offsets, query_steps = queries // len(steps) * len(self.steps), queries % len(steps)

        def find_positions(gap: int) -> IntArray:
            return cells.searchsorted(offsets + self.steps.searchsorted(steps + gap)[query_steps])

        return [(find_positions(last + 1) - find_positions(first))[inverse] for first, last in windows]

    def compute_keys(self, rows: IntArray, slots: tuple[int, ...]) -> IntArray:
        """Return one integer for the ids in `slots` of each of `rows`."""
        keys = np.zeros(len(rows), np.int64)
        for slot in slots:
            keys = keys * (2 * self.relation_count if slot == RELATION else self.entity_count) + rows[:, slot]
        return keys


def drop_duplicate_rows(rows: IntArray) -> IntArray:
    """Return the first of each distinct row."""
    return rows[~pd.DataFrame(rows).duplicated().to_numpy()]


def find_rows(rows: IntArray, others: IntArray) -> BoolArray:
    """Return whether each of the distinct `rows` is among `others`."""
    return pd.DataFrame(np.concatenate([others, rows])).duplicated().to_numpy()[len(others) :]


def resolve_constraints(facts: Facts, names: tuple[Any, Any, Any]) -> dict[int, int]:
    """Return the id of each of subject, relation and object that is given, by slot."""
    return {
        slot: int(look_up_names(facts, SLOTS[slot], [str(name).strip()])[0])
        for slot, name in enumerate(names)
        if name is not None
    }


def match_constraints(rows: IntArray, constraints: dict[int, int]) -> BoolArray:
    """Return whether each of `rows` has the ids of `constraints`."""
    return (rows[:, list(constraints)] == list(constraints.values())).all(1)


def propose_with_model(predictor: Predictor, rows: IntArray, constraints: dict[int, int]) -> IntArray:
    """Return the model's best new answers to the queries behind the first of `rows`, as rows with steps."""
    slot = SUBJECT if OBJECT in constraints and SUBJECT not in constraints else OBJECT
    rows = rows.copy()
    rows[:, list(constraints)] = list(constraints.values())
    if len(constraints.keys() & {SUBJECT, OBJECT}) == 2:
        return drop_duplicate_rows(rows)[:_MODEL_QUERY_COUNT]
    rows[:, slot] = 0
    rows = drop_duplicate_rows(rows)[:_MODEL_QUERY_COUNT]
    slots = np.column_stack([rows[:, :TIME], predictor.task.timeline.to_times(rows[:, TIME])])
    answer_count = min(
        max(_ANSWERS_PER_QUERY, _MODEL_QUERY_COUNT // max(len(rows), 1)), predictor.count_candidates(slot)
    )
    proposals = [rows[:0]]
    for block in predictor.iterate_blocks(slots, slot):
        is_excluded = block.is_known | predictor.mask_self_loops(block, slots, slot)
        scores, ids = select_top_scores(block.scores.masked_fill(is_excluded, -np.inf), answer_count)
        block_proposals = np.repeat(rows[block.rows], answer_count, axis=0)
        block_proposals[:, slot] = ids.cpu().numpy().ravel()
        proposals.append(block_proposals[scores.isfinite().cpu().numpy().ravel()])
    return np.concatenate(proposals)


def fit_logistic_regression(features: np.ndarray, labels: BoolArray, weights: np.ndarray | None = None) -> Classifier:
    """Return a linear classifier. One average example of each class is added, so that any labels can be fitted."""
    from sklearn.linear_model import LogisticRegression

    mean, deviation = features.mean(0), features.std(0) + 1e-6
    standardized = np.concatenate([(features - mean) / deviation, np.zeros((2, features.shape[1]))])
    weights = np.append(np.ones(len(labels)) if weights is None else weights, [0.5, 0.5])
    model = LogisticRegression(max_iter=300).fit(standardized, np.append(labels, [False, True]), weights)
    return lambda new_features: model.decision_function((new_features - mean) / deviation)


def _fit_count_classifier(features: np.ndarray, labels: BoolArray) -> Classifier:
    if min(labels.sum(), (~labels).sum()) < _MIN_POSITIVES_FOR_TREES:
        return fit_logistic_regression(features, labels)
    from sklearn.ensemble import HistGradientBoostingClassifier
    from threadpoolctl import threadpool_limits

    settings = {"max_iter": 80, "max_leaf_nodes": 12, "min_samples_leaf": 60, "l2_regularization": 30.0}
    model = HistGradientBoostingClassifier(**settings, max_features=0.4, early_stopping=False, random_state=0)
    # The trees synchronize their threads at every split, which is 100 times slower on a machine with a busy core.
    with threadpool_limits(1, "openmp"):
        model.fit(features, labels)

    def compute_log_odds(new_features: np.ndarray) -> np.ndarray:
        with threadpool_limits(1, "openmp"):
            return np.asarray(model.decision_function(new_features))

    return compute_log_odds


def rank_candidates(
    candidates: Candidates, training_sets: list[Candidates], top: int, temperature: float | None
) -> tuple[IntArray, np.ndarray]:
    """Return the `top` likeliest of `candidates` [top, 4] and their log-odds.

    Args:
        training_sets: Labelled candidates to fit the classifiers on.
        temperature: That of the model's calibration, or None if its scores of `training_sets` cannot be trusted.
    """
    if not len(candidates.slots):
        return candidates.slots, np.zeros(0)
    if sum(len(training_set.slots) for training_set in training_sets) < 2:
        raise TkgcError(f"{candidates.predictor.facts.name} has too few facts or steps to estimate probabilities from")
    features = np.concatenate([training_set.features for training_set in training_sets])
    labels = np.concatenate([training_set.labels for training_set in training_sets])
    # Each half is scored by the other's classifier, so that the second stage sees honest log-odds.
    halves = np.random.default_rng(0).permutation(len(labels)) % 2 == 0
    held_out_log_odds = np.empty(len(labels))
    log_odds = np.zeros(len(candidates.slots))
    for is_fitted in (halves, ~halves):
        classifier = _fit_count_classifier(features[is_fitted], labels[is_fitted])
        held_out_log_odds[~is_fitted] = classifier(features[~is_fitted])
        log_odds += classifier(candidates.features) / 2

    shortlist_size = max(round(_SHORTLIST_FACTOR * top), _MIN_SHORTLIST)
    shortlist = np.argsort(-log_odds, kind="stable")[:shortlist_size]
    log_odds = log_odds[shortlist]
    if temperature is not None:
        second_features, second_labels = [], []
        boundaries = np.cumsum([len(training_set.slots) for training_set in training_sets])[:-1]
        row_limit = max(_TRAINING_SHORTLIST // len(training_sets), _MIN_SHORTLIST)
        for training_set, set_log_odds in zip(training_sets, np.split(held_out_log_odds, boundaries), strict=True):
            rows = _select_training_rows(set_log_odds, log_odds[-1], row_limit)
            second_features.append(_add_model_features(training_set, rows, set_log_odds[rows], temperature))
            second_labels.append(training_set.labels[rows])
        classifier = fit_logistic_regression(np.concatenate(second_features), np.concatenate(second_labels))
        log_odds = classifier(_add_model_features(candidates, shortlist, log_odds, temperature))
    order = np.argsort(-log_odds, kind="stable")[:top]
    return candidates.slots[shortlist[order]], log_odds[order]


def _select_training_rows(log_odds: np.ndarray, threshold: float, limit: int) -> IntArray:
    """Return about `limit` rows over the shortlist's log-odds: the best half, and an even sample of the rest."""
    order = np.argsort(-log_odds, kind="stable")[: max(int((log_odds >= threshold).sum()), limit)]
    best, rest = order[: limit // 2], order[limit // 2 :]
    return np.concatenate([best, rest[:: max(-(-2 * len(rest) // limit), 1)]])


def _add_model_features(candidates: Candidates, rows: IntArray, log_odds: np.ndarray, temperature: float) -> np.ndarray:
    log_probabilities = candidates.predictor.compute_log_probabilities(candidates.slots[rows], temperature)
    log_probabilities = log_probabilities.clip(min=_MIN_LOG_PROBABILITY)
    return np.column_stack([candidates.features[rows], log_odds, log_probabilities, np.exp(log_probabilities)])
