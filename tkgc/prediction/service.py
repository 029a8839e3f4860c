"""The predictions of one run, with the calibrations that they share."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tkgc.data.facts import Facts
from tkgc.data.time import timestamps
from tkgc.data.time.timestamps import UNKNOWN, IntArray
from tkgc.log import log
from tkgc.models.base import BaseScorer
from tkgc.prediction.anomalies import compute_plausibility
from tkgc.prediction.calibration import Calibration, create_held_out_predictor, fit_calibration
from tkgc.prediction.candidates import match_constraints
from tkgc.prediction.explanations import explain_answers
from tkgc.prediction.forecasts import find_future_facts
from tkgc.prediction.missing_facts import find_missing_facts
from tkgc.prediction.predictor import Predictor, to_slots
from tkgc.prediction.queries import OBJECT, SLOTS, SUBJECT, TIME
from tkgc.ranking.task import Task


class PredictionService:
    """Makes the frames that the methods of `Run` return.

    Args:
        predictor: The run's model with all of its facts.
        get_validation: Returns a model, and a task with validation facts that the model was not trained on.
        entity_calibration: The stored calibration for subjects and objects, if there is one.
    """

    def __init__(
        self,
        predictor: Predictor,
        get_validation: Callable[[], tuple[BaseScorer, Task]],
        entity_calibration: Calibration | None,
    ) -> None:
        self.predictor = predictor
        self._get_validation = get_validation
        self._calibrations = {} if entity_calibration is None else {OBJECT: entity_calibration}

    @cached_property
    def validation(self) -> Predictor:
        """A predictor to which the validation facts are unknown."""
        return create_held_out_predictor(*self._get_validation())

    def get_calibration(self, slot: int) -> Calibration:
        """Return the calibration of `slot`, fitted on first use."""
        slot = OBJECT if slot == SUBJECT else slot
        if slot not in self._calibrations:
            self._calibrations[slot] = fit_calibration(self.validation, slot)
        return self._calibrations[slot]

    def list_missing_facts(self, top: int, constraints: dict[int, int], explain: bool | int) -> pd.DataFrame:
        """Return the frame of `Run.predict_missing_facts`."""
        temperature = self.get_calibration(OBJECT).temperature
        slots, log_odds = find_missing_facts(self.predictor, self.validation, temperature, top, constraints)
        return self._create_frame(slots, log_odds, explain)

    def list_future_facts(
        self, horizon: int, top: int, constraints: dict[int, int], explain: bool | int
    ) -> pd.DataFrame:
        """Return the frame of `Run.forecast_facts`."""
        temperature = self.get_calibration(OBJECT).temperature
        slots, log_odds = find_future_facts(self.predictor, temperature, horizon, top, constraints)
        if len(slots):
            timeline = self.predictor.task.timeline
            first_time = timestamps.format_times(slots[:1, TIME], self.predictor.facts.calendar)[0]
            log.info(f"forecast of {horizon} x {'bin' if timeline.edges else timeline.unit}, from {first_time}")
        return self._create_frame(slots, log_odds, explain).drop(columns="time")

    def list_anomalies(
        self, facts: Facts, top: int | None, constraints: dict[int, int], explain: bool | int
    ) -> pd.DataFrame:
        """Return the frame of `Run.detect_anomalies` for `facts`, which have ids of their own."""
        known = self.predictor.facts
        slots = to_slots(facts)
        notes = np.full(len(slots), "", object)
        for slot, kind in enumerate(("entity", "relation", "entity")):
            names = np.array(facts.relations if kind == "relation" else facts.entities, object)
            ids = known.find_ids(kind, names)[slots[:, slot]]
            notes[ids < 0] = [f"unknown {kind} {name!r}" for name in names[slots[ids < 0, slot]]]
            slots[:, slot] = np.where(ids < 0, UNKNOWN, ids)
        rows = np.flatnonzero(match_constraints(slots, constraints))
        is_scored = notes[rows] == ""
        log_odds = np.full(len(rows), np.nan)
        temperature = self.get_calibration(OBJECT).temperature
        log_odds[is_scored] = compute_plausibility(self.predictor, self.validation, temperature, slots[rows[is_scored]])
        if not is_scored.all():
            first_row = rows[is_scored.argmin()]
            log.warning(
                f"{(~is_scored).sum():,} rows cannot be checked, and come last; row {first_row}: {notes[first_row]}"
            )
        order = np.argsort(log_odds, kind="stable")[:top]
        rows = rows[order]
        frame = self._create_frame(slots[rows], log_odds[order], explain)
        named_facts = facts.take(rows).to_frame().drop(columns="split").astype(str)
        frame["note"] = np.where(notes[rows] == "", frame["note"], notes[rows])
        return named_facts.join(frame.drop(columns=list(SLOTS))).assign(row=rows)

    def _create_frame(self, slots: IntArray, log_odds: np.ndarray, explain: bool | int) -> pd.DataFrame:
        from scipy.special import expit

        columns: dict[str, Any] = self.predictor.name_slots(slots)
        columns |= {"score": log_odds, "probability": expit(log_odds), "note": self.predictor.create_notes(slots)}
        if explain:
            columns["evidence"] = explain_answers(self.predictor, slots, np.full(len(slots), OBJECT), explain)
        return pd.DataFrame(columns)
