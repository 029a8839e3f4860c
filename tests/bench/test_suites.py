from pathlib import Path

import pytest

import tkgc
from tests.helpers import create_intervals, write_file
from tkgc.bench.suites import expand_suite, load_suite

DATA = "demo:entities=12:facts=120:days=20"
PUBLISHED = {"model": "Other", "status": "checked", "source": "A paper", "mrr": {"demo": 0.5}}


@pytest.mark.parametrize(
    ("suite", "message"),
    [
        ({"models": ["tcomplex", "teats"]}, "did you mean 'teast'"),
        ({"models": ["tcomplex", "complex"], "settings": {"time_smoothing": 1}}, "complex: unknown setting"),
        ({"datasets": [DATA, "absent.csv"]}, "does not exist"),
        ({"datasets": [tkgc.demo(), tkgc.demo(seed=1)]}, "two different runs"),
        ({"models": "tcomplex"}, "models must be a list"),
        ({"model": ["tcomplex"]}, "unknown suite key"),
        ({"read": {"split": [9, 1, 0]}}, "no test facts"),
        ({"blocks": {"models": ["tcomplex"]}}, r"headed \[\[blocks\]\]"),
        ({"blocks": [{"external": {}}]}, "unknown suite key"),
        ({"read": {"split_seed": "first"}}, "split_seed must be an integer"),
        ({"read": {"chronological": "no"}}, "chronological must be true or false"),
        ({"model_settings": {"teast": {"dim": 4}}}, "teast, which is not in models"),
        ({"model_settings": {"tcomplex": 4}}, "must give each model a table"),
        ({"ablations": {"tcomplex": {"dim": 4}}}, "must be a table of settings"),
        ({"tune": {"trails": 4}}, "unknown key of tune"),
        ({"tune": -1}, "trials must be an integer of at least 1"),
        ({"tune": {"trials": 2, "spaces": {"tcomplex": {"dim": [0]}}}}, "dim must be"),
        ({"external": {"Other": "absent"}}, "external.Other: absent is not a run"),
        ({"published": [PUBLISHED | {"status": "good"}]}, "checked, self-reported"),
        ({"published": [PUBLISHED | {"mrr": {"demo": 50}}]}, "between 0 and 1"),
        ({"skipped_datasets": ["gdlet"]}, "gdelt"),
    ],
)
def test_the_whole_suite_is_checked_before_the_first_run(suite, message):
    with pytest.raises(tkgc.TkgcError, match=message):
        tkgc.benchmark({"models": ["tcomplex"], "datasets": [DATA], **suite}, out="out")
    assert not Path("out").exists()


@pytest.mark.parametrize("name", ["demo", "quick", "forecasting", "table2", "table3", "table4", "layers", "gpu"])
def test_shipped_suites_are_valid(name):
    suite = load_suite(name)
    facts = tkgc.read(DATA, chronological=True) if name == "forecasting" else create_intervals()
    blocks = [{**suite, **block, "blocks": [{}]} for block in suite.get("blocks", [{}])]
    assert all(expand_suite(block, {"datasets": [facts]}).jobs for block in blocks)
    assert {dataset for block in blocks for dataset in block["datasets"]} <= {"demo", *tkgc.list_datasets()}


def test_settings_merge_in_the_documented_order():
    write_file("own.toml", 'preset = "paper"\nbatch_size = 30\npatience = 3\nclip = 3.0')
    suite = {
        "models": ["tcomplex", "teast"],
        "datasets": [DATA],
        "settings": {"dim": 10, "epochs": 1, "batch_size": 10, "patience": 1, "clip": 1.0},
        "model_settings": {"tcomplex": "own.toml"},
        "blocks": [{"settings": {"epochs": 2, "batch_size": 20}, "variants": {"last": {"clip": 5.0}}}],
    }
    jobs = expand_suite(suite, {"settings": {"patience": 4, "clip": 4.0}}).jobs
    names = ("dim", "epochs", "batch_size", "patience", "clip")
    assert [[job.config.settings[name] for name in names] for job in jobs] == [[10, 2, 30, 4, 5], [10, 2, 20, 4, 5]]
    assert [job.config.preset for job in jobs] == ["paper", "quick"]


def test_ablations_apply_to_one_model_which_also_runs_unchanged():
    suite = {"models": ["complex", "tcomplex"], "datasets": [DATA], "ablations": {"tcomplex": {"narrow": {"dim": 2}}}}
    jobs = expand_suite(suite, {}).jobs
    assert [(job.config.model, job.variant) for job in jobs] == [
        ("complex", ""),
        ("tcomplex", ""),
        ("tcomplex", "narrow"),
    ]


def test_seeds_reach_every_part_of_a_combination():
    (job,) = expand_suite(
        {"models": ["echo+tcomplex"], "datasets": [DATA], "seeds": [7], "settings": {"seed": 1}}, {}
    ).jobs
    assert [config.training.seed for config in (job.config, *job.config.parts)] == [7, 7, 7]


@pytest.mark.parametrize("change", [{"settings": {"dim": 9}}, {"datasets": [DATA + ":seed=1"]}, {"seeds": [1]}])
def test_a_change_of_settings_or_data_changes_the_digest(change):
    suite = {"models": ["tcomplex"], "datasets": [DATA]}
    assert expand_suite(suite, change).jobs[0].digest != expand_suite(suite, {}).jobs[0].digest
