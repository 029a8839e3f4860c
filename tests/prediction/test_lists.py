"""Missing facts, forecasts, anomalies and updates, on data whose right answers are known."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import tkgc
from tests.helpers import create_facts, create_intervals, write_file
from tkgc.data.time.timeline import Timeline
from tkgc.prediction.candidates import Events

FACT = ["subject", "relation", "object", "time"]


@pytest.fixture(scope="module")
def facts():
    return tkgc.demo(entities=40, facts=2500, days=120)


@pytest.fixture(scope="module", params=["echo", "tcomplex"])
def run(request, facts, tmp_path_factory):
    """Trained without the test facts, which are then missing from its data."""
    data = facts.take(facts.split != 2)
    epochs = 1 if request.param == "echo" else 8
    return tkgc.train(request.param, data, out=tmp_path_factory.mktemp("run"), dim=16, epochs=epochs, progress=False)


def find_among(frame, facts, columns=FACT):
    return pd.MultiIndex.from_frame(frame[columns]).isin(
        pd.MultiIndex.from_frame(facts.to_frame()[columns].astype(str))
    )


def test_missing_facts_are_new_and_as_often_true_as_stated(run, facts):
    missing = run.predict_missing_facts(top=60)
    assert len(missing.drop_duplicates(FACT)) == 60
    assert not find_among(missing, run.facts).any()
    assert missing["probability"].is_monotonic_decreasing
    is_true = find_among(missing, facts)
    assert is_true.mean() > 0.6
    assert missing["probability"].mean() == pytest.approx(is_true.mean(), abs=0.2)


@pytest.mark.parametrize("run", ["tcomplex"], indirect=True)
@pytest.mark.parametrize("slots", [["subject"], ["relation"], ["object"], ["subject", "object"], FACT[:3]])
def test_lists_can_be_narrowed(run, slots):
    constraints = run.facts.to_frame().iloc[0][slots].to_dict()
    for frame in (
        run.predict_missing_facts(3, **constraints),
        run.forecast_facts(5, 3, **constraints),
        run.detect_anomalies(top=3, **constraints),
    ):
        assert frame[slots].drop_duplicates().to_dict("records") == [constraints]


def test_forecast_recovers_the_probabilities_that_generated_the_facts():
    random = np.random.default_rng(0)
    daily_rates = random.uniform(0.01, 0.4, 150)
    triples = pd.DataFrame({"subject": np.arange(150) % 15, "relation": "meets", "object": 15 + np.arange(150) // 15})
    rows, days = np.nonzero(random.random((150, 105)) < daily_rates[:, None])
    triples = triples.astype(str)
    run = tkgc.train("recurrency", triples.iloc[rows].assign(time=days), chronological=True, progress=False)
    forecast = run.forecast_facts(horizon=4, top=100).merge(triples.assign(expected=1 - (1 - daily_rates) ** 4))
    assert "time" not in forecast
    assert len(forecast) == 100
    assert (forecast["probability"] - forecast["expected"]).abs().mean() < 0.1
    assert forecast["probability"].sum() == pytest.approx(forecast["expected"].sum(), rel=0.1)
    with pytest.raises(tkgc.TkgcError, match="below the 105 steps"):
        run.forecast_facts(horizon=105)


def test_planted_errors_come_first_and_unknown_names_last(run, facts):
    test = facts.get_split("test")
    objects = test.object.copy()
    objects[:20] = (objects[:20] + 7) % len(facts.entities)
    frame = replace(test, object=objects).to_frame().astype(str)
    frame.loc[100, "subject"] = "Aliia"
    rows = run.detect_anomalies(frame, top=None)
    assert rows.iloc[-1][["row", "subject", "note"]].tolist() == [100, "Aliia", "unknown entity 'Aliia'"]
    assert (rows["row"][:20] < 20).sum() >= 14
    assert rows["probability"][:-1].is_monotonic_increasing


def test_window_counts_equal_a_scan(small):
    events = Events(small, Timeline("day"))
    rows = events.rows[::17] + np.array([0, 0, 0, 1])
    (actual,) = events.count_in_windows(rows, (0, 2), [(-3, 2)])
    expected = [sum((s, o) == (row[0], row[2]) and -3 <= t - row[3] <= 2 for s, _, o, t in events.rows) for row in rows]
    assert actual.tolist() == expected


@pytest.mark.parametrize("model", ["echo", "tcomplex"])
@pytest.mark.parametrize("kind", ["intervals", "tiny"])
def test_lists_work_on_intervals_and_on_few_facts(model, kind):
    rows = [(f"e{step % 3}", "r", f"e{(step + 1) % 4}", step, "train" if step < 6 else "valid") for step in range(8)]
    run = tkgc.train(
        model, create_intervals(entities=20) if kind == "intervals" else create_facts(*rows), dim=8, epochs=1
    )
    missing = run.predict_missing_facts(5)
    assert not run.predict(queries=missing[FACT])["known"].any()
    for frame in (missing, run.forecast_facts(2, 5), run.detect_anomalies(top=5)):
        assert len(frame) == 5
        assert frame["probability"].between(0, 1).all()


def test_commands_explain_their_rows_and_update_saves_new_facts(small, cli):
    path = tkgc.train("echo+tcomplex", small, dim=8, epochs=1, progress=False).path
    for command in (["complete"], ["forecast", "--horizon", 3], ["check"]):
        rows = json.loads(cli(command[0], path, *command[1:], "--top", 4, "--explain", "--json")[1])
        assert (len(rows), any(row["evidence"] for row in rows)) == (4, True)
    news = write_file("news.csv", "subject,relation,object,time\nAtlantis,Hosts,Lemuria,2021-02-10\n")
    assert cli("update", path, news, "--out", "updated")[0] == 0
    assert "already holds a run" in cli("update", path, news, "--out", "updated")[2]
    assert (
        cli(
            "update",
            "updated",
            write_file("more.csv", news.read_text().replace("Lemuria", "Mu")),
            "--out",
            "updated",
            "--overwrite",
        )[0]
        == 0
    )
    query = ("Lemuria", "Visits", None, "2021-02-10")
    expected = tkgc.load_run(path).with_facts(news).with_facts("more.csv").predict(*query)
    pd.testing.assert_frame_equal(tkgc.load_run("updated").predict(*query), expected)
    assert expected["object"][0] == "Atlantis"


def test_report_of_a_run_has_a_baseline_calibration_and_escaped_predictions(small):
    facts = replace(small, entities=[f"<b>{name}" for name in small.entities])
    page = tkgc.report(tkgc.train("echo", facts, dim=8, epochs=1, progress=False).path).read_text()
    assert all(
        text in page for text in ("Counting (recurrency)", "Calibration on", "likeliest missing facts", "&lt;b&gt;")
    )
    assert "<b>" not in page
