"""The likeliest facts that the data lacks. Candidates come from pairs that have a fact at about the same time."""

import numpy as np
import pandas as pd

from tkgc.data.facts import VALID, Facts
from tkgc.data.time.timestamps import IntArray
from tkgc.log import log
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
from tkgc.prediction.predictor import Predictor
from tkgc.prediction.queries import OBJECT, RELATION, SUBJECT, TIME

_COLUMNS = ["subject", "relation", "object", "step"]
_WITHHELD_FRACTION = 0.1
_RULES_PER_RELATION = 3
_REPEATS_PER_PAIR = 2
_RULE_PRIOR_COUNT = 10
_MAX_SEED_EVENTS = 400_000
_CAP_SHARPNESS = 4
_MAX_PROBABILITY = 0.99
_ALL_TIME = 2**40
_WINDOWS = {
    (SUBJECT, RELATION, OBJECT): [(-1, 1), (-3, 3), (-15, 15), (-_ALL_TIME, _ALL_TIME)],
    (SUBJECT, OBJECT): [(0, 0), (-3, 3), (-_ALL_TIME, _ALL_TIME)],
    (SUBJECT, RELATION): [(0, 0), (-7, 7), (-_ALL_TIME, _ALL_TIME)],
    (OBJECT, RELATION): [(0, 0), (-7, 7), (-_ALL_TIME, _ALL_TIME)],
    (SUBJECT,): [(0, 0), (-_ALL_TIME, _ALL_TIME)],
    (OBJECT,): [(0, 0), (-_ALL_TIME, _ALL_TIME)],
    (RELATION,): [(-_ALL_TIME, _ALL_TIME)],
}


def find_missing_facts(
    predictor: Predictor, validation: Predictor, temperature: float, top: int, constraints: dict[int, int]
) -> tuple[IntArray, np.ndarray]:
    """Return the `top` likeliest missing facts [top, 4] with the ids of `constraints`, and their log-odds."""
    facts = validation.task.facts
    is_withheld = facts.split == VALID
    is_model_honest = True
    if validation.task.graph.forecasts:  # its validation facts are the latest ones, which is not how facts go missing
        is_withheld = np.random.default_rng(0).random(len(facts)) < _WITHHELD_FRACTION
        is_withheld[0] = False
        validation = Predictor(validation.scorer, validation.task, facts.take(~is_withheld))
        is_model_honest = not validation.scorer.has_entity_weights
    log.info(f"probabilities assume that {facts.name} lacks about {is_withheld.sum():,} true facts")
    training_set = _generate_candidates(validation, {}, facts.take(is_withheld))
    candidates = _generate_candidates(predictor, constraints, facts.take(slice(0)))
    slots, log_odds = rank_candidates(candidates, [training_set], top, temperature if is_model_honest else None)
    return slots, _correct_for_unlabelled_facts(log_odds)


def _correct_for_unlabelled_facts(log_odds: np.ndarray) -> np.ndarray:
    """Convert the log-odds of being withheld into those of being true.

    Of 2a + b candidates, a were withheld, about a more are really missing and were labelled false, and b are false.
    The odds of being withheld, a / (a + b), are thus the probability of being true. They are capped smoothly below 1.
    """
    log_probabilities = -np.logaddexp(0, -_CAP_SHARPNESS * log_odds) / _CAP_SHARPNESS + np.log(_MAX_PROBABILITY)
    return log_probabilities - np.log1p(-np.exp(log_probabilities))


def _generate_candidates(predictor: Predictor, constraints: dict[int, int], withheld: Facts) -> Candidates:
    timeline = predictor.task.timeline
    events = Events(predictor.facts, timeline)
    reciprocals = events.rows[:, RECIPROCAL_SLOTS] + [0, events.relation_count, 0, 0]
    directed = np.concatenate([events.rows, reciprocals])
    directed = directed[np.random.default_rng(0).permutation(len(directed))]
    entity_constraints = {slot: value for slot, value in constraints.items() if slot != RELATION}
    seeds = directed[match_constraints(directed, entity_constraints)][:_MAX_SEED_EVENTS]

    frame = pd.DataFrame(events.rows, columns=_COLUMNS)
    rules = _mine_rules(frame, pd.DataFrame(directed[:_MAX_SEED_EVENTS], columns=_COLUMNS))
    if RELATION in constraints:
        frame, rules = (table[table["relation"] == constraints[RELATION]] for table in (frame, rules))
    seed_frame = pd.DataFrame(seeds, columns=_COLUMNS).rename(columns={"relation": "cause"})
    implied = seed_frame.merge(rules.groupby("cause").head(_RULES_PER_RELATION))
    implied["step"] += implied["gap"]
    # A pair that is active at a step may also have its usual relations then.
    usual = frame.value_counts(_COLUMNS[:3]).reset_index().groupby(["subject", "object"]).head(_REPEATS_PER_PAIR)
    repeated = seed_frame.drop(columns="cause").drop_duplicates().merge(usual)
    forward_seeds = seeds[seeds[:, RELATION] < events.relation_count]
    proposed = propose_with_model(predictor, forward_seeds, constraints)

    rows = drop_duplicate_rows(np.concatenate([implied[_COLUMNS], repeated[_COLUMNS], proposed]))
    is_in_range = (events.steps[0] <= rows[:, TIME]) & (rows[:, TIME] <= events.steps[-1])
    rows = rows[is_in_range & ~find_rows(rows, events.rows)]
    slots = np.column_stack([rows[:, :TIME], timeline.to_times(rows[:, TIME])])
    if predictor.facts.has_intervals:  # a fact may hold at a step without starting there
        matched_rows, matches = predictor.known_facts.find_matches(slots, TIME)
        times = slots[matched_rows, TIME]
        is_new = (
            np.bincount(matched_rows[predictor.facts.take(matches).overlaps_window(times, times)], minlength=len(rows))
            == 0
        )
        rows, slots = rows[is_new], slots[is_new]

    counts = [count for key, windows in _WINDOWS.items() for count in events.count_in_windows(rows, key, windows)]
    counts += events.count_in_windows(rows[:, RECIPROCAL_SLOTS], (SUBJECT, OBJECT), [(0, 0), (-3, 3)])
    confidences = implied.groupby(_COLUMNS)["confidence"].agg(["max", "sum"])
    confidences = pd.DataFrame(rows, columns=_COLUMNS).join(confidences, on=_COLUMNS)[["max", "sum"]].fillna(0)
    features = np.column_stack([np.log1p(np.array(counts, np.float32)).T, confidences.to_numpy(np.float32)])
    return Candidates(predictor, slots, features, find_rows(rows, Events(withheld, timeline).rows))


def _mine_rules(events: pd.DataFrame, directed: pd.DataFrame) -> pd.DataFrame:
    """Return rules "a pair with the relation `cause` has `relation` after `gap` steps", the most confident first."""
    causes = directed.rename(columns={"relation": "cause"})
    counts = []
    for gap in (-1, 0, 1):
        pairs = causes.merge(events.assign(step=events["step"] - gap))
        pairs = pairs if gap else pairs[pairs["cause"] != pairs["relation"]]
        counts.append(pairs.value_counts(["cause", "relation"]).reset_index().assign(gap=gap))
    rules = pd.concat(counts, ignore_index=True)
    support = rules["cause"].map(causes["cause"].value_counts())
    rules["confidence"] = rules.pop("count") / (support + _RULE_PRIOR_COUNT)
    return rules.sort_values("confidence", ascending=False, kind="stable")
