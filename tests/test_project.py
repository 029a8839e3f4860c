"""The manual's examples run, its generated pages are current, and the package layout holds."""

import ast
import json
import re
import shutil
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest

import tkgc
from runners import figures
from tests.helpers import HAS_PYG_LAYERS, write_file
from tkgc.runs.config import RunConfig

ROOT = Path(__file__).parent.parent
PAGES = sorted(ROOT.glob("docs/*.md"))
LAYERS = ["data", "models", "ranking", "training", "prediction", "runs", "bench", "cli"]


def extract_examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in [ROOT / "README.md", *PAGES] if extract_examples(page)], ids=lambda page: page.name
)
def test_examples_run(page, monkeypatch):
    monkeypatch.syspath_prepend(".")
    namespace = {"__name__": "example"}
    for code in extract_examples(page):
        if file := re.match(r"# (\w+\.py)\n", code):
            write_file(file[1], code)
        elif not HAS_PYG_LAYERS and "torch_geometric.nn" in code:
            pytest.skip("PyG layers do not work on Python 3.15")
        else:
            if re.search(r"^(import|from) dgl", code, re.MULTILINE):
                pytest.importorskip("dgl")
            exec(code, namespace)
    assert namespace["tkgc"] is tkgc


def test_custom_model_works_by_import_path_and_by_entry_point(cli, monkeypatch):
    monkeypatch.syspath_prepend(".")
    write_file(
        "outside.py",
        extract_examples(ROOT / "docs/own-model.md")[0]
        .replace('@tkgc.register("seasons")', "")
        .replace("Seasons", "Outside"),
    )
    code, out, _ = cli("train", "outside:Outside", "demo", "--epochs", 3, "--out", "run", "--json")
    assert (code, json.loads(out)["test"]["mrr"] > 0.3) == (0, True)
    registered = sys.modules["tkgc.models.registry"]._REGISTERED
    del registered["outside"]
    assert "--model" in cli("evaluate", "run")[2]
    assert cli("evaluate", "run", "--model", "outside:Outside")[0] == 0
    del registered["outside"]
    write_file("plugin-1.dist-info/METADATA", "Name: plugin\nVersion: 1\n")
    write_file("plugin-1.dist-info/entry_points.txt", "[tkgc.models]\noutside = outside:Outside\n")
    assert json.loads(cli("evaluate", "run", "--json")[1])["mrr"] == json.loads(out)["test"]["mrr"]


def test_generated_pages_are_current():
    for path, expected in figures.render_pages().items():
        assert (ROOT / path).read_text(encoding="utf-8") == expected, "run python -m runners.figures"


def test_recorded_results_match_the_current_presets():
    for row in figures.read_recorded_runs().itertuples():
        changes = dict(pair.split("=") for pair in row.changes.split())
        settings = RunConfig.from_preset(row.model, row.preset, row.dataset).apply_overrides(changes).settings
        default_settings = RunConfig(row.model, "", {}).apply_overrides({}).settings
        assert figures.format_changed_settings(settings, default_settings) == row.settings


def list_imported_packages(file):
    """Return the names directly under `tkgc` that `file` imports, at any indentation."""
    modules = []
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{file} has a relative import"
            modules += [f"{node.module}.{alias.name}" for alias in node.names]
    return {module.split(".")[1] for module in modules if module.startswith("tkgc.")}


def test_imports_point_one_way():
    subpackages = {file.parent.name for file in ROOT.glob("tkgc/*/__init__.py")}
    assert subpackages == set(LAYERS)
    for index, layer in enumerate(LAYERS):
        for file in (ROOT / "tkgc" / layer).rglob("*.py"):
            assert not list_imported_packages(file) & set(LAYERS[index + 1 :]), file


def test_package_list_holds_every_subpackage():
    setuptools = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["setuptools"]
    expected = set(setuptools["package-dir"])
    for file in (ROOT / "tkgc").rglob("*.py"):
        expected.add(".".join(file.parent.relative_to(ROOT).parts))
    assert set(setuptools["packages"]) == expected


def test_results_page_shows_each_configuration_once_and_gpu_runs_apart():
    recorded = figures.read_recorded_runs()
    cpu_runs = recorded[recorded["hardware"].str.contains("CPU")]
    gpu_run = cpu_runs.iloc[:1].assign(hardware="Some GPU", mrr=0.9876)
    page = figures.render_results_page(pd.concat([cpu_runs, gpu_run], ignore_index=True))
    assert len(re.findall(r" M \|$", page, re.MULTILINE)) == len(cpu_runs.groupby(figures.CONFIGURATION_COLUMNS)) + 1
    assert re.search(r"Measured on a GPU:\n\n.*\n.*\n.*0\.988.*Some GPU.*\n\n", page)


@pytest.mark.parametrize("name", ["run-1", "combination-1"])
def test_stored_run_of_format_1_reproduces_its_metrics(name):
    run = tkgc.load_run(ROOT / "tests/stored" / name, "cpu")
    assert run.directory.read_record()["format"] == 1
    assert tkgc.evaluate(run).mrr == pytest.approx(run.metrics["test"]["mrr"], abs=0.002)


def test_stored_benchmark_of_format_1_is_finished_and_its_run_resumes():
    shutil.copytree(ROOT / "tests/stored/benchmark-1", "bench")
    data, (run_directory,) = "demo:entities=12:facts=120:days=20", Path("bench/runs").iterdir()
    stored = json.loads((run_directory / "run.json").read_text())["settings"]
    results = tkgc.benchmark(models=["tcomplex"], datasets=[data], settings=stored, out="bench")
    assert results.rows["run"].tolist() == [f"runs/{run_directory.name}"]
    assert len(tkgc.train("tcomplex", data, out=run_directory, resume=True, epochs=2, progress=False).history) == 2


@pytest.mark.parametrize(
    ("dataset", "task", "history", "expected_history"),
    [("icews14", "complete", "train", ""), ("icews18", "forecast", "valid", "valid")],
)
def test_resolved_task_and_history_are_not_recorded_as_changes(dataset, task, history, expected_history):
    overrides = {"task": task, "history": history, "dim": 7}
    settings = RunConfig.from_preset("tcomplex", "quick", dataset).apply_overrides(overrides).settings
    row = {"model": "tcomplex", "preset": "quick", "benchmark": dataset, "settings": json.dumps(settings)}
    record = figures.create_record(row)
    assert (record["changes"], record["history"]) == ("dim=7", expected_history)
