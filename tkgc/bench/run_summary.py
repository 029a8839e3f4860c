"""What the report of a single run adds for a colleague: a baseline, calibration, and the top predictions."""

import tempfile
from dataclasses import dataclass
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from tkgc.bench.plots.style import Plot
from tkgc.errors import TkgcError
from tkgc.models.masked_scorer import MaskedScorer
from tkgc.prediction.evidence_text import describe_evidence
from tkgc.prediction.reliability import compute_calibration_error
from tkgc.runs.run import Run
from tkgc.runs.setting_names import add_prefix
from tkgc.runs.train import train

_BASELINE = "recurrency"
_LIST_LENGTH = 15
_MAX_HORIZON = 7
_FIGURE_SIZE = (4.6, 3.5)


@dataclass(frozen=True)
class RunSummary:
    """The sections of one run's page.

    Attributes:
        metrics: The test metrics of the model and of the counting baseline, by label.
        predictions: Rows of the likeliest missing or future facts, each with its evidence as lines of text.
        note: What the probabilities in `predictions` mean, or why there are none.
    """

    metrics: dict[str, dict[str, Any]]
    calibration_plot: Plot
    predictions_title: str
    predictions: list[dict[str, Any]]
    note: str


def summarize_run(run: Run) -> RunSummary:
    """Rank the baseline on the run's data, measure its calibration on test, and list its top predictions."""
    with tempfile.TemporaryDirectory() as directory:
        settings = add_prefix("training", vars(run.config.time))
        baseline = train(_BASELINE, run.facts, out=directory, device="cpu", progress=False, **settings)
        metrics = {run.config.model: run.metrics, f"Counting ({_BASELINE})": baseline.metrics}
    title = "The likeliest next facts" if run.task.graph.forecasts else "The likeliest missing facts"
    try:
        predictions, note = _list_predictions(run)
    except TkgcError as error:
        predictions, note = [], f"None can be listed: {error}"
    test_metrics = {label: (splits or {})["test"] for label, splits in metrics.items()}
    return RunSummary(test_metrics, _plot_calibration(run.measure_calibration()), title, predictions, note)


def _list_predictions(run: Run) -> tuple[list[dict[str, Any]], str]:
    explain = isinstance(run.scorer, MaskedScorer)
    if run.task.graph.forecasts:
        unit = "bin" if run.task.timeline.edges else run.task.timeline.unit
        horizon = min(_MAX_HORIZON, max(run.task.graph.times // 8, 1)) if unit == "day" else 1
        frame = run.forecast_facts(horizon, _LIST_LENGTH, explain=explain)
        note = (
            f"The probability is that the fact occurs within {horizon} {unit}{'s' * (horizon > 1)} after the data ends."
        )
    else:
        frame = run.predict_missing_facts(_LIST_LENGTH, explain=explain)
        note = "The probability is that the fact is true, if the data lacks about as many facts as were held out."
    if explain:
        frame["evidence"] = [list(map(describe_evidence, facts)) for facts in frame["evidence"]]
        note += " Each fact of the evidence shows how much it raises the model's score."
    return frame.to_dict("records"), note


def _plot_calibration(bins: pd.DataFrame) -> Plot:
    figure = Figure(_FIGURE_SIZE)
    axes = figure.add_subplot(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
    axes.set(xlabel="probability of the top answer", ylabel="fraction that are true")
    axes.plot([0, 1], [0, 1], "--", color="grey", linewidth=1)
    axes.plot(bins["probability"], bins["frequency"], color="C0", linewidth=1)
    axes.scatter(bins["probability"], bins["frequency"], s=10 + 300 * bins["queries"] / bins["queries"].sum())
    title = f"Calibration on {bins['queries'].sum():,} test queries: mean error {compute_calibration_error(bins):.3f}"
    return Plot("calibration", title, figure, bins)
