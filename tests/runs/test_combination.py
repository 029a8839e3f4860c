"""echo and its combinations: explanations, added facts, and resuming each stage."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import tkgc
from tests.helpers import create_intervals, write_file
from tkgc.ranking.task import Task
from tkgc.runs.config import RunConfig
from tkgc.runs.stages import build_stages
from tkgc.testing import check_scorer
from tkgc.training.callbacks import Callback

FACT_COLUMNS = ["subject", "relation", "object", "time"]
NEW_FACTS_CSV = "subject,relation,object,time\nAtlantis,Hosts,Lemuria,2020-02-10\nAtlantis,Sends aid to,Mu,2020-01-05\n"


@pytest.fixture(scope="module", params=["echo", "echo+tcomplex"])
def run(request, small, tmp_path_factory):
    return tkgc.train(request.param, small, out=tmp_path_factory.mktemp("run"), epochs=4, dim=16, progress=False)


def compute_score_without(run, answer, fact):
    """Return the score of `answer` after deleting `fact` from the run's data."""
    train = run.facts
    kept = np.delete(
        np.arange(len(train)),
        (train.to_frame()[FACT_COLUMNS] == [fact[key] for key in FACT_COLUMNS]).all(axis=1).argmax(),
    )
    answers = replace(run, task=run.task.with_facts(train.take(kept))).predict(
        **{**answer[FACT_COLUMNS], "object": None}, top=None
    )
    return answers.set_index("object")["score"][answer["object"]]


def test_deleting_the_top_evidence_lowers_the_score_by_its_effect(run):
    queries = run.facts.get_split("test").to_frame()[FACT_COLUMNS].drop(columns="object").head(12)
    train, score_drops = run.facts.get_split("train").to_frame(), []
    for index, answer in run.predict(queries=queries, top=1, explain=True).iterrows():
        effects = [evidence["effect"] for evidence in answer["evidence"]]
        assert effects == sorted(effects, reverse=True)
        assert 0 < len(effects) <= 3
        adjacent_facts = train[(train[["subject", "object"]] == answer["subject"]).any(axis=1)].sample(
            random_state=index
        )
        score_drops.append(
            [
                answer["score"] - compute_score_without(run, answer, fact)
                for fact in (answer["evidence"][0], adjacent_facts.iloc[0])
            ]
        )
        assert score_drops[-1][0] == pytest.approx(effects[0], abs=1e-3)
    top, random = np.array(score_drops).T
    assert top.mean() > 3 * abs(random.mean())
    assert (top >= random - 1e-3).mean() > 0.9


@pytest.mark.parametrize("slot", FACT_COLUMNS)
def test_new_entities_are_answered_from_their_facts(run, slot):
    fact = dict(zip(FACT_COLUMNS, ("Lemuria", "Visits", "Atlantis", "2020-02-10"), strict=True))
    before = {file: file.read_bytes() for file in run.path.iterdir()}
    answer = run.with_facts(write_file("news.csv", NEW_FACTS_CSV)).predict(**{**fact, slot: None}, explain=1).iloc[0]
    assert answer[FACT_COLUMNS].to_dict() == fact
    assert [evidence["relation"] for evidence in answer["evidence"]] == ["Hosts"]
    assert before == {file: file.read_bytes() for file in run.path.iterdir()}
    assert "Atlantis" not in run.facts.entities


def test_fact_after_the_last_trained_time_keeps_its_date(run):
    new_facts = pd.DataFrame(
        [("Atlantis", "Hosts", object_, day) for object_, day in (("Mu", "2021-01-05"), ("Ys", "2021-06-05"))]
    )
    extended = run.with_facts(new_facts.set_axis(FACT_COLUMNS, axis=1))
    subjects = [extended.predict(None, "Visits", "Atlantis", day)["subject"][0] for day in ("2021-01-05", "2021-06-05")]
    assert subjects == ["Mu", "Ys"]


def test_new_name_that_differs_only_in_case_is_reported(run, caplog):
    run.with_facts(write_file("news.csv", NEW_FACTS_CSV.replace("Lemuria", "ALIA")))
    assert "'Alia' and 'ALIA' differ only in letter case" in caplog.text


def test_adding_existing_facts_changes_no_rank(run):
    extended = run.with_facts(run.facts.get_split("train").to_frame())
    assert tkgc.evaluate(extended).rank.tolist() == tkgc.evaluate(run).rank.tolist()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NEW_FACTS_CSV.replace("Hosts", "Hoists"), "not trained.*'Hoists'.*Hosts"),
        ("subject,relation,object,time\na,Hosts,b,7\n", "integer steps, but the run has dates"),
        (NEW_FACTS_CSV.replace("01-05", "13-45"), "line 3"),
    ],
)
def test_bad_new_facts_are_refused_by_name(run, text, message):
    with pytest.raises(tkgc.TkgcError, match=message):
        run.with_facts(write_file("news.csv", text))


