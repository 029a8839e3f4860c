import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import tkgc
from tkgc.bench.comparison import apply_holm_correction


def select_runs(results, model):
    rows = results.rows
    return rows[(rows["model"] == model) & (rows["fingerprint"] == rows["fingerprint"][0])]


def read_fact_scores(results, model):
    """Return each test fact's reciprocal rank, averaged over its two sides and over seeds."""
    ranks = [results.get_run_directory(path).read_ranks()["rank"] for path in select_runs(results, model)["run"]]
    return np.mean(1 / np.array(ranks), 0).reshape(2, -1).mean(0)


def test_the_tests_over_facts_and_seeds_match_scipy(results):
    models = ("tntcomplex", "complex")
    comparison = results.compare(*models)
    paired = stats.ttest_rel(*(read_fact_scores(results, model) for model in models))
    seed_mrrs = [select_runs(results, model)["mrr"] for model in models]
    assert comparison.p_value == pytest.approx(paired.pvalue)
    assert tuple(comparison) == pytest.approx(
        (seed_mrrs[0].mean() - seed_mrrs[1].mean(), *paired.confidence_interval())
    )
    assert comparison.deviations == pytest.approx([mrr.std() for mrr in seed_mrrs])
    assert comparison.seed_p_value == pytest.approx(stats.ttest_ind(*seed_mrrs, equal_var=False).pvalue)


def test_a_model_does_not_differ_from_itself(results):
    comparison = results.compare("tntcomplex", "tntcomplex")
    assert (*comparison, comparison.p_value) == (0, 0, 0, 1)


def test_the_years_of_an_expanded_interval_are_one_sample(results):
    comparison = results.compare("tcomplex, expanded", "complex, expanded")
    rows = results.rows.query("protocol == 'expanded'")
    ranks = results.get_run_directory(rows["run"].iloc[0]).read_ranks()
    assert comparison.fact_count == len(ranks.drop_duplicates(["subject", "relation", "object"])) < len(ranks) / 2
    assert comparison.mrr == pytest.approx(rows["mrr"].iloc[0] - rows["mrr"].iloc[1])


@pytest.mark.parametrize(
    "text", ["TComplEx, Medium", "tcomplex/medium", "tcomplex medium", "my.module:TComplEx,medium", "medium"]
)
def test_labels_can_be_typed_in_several_ways(results, text):
    assert results.compare(text, "tntcomplex").mrr == results.compare("tcomplex, medium", "tntcomplex").mrr


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (("tcomplx", "complex"), "unknown model 'tcomplx'; choose from 'complex', 'tntcomplex'"),
        (("expanded", "complex"), "ambiguous model"),
        (("echo", "echo"), "pass history, one of: all, valid"),
        (("echo", "tntcomplex"), "no dataset in common"),
    ],
)
def test_an_unclear_comparison_lists_the_choices(results, labels, message):
    with pytest.raises(tkgc.TkgcError, match=message):
        results.compare(*labels)


def test_a_run_its_path_and_its_evaluation_compare_alike(results, cli):
    path = results.directory.with_name("stored")
    run = tkgc.load_run(path)
    expected = results.compare("tcomplex", "Earlier").mrr
    assert expected != 0
    for source in (run, path, str(path), tkgc.evaluate(run)):
        assert results.compare("tcomplex", source).mrr == pytest.approx(expected)
    other_path = results.directory / select_runs(results, "tcomplex")["run"].iloc[0]
    for arguments in ((results.directory, "tcomplex", "earlier"), (other_path, path)):
        printed = json.loads(cli("compare", *arguments, "--json")[1])
        assert (printed["mrr"], printed["seed_p_value"]) == (pytest.approx(expected), None)


@pytest.mark.parametrize(
    "options", [{"split": "valid"}, {"filter": "raw"}, {"ties": "optimistic"}, {"target": "relation"}]
)
def test_results_of_another_method_are_refused(trained, small, options):
    evaluation = tkgc.evaluate(trained, **options)
    (name,) = options
    with pytest.raises(tkgc.TkgcError, match=f"differ in {name}"):
        tkgc.compare(trained, evaluation)
    with pytest.raises(tkgc.TkgcError, match=f"ranked with {name}="):
        tkgc.benchmark(models=["tcomplex"], datasets=[small], external={"Other": evaluation}, out="out")


def test_results_on_other_queries_or_data_are_refused(trained, small):
    subset = tkgc.evaluate(trained, candidates=small.entities[:5])
    with pytest.raises(tkgc.TkgcError, match="different queries"):
        tkgc.compare(trained, subset)
    with pytest.raises(tkgc.TkgcError, match="the test split has"):
        tkgc.benchmark(models=["tcomplex"], datasets=[small], external={"Other": subset}, out="out")
    with pytest.raises(tkgc.TkgcError, match="other facts or splits"):
        tkgc.benchmark(
            models=["tcomplex"], datasets=[small], read={"split": [6, 2, 2]}, external={"Other": trained}, out="out"
        )


@given(st.lists(st.floats(0, 1), max_size=8))
def test_holm_correction_matches_its_definition(p_values):
    ordered = sorted(p_values)
    expected = [
        min(1, max((len(ordered) - index) * other for index, other in enumerate(ordered) if other <= p_value))
        for p_value in p_values
    ]
    assert apply_holm_correction(p_values) == pytest.approx(expected)
