"""How often top answers are true on the test split, against the probabilities that they were given."""

import numpy as np
import pandas as pd
import torch

from tkgc.models.base import BaseScorer
from tkgc.prediction.calibration import Calibration, create_held_out_predictor, sample_slots
from tkgc.prediction.known_facts import KnownFacts
from tkgc.prediction.queries import OBJECT, SUBJECT
from tkgc.ranking.task import Task

_BIN_COUNT = 10


def measure_reliability(scorer: BaseScorer, task: Task, calibration: Calibration, sample: int) -> pd.DataFrame:
    """Return the frame of `Run.measure_calibration`, from up to `sample` test queries."""
    predictor = create_held_out_predictor(scorer, task, "test")
    test_facts = KnownFacts(task.facts.get_split("test"))
    slots = sample_slots(task, "test", sample // 2)
    probabilities, outcomes = [np.zeros(0)], [np.zeros(0, bool)]
    for slot in (OBJECT, SUBJECT):
        for block in predictor.iterate_blocks(slots, slot):
            is_excluded = block.is_known | predictor.mask_self_loops(block, slots, slot)
            top_ids = block.scores.masked_fill(is_excluded, -torch.inf).argmax(1, keepdim=True)
            probabilities.append(calibration.compute_probabilities(block.scores, is_excluded, top_ids)[:, 0])
            is_true = predictor.mask_answers(test_facts, slots[block.rows], slot)
            outcomes.append(is_true.gather(1, top_ids.cpu())[:, 0].numpy())
    frame = pd.DataFrame({"probability": np.concatenate(probabilities), "frequency": np.concatenate(outcomes)})
    groups = frame.groupby(np.minimum(frame["probability"] * _BIN_COUNT // 1, _BIN_COUNT - 1).to_numpy())
    return groups.mean().assign(queries=groups.size()).reset_index(drop=True)


def compute_calibration_error(bins: pd.DataFrame) -> float:
    """Return the mean gap between probability and frequency in a result of `measure_reliability`."""
    return float(
        ((bins["probability"] - bins["frequency"]).abs() * bins["queries"]).sum() / max(bins["queries"].sum(), 1)
    )