def test_command_line_explains_from_new_facts(run, cli):
    query_arguments = ("--subject", "Lemuria", "--relation", "Visits", "--time", "10 Feb 2020", "--top", 1)
    command = ("predict", run.path, "--facts", write_file("news.csv", NEW_FACTS_CSV), *query_arguments, "--explain")
    assert cli(*command)[1].splitlines()[2].split()[:5] == ["because", "Atlantis", "Hosts", "Lemuria", "2020-02-10"]
    assert json.loads(cli(*command, "--json")[1])[0]["evidence"][0]["time"] == "2020-02-10"


def test_embedding_model_rejects_explain_and_new_facts(trained):
    with pytest.raises(tkgc.TkgcError, match=r"echo\+tntcomplex"):
        trained.predict("Alia", "Visits", None, "2020-01-05", explain=True)
    with pytest.raises(tkgc.TkgcError, match="cannot take new facts"):
        trained.with_facts(trained.facts)


@pytest.mark.parametrize("partner", ["teast", "ltgq", "tero", "timeplex"])
def test_combination_meets_the_contract(partner):
    check_scorer(f"echo+{partner}", dim=8, epochs=2, **{"gate.epochs": 6, "held_out": 0.3})


@pytest.mark.parametrize("protocol", ["endpoints", "averaged", "expanded"])
def test_combination_explains_with_intervals(protocol):
    run = tkgc.train("echo+tcomplex", create_intervals(), epochs=1, dim=8, protocol=protocol, progress=False)
    evidence = run.predict("e0", "r0", None, "1995", explain=True)["evidence"][0][0]
    assert (run.facts.to_frame()[[*FACT_COLUMNS, "end"]] == list(evidence.values())[:5]).all(axis=1).any()


@pytest.mark.parametrize("chronological", [False, True])
def test_gate_learns_from_facts_that_the_partner_never_saw(small, chronological):
    facts = tkgc.read(small, chronological=chronological)
    config = RunConfig.create("echo+tcomplex", None, facts, {})
    echo, partner, gate = (
        stage.task.facts.get_split("train") for stage in build_stages(config, Task(facts, config.time))
    )
    assert (
        sorted([*partner.compute_hashes(), *gate.compute_hashes()])
        == sorted(echo.compute_hashes())
        == sorted(facts.get_split("train").compute_hashes())
    )
    assert not set(partner.compute_hashes()) & set(gate.compute_hashes())
    assert len(gate) == pytest.approx(0.1 * len(echo), abs=8)
    assert (partner.start.max() < gate.start.min()) == chronological


def test_settings_reach_the_parts_that_they_name():
    overrides = {"epochs": 3, "gate.epochs": 1, "n3_weight": 0.5, "dim": 20, "echo.dim": 10, "teast": {"epochs": 7}}
    config = RunConfig.create("echo+teast", None, None, overrides)
    echo, teast = config.parts
    assert [stage_config.training.epochs for stage_config in (echo, teast, config)] == [3, 7, 1]
    assert (echo.settings["dim"], teast.settings["dim"], teast.settings["n3_weight"]) == (10, 20, 0.5)
    assert config.apply_overrides(config.settings) == config
    with pytest.raises(tkgc.TkgcError, match="unknown setting 'beem'"):
        config.apply_overrides({"echo.beem": 3})


@pytest.mark.parametrize("name", ["teast+ltgq", "echo+echo", "echo+teast+ltgq", "echo+"])
def test_other_combinations_are_refused(small, name):
    with pytest.raises(tkgc.TkgcError, match=r"cannot combine|unknown model"):
        tkgc.train(name, small)


def test_combination_resumes_from_any_epoch_and_its_echo_equals_a_standalone_run(small):
    settings = {"epochs": 2, "dim": 8}
    expected = tkgc.train("tcomplex+echo", small, progress=False, **settings)

    class InterruptAfterEachEpoch(Callback):
        def on_step_end(self):
            self.has_stepped = True

        def on_epoch_end(self, record):
            if hasattr(self, "has_stepped"):
                raise KeyboardInterrupt

    for _ in range(6):
        with pytest.raises(KeyboardInterrupt):
            tkgc.train(
                "echo+tcomplex",
                small,
                out="run",
                resume=True,
                progress=False,
                callbacks=[InterruptAfterEachEpoch()],
                **settings,
            )
    resumed = tkgc.train("echo+tcomplex", small, out="run", resume=True, progress=False, **settings)
    torch.testing.assert_close(resumed.scorer.state_dict(), expected.scorer.state_dict(), rtol=0, atol=0)
    assert resumed.history["part"].fillna("").tolist() == ["echo"] * 2 + ["partner"] * 2 + [""] * 2
    standalone = tkgc.train("echo", small, progress=False, **settings)
    torch.testing.assert_close(standalone.scorer.state_dict(), expected.scorer.echo.state_dict(), rtol=0, atol=0)


def test_combination_joins_a_benchmark_and_its_report(small):
    results = tkgc.benchmark(models=["echo", "echo+tcomplex"], datasets=[small], out="bench", epochs=1)
    assert results.rows[["model", "status", "epochs"]].to_numpy().tolist() == [
        ["echo", "done", 1],
        ["echo+tcomplex", "done", 3],
    ]
    assert "echo+tcomplex" in tkgc.report("bench").read_text()
