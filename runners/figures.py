"""Record finished runs in models/cards/measured.csv, and regenerate the generated pages of the manual.

python -m runners.figures [RUN_OR_BENCHMARK ...]
"""

import json
import sys
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from runners.api_reference import render_api_reference
from tkgc import cards
from tkgc.bench.results import load_results
from tkgc.bench.rows import METRICS
from tkgc.runs.config import RunConfig

ROOT = Path(__file__).parent.parent
MEASURED_CSV = ROOT / "models/cards/measured.csv"
CONFIGURATION_COLUMNS = ["model", "dataset", "preset", "changes", "history"]
RECORDED_COLUMNS = [
    *(*CONFIGURATION_COLUMNS, "seed", *METRICS, "valid_mrr", "train_seconds", "rank_seconds"),
    *("parameters", "protocol", "hardware", "settings"),
]
# Published figures are those of full-size models, so they are not shown beside these presets.
_REDUCED_PRESETS = ("small", "study")


def format_changed_settings(settings: dict[str, Any], base_settings: dict[str, Any]) -> str:
    """Return the settings that differ from `base_settings`, seeds excluded, in the syntax of `--set`."""
    assignments = [
        f"{name}={str(value).lower()}"
        for name, value in sorted(settings.items())
        if name.split(".")[-1] != "seed" and base_settings[name] != value
    ]
    return " ".join(assignments)


def read_recorded_runs() -> pd.DataFrame:
    return pd.read_csv(MEASURED_CSV, keep_default_na=False)


def is_forecast_dataset(name: str) -> bool:
    return cards.list_datasets()[name].get("task") == "forecast"


def record_runs(directories: list[str]) -> None:
    """Add the finished benchmark runs in `directories`. A run replaces one of equal configuration, seed and device."""
    rows = pd.concat(load_results(directory).rows for directory in directories)
    rows = rows.query("status == 'done' and benchmark != ''")
    if rows.empty:
        raise SystemExit(f"no finished run on a built-in benchmark in {', '.join(directories)}")
    new_runs = pd.DataFrame(map(create_record, rows.to_dict("records")))[RECORDED_COLUMNS]
    new_runs = new_runs.round({"train_seconds": 1, "rank_seconds": 2}).round(4)
    runs = pd.concat([read_recorded_runs(), new_runs], ignore_index=True)
    runs["gpu"] = runs["hardware"].map(_get_gpu_name)
    key_columns = [*CONFIGURATION_COLUMNS, "gpu", "seed"]
    runs = runs.drop_duplicates(key_columns, keep="last").sort_values(key_columns)
    runs[RECORDED_COLUMNS].to_csv(MEASURED_CSV, index=False)


def create_record(row: dict[str, Any]) -> dict[str, Any]:
    """Return the row of measured.csv for a row of `Results`."""
    model, preset, dataset = row["model"], row["preset"], row["benchmark"]
    settings = RunConfig(model, preset, json.loads(row["settings"])).apply_overrides({}).settings
    preset_settings = RunConfig.from_preset(model, preset, dataset).settings
    default_settings = RunConfig(model, "", {}).apply_overrides({}).settings
    # A run stores what `auto` resolved to, which is no change to the preset. The history has a column of its own.
    is_forecast = is_forecast_dataset(dataset)
    history = settings["history"] if is_forecast else ""
    settings["history"] = preset_settings["history"]
    if settings["task"] == ("forecast" if is_forecast else "complete"):
        settings["task"] = preset_settings["task"]
    return row | {
        "dataset": dataset,
        "history": history,
        "changes": format_changed_settings(settings, preset_settings),
        "settings": format_changed_settings(settings, default_settings),
    }


def _get_gpu_name(hardware: str) -> str:
    """Return the GPU's name, or an empty string for a CPU."""
    return "" if " CPU," in hardware else hardware


