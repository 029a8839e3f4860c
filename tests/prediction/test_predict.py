import datetime
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

import tkgc
from tests.helpers import create_facts, write_file

SLOTS = ["subject", "relation", "object", "time"]


@pytest.fixture
def fact(trained):
    return trained.facts.get_split("train").to_frame().iloc[0][SLOTS].to_dict()


@pytest.mark.parametrize("slot", SLOTS)
def test_any_slot_can_be_asked_for(trained, fact, slot):
    answers = trained.predict(**{**fact, slot: None}, top=None)
    train = trained.facts.get_split("train").to_frame().astype(str)
    every = {"relation": trained.facts.relations, "time": set(train["time"])}.get(slot, trained.facts.entities)
    assert list(answers) == [*SLOTS, "score", "probability", "known", "note"]
    assert sorted(answers[slot]) == sorted(every)
    assert answers["score"].is_monotonic_decreasing
    known = set(trained.facts.to_frame().astype(str)[SLOTS].itertuples(index=False))
    assert answers["known"].tolist() == [row in known for row in answers[SLOTS].itertuples(index=False)]
    assert (
        answers.query("subject != object").head(2)[slot].tolist()
        == trained.predict(**{**fact, slot: None}, top=2)[slot].tolist()
    )


def test_a_fact_has_one_score_whether_object_relation_or_time_is_asked(trained, fact):
    asked = {slot: trained.predict(**{**fact, slot: None}, top=None).set_index(slot) for slot in SLOTS[1:]}
    scores = [answers.loc[fact[slot], "score"] for slot, answers in asked.items()]
    assert scores == pytest.approx([scores[0]] * 3, rel=1e-5)


def test_predictions_agree_with_raw_ranks(trained):
    for row in tkgc.evaluate(trained, filter="raw").ranks.iloc[::9].to_dict("records"):
        answers = trained.predict(**{slot: row[slot] for slot in SLOTS if slot != row["side"]}, top=None)
        assert answers[row["side"]].tolist().index(row[row["side"]]) + 1 == row["rank"]


def test_a_file_of_mixed_queries_equals_asking_one_by_one(trained, fact):
    queries = [{**fact, slot: None} for slot in reversed(SLOTS)]
    pd.DataFrame(queries).to_csv("q.csv", sep=";", index=False)
    answers = trained.predict(queries="q.csv", top=3)
    assert answers["query"].tolist() == [1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4]
    expected = pd.concat([trained.predict(**query, top=3) for query in queries], ignore_index=True)
    pd.testing.assert_frame_equal(answers.drop(columns="query"), expected)


def test_times_may_be_given_in_any_spelling(trained):
    times = ("2020-01-25", "25/01/2020", "Jan 25, 2020", datetime.date(2020, 1, 25), pd.Timestamp("2020-01-25"))
    first, *rest = (trained.predict("Alia", "Visits", time=time) for time in times)
    assert all(first.equals(other) for other in rest)


def test_known_follows_intervals():
    facts = create_facts(
        ("a", "r", "b", "2000", "2003", "train"),
        ("a", "r", "c", "2005", "", "train"),
        ("a", "r", "d", "2001", "2001", "valid"),
    )
    run = tkgc.train("tcomplex", facts, dim=4, epochs=1, progress=False)
    known = [
        sorted(run.predict("a", "r", time=time).query("known")["object"]) for time in (2001, "2003-12-31", 2004, 2020)
    ]
    assert known == [["b", "d"], ["b"], [], ["c"]]


def test_a_time_outside_training_is_said_to_be_so(trained, caplog):
    late = trained.predict("Alia", "Visits", time="2031-01-01")
    assert "nearest" in caplog.text
    assert late["score"].equals(trained.predict("Alia", "Visits", time="2020-02-29")["score"])


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"subject": "Aliia", "relation": "Visits", "time": "2020-01-05"}, "did you mean 'Alia'"),
        ({"subject": "Alia", "relation": "visits", "time": "2020-01-05"}, "unknown relation 'visits'.*Visits"),
        ({"subject": "Alia", "relation": "Visits", "time": "someday"}, "not a date"),
        ({"subject": "Alia", "relation": "Visits"}, "give three"),
        ({"subject": "Alia", "relation": "Visits", "object": "Boria", "top": 0}, "top must be"),
        ({"queries": "q.csv"}, "q.csv, line 2: unknown entity 'Nowhere'"),
    ],
)
def test_invalid_queries_are_rejected(trained, query, message):
    write_file("q.csv", "subject,relation,time\nNowhere,Visits,2020-01-05\n")
    with pytest.raises(tkgc.TkgcError, match=message):
        trained.predict(**query)


def test_export_names_each_row_and_no_reciprocal(trained):
    assert [file.name for file in trained.export("out")] == [
        "entities.csv",
        "relations.csv",
        "times.csv",
        "static_relations.csv",
    ]
    relations = pd.read_csv("out/relations.csv", index_col="name")
    assert relations.index.tolist() == trained.facts.relations
    assert (relations.to_numpy("float32") == trained.scorer.relations.weight[:5].detach().cpu().numpy()).all()
    assert trained.embeddings("times").index[0] == "2020-01-01"
    with pytest.raises(tkgc.TkgcError, match="--overwrite"):
        trained.export("out")


