"""Many queries at once, options that select answers, and probabilities."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tkgc
from tests.helpers import create_intervals, write_file
from tkgc.prediction.known_facts import KnownFacts
from tkgc.prediction.predictor import to_slots
from tkgc.prediction.reliability import compute_calibration_error

QUERY = {"subject": "Alia", "relation": "Visits", "time": "2020-01-20"}


def test_invalid_rows_are_marked_and_the_rest_answered(trained, caplog):
    rows = [QUERY, QUERY | {"subject": "Aliia"}, QUERY | {"time": "someday"}, QUERY | {"relation": None}, QUERY]
    answers = trained.predict(queries=rows, top=2)
    assert answers["query"].tolist() == [1, 1, 2, 3, 4, 5, 5]
    assert answers["score"].isna().tolist() == [False, False, True, True, True, False, False]
    assert (answers["subject"].iloc[2], answers["time"].iloc[3]) == ("Aliia", "someday")
    for note, expected in zip(
        answers["note"].iloc[2:5], ("did you mean 'Alia'", "not a date", "give three"), strict=True
    ):
        assert expected in note
    assert len(caplog.records) == 1


def test_frame_keeps_its_index_and_extra_columns(trained):
    frame = pd.DataFrame([QUERY] * 3, index=pd.Index(["x", "y", "x"], name="key")).assign(case=[7, 8, 9], score=0)
    answers = trained.predict(queries=frame, top=2)
    assert answers.index.tolist() == ["x", "x", "y", "y", "x", "x"]
    assert (answers["case"].tolist(), answers["score_query"].tolist()) == ([7, 7, 8, 8, 9, 9], [0] * 6)
    empty = trained.predict(queries=frame.head(0))
    assert (len(empty), list(empty)) == (0, list(answers))
    assert trained.predict(queries=[]).empty


def test_candidates_and_whole_facts_keep_their_scores_and_probabilities(trained):
    full = trained.predict(**QUERY, top=None).set_index("object")[["score", "probability"]]
    names = full.index[[7, 2, 4]].tolist()
    restricted = trained.predict(**QUERY, candidates=names).set_index("object")[["score", "probability"]]
    pd.testing.assert_frame_equal(restricted, full.iloc[[2, 4, 7]])
    whole = trained.predict(**QUERY, object=names[0]).set_index("object")[["score", "probability"]]
    pd.testing.assert_frame_equal(whole, full.iloc[[7]])


def test_known_answers_have_probability_one_and_can_be_excluded(trained):
    fact = trained.facts.get_split("test").to_frame().iloc[0]
    query = (fact["subject"], fact["relation"], None, fact["time"])
    answers = trained.predict(*query, top=None)
    assert answers.query("known")["probability"].unique().tolist() == [1]
    new_answers = trained.predict(*query, top=None, exclude_known=True)
    assert new_answers.equals(answers.query("not known").reset_index(drop=True))
    assert new_answers.query("subject != object")["probability"].is_monotonic_decreasing


@given(seed=st.integers(0, 99), open_slot=st.integers(0, 2))
def test_known_facts_equal_a_scan(seed, open_slot):
    facts = create_intervals(seed, size=40)
    slots = to_slots(facts)
    slots = slots[slots[:, 3] > 0]
    ids = np.delete(to_slots(facts)[:, :3], open_slot, axis=1)
    expected = [
        (row, match)
        for row, query in enumerate(slots)
        for match in np.flatnonzero(
            (ids == np.delete(query[:3], open_slot)).all(1) & facts.overlaps_window(query[3:], query[3:])
        )
    ]
    assert sorted(zip(*KnownFacts(facts).find_matches(slots, open_slot), strict=True)) == expected


@pytest.mark.parametrize("scale", [0.02, 50.0])
def test_probabilities_are_calibrated_whatever_the_scale_of_the_scores(scale):
    random = np.random.default_rng(0)
    logits = torch.from_numpy(random.normal(scale=2.5, size=(60, 60))).float()
    pairs = torch.multinomial(logits.exp().flatten(), 12_000, True, generator=torch.Generator().manual_seed(0))
    frame = pd.DataFrame({"subject": pairs // 60, "object": pairs % 60, "time": range(len(pairs))}).astype(str)
    facts = tkgc.read(frame.assign(relation="r"), unit="step", split=(60, 20, 20))
    ids = torch.tensor([int(name) for name in facts.entities])

    class Oracle(tkgc.GraphScorer):
        def score_queries(self, state, queries):
            table = torch.stack([logits, logits.T])[:, ids][:, :, ids]
            return scale * table[queries.relation, queries.subject]

    run = tkgc.train(Oracle, facts, progress=False)
    assert json.loads((run.path / "calibration.json").read_text())["temperature"] == pytest.approx(scale, rel=0.1)
    assert compute_calibration_error(run.measure_calibration()) < 0.03


@pytest.mark.parametrize(("model", "is_trained_again"), [("echo", False), ("tcomplex", True)])
def test_run_without_validation_calibrates_on_a_part_of_train(small, caplog, model, is_trained_again):
    run = tkgc.train(model, small, split=(100, 0, 0), dim=8, epochs=2, progress=False)
    assert run.predict(**QUERY)["probability"].between(0, 1).all()
    assert ("trained again" in caplog.text) == is_trained_again


def test_command_writes_answers_to_a_new_file_only(trained, cli):
    command = ("predict", trained.path, "--queries", write_file("q.csv", pd.DataFrame([QUERY]).to_csv(index=False)))
    command += ("--candidates", write_file("names.txt", "Alland\nAlmark\n"), "--out", "answers.csv")
    assert (cli(*command)[0], cli(*command)[0]) == (0, 1)
    assert sorted(pd.read_csv("answers.csv")["object"]) == ["Alland", "Almark"]
