import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import pytest
import torch

import tkgc
from tests.helpers import write_file

WITHOUT_SCATTER = pytest.mark.skipif(bool(find_spec("torch_scatter")), reason="torch-scatter is reached through PyG")


def test_workflow_from_an_irregular_file_to_predictions(cli, small):
    frame = small.to_frame().drop(columns="split").set_axis(["Who", "Did", "Whom", "When"], axis=1)
    write_file("events.csv", "Events\n\n" + frame.to_csv(sep=";", index=False))
    data = ("events.csv", "--columns", "subject=Who,relation=Did,object=Whom,time=When", "--split", "60,20,20")
    summary = json.loads(cli("inspect", *data, "--json")[1])
    assert cli("convert", data[0], "clean.parquet", *data[1:])[0] == 0
    assert tkgc.inspect("clean.parquet")["fingerprint"] == summary["fingerprint"]

    code, out, err = cli("train", "tntcomplex", *data, "--epochs", 2, "--set", "dim=8", "--out", "run")
    assert (code, "epoch 2/2" in err, "\x1b" in err, "saved in run" in out) == (0, True, False, True)
    log = [json.loads(line) for line in Path("run/log.jsonl").read_text().splitlines()]
    assert [set(line) for line in log] == [{"epoch", "loss", "train_seconds", "valid_mrr"}] * 2

    result = json.loads(cli("evaluate", "run", "--json", "--ranks", "ranks.csv", "--by", "side")[1])
    ranks, recorded = pd.read_csv("ranks.csv"), json.loads(Path("run/metrics.json").read_text())["test"]
    assert list(ranks) == ["subject", "relation", "object", "time", "side", "rank", "prediction", "score", "row"]
    assert result["mrr"] == recorded["mrr"] == pytest.approx((1 / ranks["rank"]).mean())
    assert result["queries"] == 2 * summary["facts"]["test"] == sum(side["queries"] for side in result["by"])
    assert cli("evaluate", "run", "--ranks", "ranks.csv")[0] == 1

    predict_command = (
        "predict",
        "run",
        "--subject",
        "Alia",
        "--relation",
        "Visits",
        "--time",
        "2020-01-20",
        "--top",
        3,
    )
    answers = json.loads(cli(*predict_command, "--json")[1])
    assert [line.split()[2] for line in cli(*predict_command)[1].splitlines()[1:]] == [
        answer["object"] for answer in answers
    ]
    assert cli("export", "run", "vectors", "--format", "parquet")[0] == 0
    assert pd.read_parquet("vectors/entities.parquet").shape == (20, 18)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("train", "ltqg", "demo"), "did you mean 'ltgq'"),
        (("train", "ltgq", "icews41"), "icews14"),
        (("train", "ltgq", "absent.csv"), "absent.csv does not exist"),
        (("train", "ltgq", "demo", "--set", "dim"), "KEY=VALUE"),
        (("train", "ltgq", "demo", "--set", "out=x"), "unknown setting 'out'"),
        (("train", "nowhere:Model", "demo"), "cannot import"),
        (("evaluate", "."), "not a run directory"),
        (("convert", "demo", "x.docx"), "unknown layout"),
        (("inspect", "demo", "--split", "80,20"), "three shares"),
        (("train", "echo", "demo", "--set", f"window={10**20}"), "window must be at most"),
        (("inspect", f"demo:days={10**11}"), "facts or days"),
        (("convert", "demo", ".", "--to", "csv", "--overwrite"), "is a directory"),
        (("list", "teats"), "did you mean 'teast'"),
    ],
)
def test_users_error_is_one_line(cli, arguments, message):
    code, out, err = cli(*arguments)
    assert (code, out, err.count("\n")) == (1, "", 1)
    assert message in err


def test_running_out_of_memory_in_torch_is_one_line_but_other_exceptions_propagate(cli, monkeypatch):
    monkeypatch.setattr(tkgc, "inspect", lambda data: torch.empty(2**50), raising=False)
    assert cli("inspect", "demo") == (1, "", "tkgc: out of memory\n")
    monkeypatch.setattr(tkgc, "inspect", lambda data: torch.empty(-1))
    with pytest.raises(RuntimeError, match="negative"):
        cli("inspect", "demo")


def test_cards_mark_presets_that_were_not_run(cli):
    assert set(json.loads(cli("list", "--json")[1])["models"]) >= {"ltgq", "tcomplex", "tntcomplex", "teast"}
    assert ["gdelt", "0.449", "not", "run"] in [line.split() for line in cli("list", "ltgq")[1].splitlines()]


@pytest.mark.parametrize(
    ("command", "unused"),
    [
        (["list"], "numpy"),
        (["convert", "demo", "x.csv"], "torch"),
        (["train", "ltgq", "demo:facts=100", "--epochs=1", "--set=dim=8"], "torch._dynamo"),
        pytest.param(["train", "echo", "demo:facts=100", "--epochs=1"], "torch_geometric", marks=WITHOUT_SCATTER),
    ],
)
def test_commands_do_not_load_libraries_that_they_do_not_use(command, unused):
    script = f"import sys; from tkgc.cli.main import main; sys.exit(main({command}) or {unused!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=False).returncode == 0