def _summarize_seeds(runs: pd.DataFrame) -> dict[str, str]:
    """Return the table row for runs that differ only in their seed."""
    run = runs.iloc[0]
    deviation = f" ± {runs['mrr'].std():.3f}" if len(runs) > 1 else ""
    published = cards.list_models().get(run["model"], {}).get("published", {}).get(run["dataset"])
    has_avx2_run = runs["hardware"].str.contains("AVX2").any()
    thread_counts = runs["hardware"].str.extract(r"(\d+) threads", expand=False).dropna().unique()
    return {
        "Data": run["dataset"],
        "Model": f"`{run['model']}`" + cards.get_caveat(run["model"]),
        "Preset": f"`{run['preset']}`",
        "History": f"`{run['history']}`" if run["history"] else "",
        "With `--set`": f"`{run['changes']}`" if run["changes"] else "",
        "Test MRR": f"{runs['mrr'].mean():.3f}{deviation}",
        "Published": f"{published:.3f}" if published and run["preset"] not in _REDUCED_PRESETS else "",
        "Hits@1 / 3 / 10": " / ".join(f"{runs[metric].mean():.3f}" for metric in METRICS[1:]),
        "Seeds": str(len(runs)),
        "GPU": run["gpu"],
        "Threads": "" if list(thread_counts) == ["1"] else ", ".join(thread_counts),
        "Training s": f"{runs['train_seconds'].mean():.0f}{' †' if has_avx2_run else ''}",
        "Ranking s": f"{runs['rank_seconds'].mean():.1f}",
        "Parameters": f"{run['parameters'] / 1e6:.1f} M",
    }


def format_table(runs: pd.DataFrame, show_dataset: bool = True) -> str:
    """Return a Markdown table with a row for each configuration, without its empty columns."""
    groups = runs.groupby([*CONFIGURATION_COLUMNS, "gpu"])
    table = pd.DataFrame(_summarize_seeds(group) for _, group in groups)
    table = table.sort_values(["Data", "History", "Test MRR"], ascending=[True, True, False], kind="stable")
    table = table.loc[:, (table != "").any()]
    if not show_dataset:
        table = table.drop(columns="Data")
    rows = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _choose_section(run: pd.Series) -> str:
    """Return the one section of the results page that shows `run`."""
    if is_forecast_dataset(run["dataset"]):
        return "forecasting"
    if run["protocol"] != "endpoints":
        return "protocols"
    if run["preset"] == "study":
        return "ablations"
    return "other" if run["changes"] or run["preset"] in _REDUCED_PRESETS else f"completion/{run['dataset']}"


def render_results_page(runs: pd.DataFrame) -> str:
    """Return the text of docs/results.md for the recorded `runs`."""
    runs = runs.assign(gpu=runs["hardware"].map(_get_gpu_name), section=runs.apply(_choose_section, axis=1))

    def format_section(section: str) -> str:
        section_runs = runs[runs["section"] == section]
        tables = []
        for is_gpu, device_runs in section_runs.groupby(section_runs["gpu"] != ""):
            table = format_table(device_runs, show_dataset=not section.startswith("completion/"))
            tables.append(f"Measured on {'a GPU' if is_gpu else 'CPU'}:\n\n{table}")
        return "\n\n".join(tables) or "Not run."

    template_text = (ROOT / "runners/results.md.jinja").read_text(encoding="utf-8")
    template = jinja2.Template(template_text, trim_blocks=True, keep_trailing_newline=True)
    completion_datasets = [name for name in cards.list_datasets() if not is_forecast_dataset(name)]
    return template.render(format_section=format_section, completion_datasets=completion_datasets)


def render_pages() -> dict[str, str]:
    """Return the text of each generated page, by its path in the repository."""
    return {"docs/results.md": render_results_page(read_recorded_runs()), "docs/api.md": render_api_reference()}


def main() -> None:
    if directories := sys.argv[1:]:
        record_runs(directories)
    for path, text in render_pages().items():
        (ROOT / path).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
