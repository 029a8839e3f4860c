from itertools import combinations
from pathlib import Path

import matplotlib
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

import tkgc
from tkgc.bench.plots.style import RC_PARAMS
from tkgc.bench.report import create_plots
from tkgc.bench.tables.groups import create_groups

pytestmark = pytest.mark.filterwarnings("ignore:Glyph .* missing from font")


def list_visible_texts(figure):
    texts = [text for legend in figure.legends for text in legend.get_texts()]
    for axes in figure.axes:
        texts += [axes.title, axes.xaxis.label, axes.yaxis.label]
        for axis in (axes.xaxis, axes.yaxis):
            low, high = sorted(axis.get_view_interval())
            ticks = zip(axis.get_ticklocs(), axis.get_ticklabels(), strict=False)
            texts += [label for position, label in ticks if low <= position <= high]
    return [text for text in texts if text.get_text()]


def test_the_page_is_self_contained_and_each_figure_has_its_data(results):
    page = tkgc.report(results.directory, "page.html", save_plots="pdf").read_text("utf-8")
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert "http:" not in page
    assert "negatives: " in page

    figures = list(Path("page-plots").glob("*.pdf"))
    expected = {"test-mrr", "training-time", "learning-curves", "mrr-by-relation", "mrr-over-time", "sweep-dim"}
    assert {path.stem for path in figures} >= {f"data-{name}" for name in (*expected, "time-vectors")}
    assert all(b"/Type3" not in path.read_bytes() and path.with_suffix(".csv").exists() for path in figures)

    rows = results.labelled_rows.set_index("label")
    sweep = pd.read_csv("page-plots/data-sweep-dim.csv").set_index("value")["mrr"]
    assert (sweep.index.tolist(), sweep[4]) == ([2, 4, 8], pytest.approx(rows.at["tcomplex, medium", "mrr"]))
    point = pd.read_csv("page-plots/data-training-time.csv").set_index("model").loc["TNTComplEx"]
    assert point["deviation"] == pytest.approx(rows.loc["tntcomplex", "mrr"].std())
    with pytest.raises(tkgc.TkgcError, match="--overwrite"):
        tkgc.report(results.directory, "page.html")


def test_labels_neither_overlap_nor_leave_the_figure(results):
    long_names = {
        model: f"{model} with a name that is much too long for one line of a legend"
        for model in ("complex", "tcomplex")
    }
    renamed = tkgc.Results(results.directory, results.records, display_names=long_names)
    with matplotlib.rc_context(RC_PARAMS):
        for plot in create_plots(renamed, create_groups(renamed, use_display_names=True)[0]):
            FigureCanvasAgg(plot.figure).draw()
            boxes = [text.get_window_extent() for text in list_visible_texts(plot.figure)]
            assert all(plot.figure.bbox.contains(*corner) for box in boxes for corner in box.corners()), plot.name
            assert not any(first.overlaps(second) for first, second in combinations(boxes, 2)), plot.name


def test_a_report_on_one_run_keeps_a_foreign_figure(trained, cli):
    foreign = Path(f"run-plots/{trained.facts.name}-learning-curves.csv")
    foreign.parent.mkdir()
    foreign.write_text("mine")
    assert "was not written by tkgc" in cli("report", trained.path, "--out", "run.html", "--plots", "png")[2]
    assert foreign.read_text() == "mine"
    assert cli("report", trained.path, "--out", "run.html")[0] == 0
    assert f"{trained.metrics['test']['mrr']:.3f}" in Path("run.html").read_text("utf-8")