@pytest.fixture
def copied(trained):
    return Path(shutil.copytree(trained.path, "moved"))


def test_a_run_folder_stands_alone(trained, copied):
    (copied / "checkpoint.safetensors").unlink()
    assert {file.suffix for file in copied.glob("[!.]*")} == {".json", ".jsonl", ".parquet", ".safetensors"}
    assert tkgc.evaluate(copied).mrr == trained.metrics["test"]["mrr"]


@pytest.mark.parametrize("file", ["weights.safetensors", "facts.safetensors", "names.json", "run.json"])
def test_a_truncated_file_is_named(copied, file):
    (copied / file).write_bytes((copied / file).read_bytes()[:-20])
    with pytest.raises(tkgc.TkgcError, match=f"{file} is damaged"):
        tkgc.load_run(copied)


@pytest.mark.parametrize(
    ("change", "message"), [({"format": 99}, "Upgrade"), ({"model": "trap:Model"}, "unknown model")]
)
def test_a_newer_format_or_a_strangers_model_is_refused(copied, monkeypatch, change, message):
    write_file("trap.py", "raise SystemExit('ran')")
    monkeypatch.syspath_prepend(".")
    write_file(copied / "run.json", json.dumps(json.loads((copied / "run.json").read_text()) | change))
    with pytest.raises(tkgc.TkgcError, match=message):
        tkgc.load_run(copied)


def test_answers_and_known_use_the_held_out_facts():
    rows = [(f"e{index}", "r", f"e{index + 1}", index, "train") for index in range(30)]
    facts = create_facts(*rows, ("a", "r", "b", 3, "valid"), ("a", "r", "b", 4, "test"))
    best = tkgc.train("echo", facts, task="complete", epochs=1, learning_rate=1e-9).predict("a", "r", None, 4).iloc[0]
    assert (best["object"], best["known"]) == ("b", True)


def test_subject_is_offered_only_with_self_loops_or_when_all_are_requested(trained):
    assert "Alia" not in trained.predict("Alia", "Visits", None, "2020-01-20", top=19)["object"].tolist()
    assert "Alia" not in trained.predict(None, "Visits", "Alia", "2020-01-20", top=19)["subject"].tolist()
    assert "Alia" in trained.predict("Alia", "Visits", None, "2020-01-20", top=None)["object"].tolist()
    loops = create_facts(*[("a", "r", "a", time, "train") for time in range(3)], ("b", "r", "c", 1, "valid"))
    assert tkgc.train("recurrency", loops).predict("a", "r", None, 5)["object"][0] == "a"


def test_tie_of_all_candidates_is_reported_as_no_evidence(small):
    run = tkgc.train("recurrency", small, chronological=True)
    answers = run.predict("Alia", "Visits", None, "1999-01-01")
    assert (len(answers), answers["object"].isna().all(), answers["known"][0]) == (1, True, False)
    assert answers["note"][0].startswith("no evidence")


def test_entity_without_a_training_fact_is_marked():
    facts = create_facts(("a", "r", "b", 1, "train"), ("b", "r", "c", 1, "train"), ("a", "r", "d", 1, "valid"))
    run = tkgc.train("tcomplex", facts, dim=4, epochs=1, progress=False)
    assert run.predict("a", "r", None, 1).set_index("object")["note"].to_dict() == {
        "b": "",
        "c": "",
        "d": "d has no training fact",
    }
    assert pd.read_csv(run.export("out")[0])["training_facts"].tolist() == [1, 2, 1, 0]


def test_explanations_work_under_inference_mode(small):
    path = tkgc.train("echo", small, epochs=1, dim=8, progress=False).path
    with torch.inference_mode():
        run = tkgc.load_run(path)
        tkgc.evaluate(run)
        assert run.predict("Alia", "Visits", None, "2020-01-20", explain=True)["evidence"][0]


def test_forecast_on_a_binned_timeline_continues_past_training():
    facts = tkgc.read(tkgc.demo(entities=20, facts=600, days=90), chronological=True)
    run = tkgc.train("recurrency", facts, granularity="bins", bin_size=40)
    steps = run.task.timeline.to_steps(facts.get_split("test").start)
    assert run.task.steps.max() < steps.min() < steps.max()
    assert (run.task.timeline.to_steps(run.task.timeline.to_times(steps)) == steps).all()
    news = pd.DataFrame({"subject": ["Alia"], "relation": "Visits", "object": "Mu", "time": "2022-01-01"})
    assert tkgc.load_run(run.path).with_facts(news).predict("Alia", "Visits", None, "2022-01-20")["object"][0] == "Mu"


def test_run_reads_queries_as_it_read_its_data():
    write_file("steps.csv", "who;what;whom;day\n" + "".join(f"e{day % 5};r;e{day % 7};{day}\n" for day in range(120)))
    columns = {"subject": "who", "relation": "what", "object": "whom", "time": "day"}
    path = tkgc.train("echo", "steps.csv", columns=columns, origin="2020-01-01", unit="day", epochs=1).path
    run = tkgc.load_run(path).with_facts(write_file("news.csv", "who;what;whom;day\ne1;r;new;130\n"))
    assert run.predict("e1", "r", None, 113)["time"][0] == "2020-04-23"
    assert run.facts.to_frame()["time"].iloc[-1] == "2020-05-10"
