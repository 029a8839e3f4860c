import shutil
import subprocess
from pathlib import Path

import pytest

import tkgc
from tests.helpers import write_file
from tkgc.bench.comparison import apply_holm_correction
from tkgc.bench.results import Results
from tkgc.bench.rows import create_skipped_row
from tkgc.bench.suites import expand_suite, load_suite
from tkgc.bench.tables.documents import build_tables
from tkgc.bench.tables.groups import create_groups
from tkgc.bench.tables.latex import render_latex_document
from tkgc.bench.tables.table import format_p_value


def get_table(results, name, **options):
    return next(table for table in build_tables(results, **options) if table.name == name)


def get_column(table, title):
    header, *rows = table.flatten()
    index = [cell.text for cell in header].index(title)
    return [str(row[index]) for row in rows]


def create_unfinished_results(suite_name, dataset_names, facts, **overrides):
    """Return a shipped suite on benchmarks that are neither read nor run."""
    suite = expand_suite(load_suite(suite_name) | {"datasets": [facts], **overrides}, {})
    rows = [create_skipped_row(job, name) | {"status": "pending"} for name in dataset_names for job in suite.jobs]
    return Results(Path(), [*rows, *suite.skipped_rows], published=suite.published)


def test_each_row_records_how_it_was_made(results):
    row = tkgc.load_results(results.directory).rows.iloc[0]
    run = tkgc.load_run(results.directory / row["run"])
    assert (row["mrr"], row["fingerprint"]) == (run.metrics["test"]["mrr"], run.facts.fingerprint)
    assert (row["filter"], row["ties"], row["protocol"], row["history"]) == ("time", "mean", "endpoints", "train")
    assert "torch=" in row["versions"]


def test_protocols_and_histories_never_share_a_table(results):
    methods = [
        {(row.protocol, row.history) for entry in group.entries for row in entry.rows.itertuples()}
        for group in create_groups(results, use_display_names=False)
    ]
    expected = [("endpoints", "train")] * 2 + [("expanded", "train"), ("endpoints", "all"), ("endpoints", "valid")]
    assert methods == [{method} for method in expected]


def test_models_that_read_history_are_marked(results):
    table = get_table(results, "demo-entities12-facts150-days20-main", for_paper=True)
    assert get_column(table, "Model") == ["echo†", "TComplEx"]
    assert "single step" in table.caption


def test_every_table_lists_the_settings_that_differ(results):
    for name in ("data-main", "data-relations"):
        notes = " ".join(get_table(results, name, for_paper=True).notes)
        assert "negatives: 7 (ComplEx), 0 (TNTComplEx)" in notes
        assert "epochs: 5 (ComplEx, TNTComplEx), 1 (TComplEx, Earlier)" in notes
        assert "dim:" not in notes
    assert "negatives" in " ".join(get_table(results, "summary").notes)


def test_the_paper_table_has_the_suite_order_and_ablations_apart(results):
    main_table = get_table(results, "data-main", for_paper=True)
    ablation_table = get_table(results, "data-ablation-tcomplex", for_paper=True)
    assert get_column(main_table, "Model") == ["ComplEx", "TNTComplEx", "TComplEx", "Earlier"]
    assert get_column(ablation_table, "Variant")[:3] == ["TComplEx", "[narrow]", "medium"]


def test_models_with_one_display_name_stay_distinct(results):
    renamed = Results(results.directory, results.records, display_names={"complex": "Same", "tntcomplex": "Same"})
    names = get_column(get_table(renamed, "data-main", for_paper=True), "Model")
    assert names[:2] == ["Same (complex)", "Same (tntcomplex)"]


def test_p_values_have_holms_correction(results):
    table = get_table(results, "data-main")
    best_label, *other_labels = get_column(table, "Model")
    p_values = [results.compare(label, best_label, "data", "endpoints").p_value for label in other_labels]
    assert get_column(table, "p") == ["", *map(format_p_value, apply_holm_correction(p_values))]


def test_the_relation_table_matches_the_evaluation(results):
    table = get_table(results, "data-relations")
    evaluation = tkgc.evaluate(results.directory.with_name("stored")).by("relation")
    expected = {row.relation: f"{row.mrr:.3f}" for row in evaluation.itertuples()}
    assert dict(zip(get_column(table, "Relation"), get_column(table, "Earlier"), strict=True)) == expected


def test_files_mark_the_best_two_and_escape_names(results):
    best, second = get_column(get_table(results, "data-main"), "MRR")[:2]
    markdown, latex = ((results.directory / f"results.{suffix}").read_text("utf-8") for suffix in ("md", "tex"))
    assert f"**{best}**" in markdown
    assert f"<u>{second}</u>" in markdown
    assert rf"\textbf{{{best[:5]}}}" in latex
    assert r"\<script\>a_b\|\$\&" in markdown
    assert r"$<$script$>$a\_b$|$\$\&" in latex


def test_table2_shows_published_figures_and_marks_what_was_not_run(small):
    results = create_unfinished_results("table2", ["icews14"], small)
    table = get_table(results, "summary")
    row_index = get_column(table, "Model").index("ltgq")
    assert get_column(table, "icews14 published")[row_index] == "0.641"
    assert get_column(table, "gdelt published")[row_index] == "0.449"
    assert set(get_column(table, "gdelt measured")) == {"not run"}


def test_table3_hides_a_published_figure_of_another_protocol(small):
    results = create_unfinished_results("table3", ["yago11k", "wikidata12k"], small, models=["timeplex", "ltgq"])
    assert get_column(get_table(results, "summary"), "yago11k published") == ["", "0.251‡"]
    assert get_column(get_table(results, "summary-averaged"), "yago11k published") == ["0.236", "0.251‡"]


@pytest.mark.parametrize(
    ("history", "name", "expected"),
    [
        ("all", "summary", {"Published, checked": "0.372", "Published, self-reported": "0.523"}),
        ("valid", "summary-history-valid", {"Published, checked": "0.317"}),
    ],
)
def test_forecasting_keeps_checked_and_self_reported_figures_apart(small, history, name, expected):
    facts = tkgc.read(small, chronological=True)
    results = create_unfinished_results(
        "forecasting", ["icews14-forecast"], facts, models=["echo"], settings={"history": history}
    )
    sections = get_table(results, name).sections
    assert {heading: rows[0][1].text for heading, rows in sections.items()} == {"Measured": "not run", **expected}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("preamble", [None, "", r"\usepackage{booktabs,graphicx}"], ids=["alone", "plain", "packages"])
def test_latex_compiles_alone_and_as_input(results, small, preamble):
    summary = get_table(create_unfinished_results("table2", ["icews14"], small), "summary", for_paper=True)
    source = write_file("results.tex", render_latex_document([*build_tables(results, for_paper=True), summary]))
    if preamble is not None:
        source = write_file(
            "paper.tex", rf"\documentclass{{article}}{preamble}\begin{{document}}\input{{results}}\end{{document}}"
        )
    process = subprocess.run(["pdflatex", "-halt-on-error", "-interaction=nonstopmode", source], capture_output=True)
    assert process.returncode == 0, process.stdout.decode(errors="replace")[-2000:]
    assert preamble == "" or b"Overfull" not in process.stdout
