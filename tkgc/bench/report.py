"""One self-contained HTML page for a run or a benchmark, and its figures as files."""

import base64
import io
from importlib.resources import files
from pathlib import Path

import jinja2
import matplotlib

from tkgc.bench.outputs import OutputFiles
from tkgc.bench.plots import metrics, time_vectors
from tkgc.bench.plots.style import RC_PARAMS, Plot
from tkgc.bench.results import Results, load_results
from tkgc.bench.run_summary import RunSummary, summarize_run
from tkgc.bench.tables.documents import build_group_tables
from tkgc.bench.tables.groups import Group, create_groups
from tkgc.bench.tables.summary import build_summary_tables
from tkgc.data.tables.writers import write_table
from tkgc.errors import UnknownNameError, require_choice
from tkgc.files import StrPath, require_new_destination, write_text
from tkgc.log import log
from tkgc.models import registry
from tkgc.runs.directory import RunDirectory
from tkgc.runs.run import load_run

_PAGE_FILE = "report.html"
_PLOT_FUNCTIONS = (
    metrics.plot_test_mrr,
    metrics.plot_training_time,
    metrics.plot_learning_curves,
    metrics.plot_mrr_by_relation,
    metrics.plot_mrr_over_time,
    metrics.plot_sweeps,
    time_vectors.plot_time_vectors,
)
_PNG_DPI = 300


def report(
    folder: StrPath, out: StrPath | None = None, *, save_plots: str | None = None, overwrite: bool = False
) -> Path:
    """Write the tables and figures of a benchmark or a run as one HTML page, and return its path.

    Args:
        folder: The benchmark or run directory.
        out: The page. By default `report.html` in `folder`, which is replaced if tkgc wrote it.
        save_plots: `png` or `pdf`. Also save each figure, and its data as CSV, in `<page>-plots` beside the page.
        overwrite: Replace existing files, whoever wrote them.
    """
    results = load_results(folder)
    page_path = Path(out or Path(folder, _PAGE_FILE))
    page_outputs = OutputFiles(page_path.parent, "report", _is_legacy_page, overwrite)
    if save_plots:
        require_choice("plot format", save_plots, ("png", "pdf"))
    if out:
        require_new_destination(page_path, overwrite)
    else:
        page_outputs.require_replaceable([_PAGE_FILE])

    groups = create_groups(results, use_display_names=True)
    with matplotlib.rc_context(RC_PARAMS):
        plots = {group: create_plots(results, group) for group in groups}
        run_summary = _summarize_single_run(Path(folder))
        if run_summary is not None:
            plots[groups[0]].insert(0, run_summary.calibration_plot)
        if save_plots:
            plot_outputs = OutputFiles(page_path.with_name(f"{page_path.stem}-plots"), "report", overwrite=overwrite)
            _save_plots(plots, plot_outputs, save_plots)
        page = _render_page(results, plots, run_summary)
    if out:
        write_text(page_path, page)
    else:
        page_outputs.write_text(_PAGE_FILE, page)
    return page_path


def create_plots(results: Results, group: Group) -> list[Plot]:
    """Return the figures that apply to `group`."""
    return [plot for plot_function in _PLOT_FUNCTIONS for plot in plot_function(results, group)]


def _summarize_single_run(path: Path) -> RunSummary | None:
    directory = RunDirectory(path)
    if not directory.is_run():
        return None
    try:
        registry.reads_history(directory.read_record()["model"])
    except UnknownNameError:
        log.warning(f"the report has no predictions, since the model of {path} is not imported; pass --model")
        return None
    return summarize_run(load_run(path))


def _is_legacy_page(path: Path) -> bool:
    content = path.read_bytes()
    return content.startswith(b"<!doctype html>") and b"<title>tkgc: " in content


def _save_plots(plots: dict[Group, list[Plot]], outputs: OutputFiles, image_format: str) -> None:
    plots_by_stem = {f"{group.name}-{plot.name}": plot for group, group_plots in plots.items() for plot in group_plots}
    names = [f"{stem}.{suffix}" for stem in plots_by_stem for suffix in (image_format, "csv")]
    outputs.require_replaceable(names)
    for stem, plot in plots_by_stem.items():
        with outputs.write(f"{stem}.{image_format}") as staged_path:
            plot.figure.savefig(staged_path, dpi=_PNG_DPI)
        with outputs.write(f"{stem}.csv") as staged_path:
            write_table(plot.data, staged_path)
    outputs.remove_obsolete([name for name in outputs.list_names() if Path(name).stem in plots_by_stem])


def _encode_image(plot: Plot) -> str:
    """Return the figure as base64 SVG. In an `img` element, unlike inline markup, nothing in it can run."""
    buffer = io.BytesIO()
    plot.figure.savefig(buffer, format="svg", metadata={"Date": None})
    return base64.b64encode(buffer.getvalue()).decode()


def _render_page(results: Results, plots: dict[Group, list[Plot]], run_summary: RunSummary | None) -> str:
    sections = []
    for group, group_plots in plots.items():
        runs = [run for entry in group.entries for run in entry.runs.dropna(subset="settings").itertuples()]
        tables = build_group_tables(results, group, for_paper=False, by_relation=False)
        images = {plot.title: _encode_image(plot) for plot in group_plots}
        sections.append({"tables": tables, "images": images, "runs": runs})
    template_text = files("tkgc.bench").joinpath(_PAGE_FILE).read_text(encoding="utf-8")
    return jinja2.Template(template_text, autoescape=True).render(
        name=results.directory.resolve().name,
        results=results,
        summary_tables=build_summary_tables(results, list(plots)),
        sections=sections,
        run_summary=run_summary,
    )
