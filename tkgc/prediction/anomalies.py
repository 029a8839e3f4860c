"""How plausible each fact is, against the same fact with one entity replaced."""

import numpy as np

from tkgc.data.time.timestamps import IntArray
from tkgc.errors import TkgcError
from tkgc.prediction.calibration import sample_slots
from tkgc.prediction.candidates import Classifier, fit_logistic_regression
from tkgc.prediction.predictor import Predictor, to_slots
from tkgc.prediction.queries import OBJECT, SUBJECT

ASSUMED_ERROR_RATE = 0.05
_SAMPLE_SIZE = 1500
_UNIFORM_FRACTION = 0.5
_MIN_LOG_PROBABILITY = -25.0


def compute_plausibility(
    predictor: Predictor, validation: Predictor, temperature: float, slots: IntArray
) -> np.ndarray:
    """Return the log-odds that each of the facts `slots` [N, 4] is true, at the assumed error rate."""
    if not len(slots):
        return np.zeros(0)
    classifier = _fit_classifier(validation, temperature)
    prior_log_odds = np.log((1 - ASSUMED_ERROR_RATE) / ASSUMED_ERROR_RATE)
    return classifier(_compute_features(predictor, slots, temperature)) + prior_log_odds


def _fit_classifier(validation: Predictor, temperature: float) -> Classifier:
    """Tell validation facts from as many corrupted ones, with an entity of another fact, or any entity."""
    true_slots = sample_slots(validation.task, "valid", _SAMPLE_SIZE)
    if not len(true_slots):
        raise TkgcError(f"{validation.facts.name} has no dated validation fact to estimate probabilities from")
    random = np.random.default_rng(0)
    known_slots = to_slots(validation.facts)
    rows, sides = np.arange(len(true_slots)), random.choice([SUBJECT, OBJECT], len(true_slots))
    corrupted = true_slots.copy()
    corrupted[rows, sides] = known_slots[random.integers(len(known_slots), size=len(rows)), sides]
    is_uniform = random.random(len(rows)) < _UNIFORM_FRACTION
    corrupted[rows[is_uniform], sides[is_uniform]] = random.integers(
        len(validation.entity_names), size=is_uniform.sum()
    )
    features = _compute_features(validation, np.concatenate([true_slots, corrupted]), temperature)
    return fit_logistic_regression(features, np.arange(2 * len(rows)) < len(rows))


def _compute_features(predictor: Predictor, slots: IntArray, temperature: float) -> np.ndarray:
    """Return each side's log-probability, its lift over popularity alone, the popularity, and their products."""
    from sklearn.preprocessing import PolynomialFeatures

    log_probabilities = predictor.compute_log_probabilities(slots, temperature).clip(min=_MIN_LOG_PROBABILITY)
    popularity = (predictor.degrees + 1) / (predictor.degrees + 1).sum()
    log_popularity = np.log(popularity[slots[:, [OBJECT, SUBJECT]]])
    pairs = (log_probabilities - log_popularity, log_probabilities, log_popularity)
    features = np.column_stack([np.sort(pair, axis=1) for pair in pairs])  # either side may be the wrong one
    return np.asarray(PolynomialFeatures(include_bias=False).fit_transform(features))
