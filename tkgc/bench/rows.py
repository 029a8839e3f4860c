"""The row that records one run of a benchmark, with all that is needed to verify and repeat it."""

import json
from typing import Any

from tkgc import cards
from tkgc.bench.jobs import Job
from tkgc.bench.naming import get_display_name
from tkgc.errors import UnknownNameError
from tkgc.models import registry
from tkgc.runs.directory import RunDirectory

Row = dict[str, Any]

METRICS = ("mrr", "hits@1", "hits@3", "hits@10")
EVALUATION_COLUMNS = (*METRICS, "mean_rank", "queries", "filter", "ties")
COLUMNS = (
    *("model", "dataset", "seed", "status", *METRICS, "mean_rank", "valid_mrr", "variant", "preset", "error"),
    *("train_seconds", "rank_seconds", "epochs", "parameters", "queries", "filter", "ties", "protocol"),
    *("benchmark", "fingerprint", "settings", "precision", "versions", "hardware", "run"),
    *("task", "history", "reads_history", "display_name", "variant_settings", "tuning", "external"),
)
TEXT_COLUMNS = ("variant", "preset", "error", "benchmark", "fingerprint", "task", "variant_settings", "tuning")


def describe_model(model: str) -> Row:
    """Return the columns that depend on the model alone. `reads_history` is None if the model is not imported."""
    try:
        reads_history = registry.reads_history(model)
    except UnknownNameError:
        reads_history = None
    return {"model": model, "display_name": get_display_name(model), "reads_history": reads_history}


def create_planned_row(job: Job) -> Row:
    """Return the row of a job that has not run."""
    config = job.config
    time_settings = config.time.resolve(job.facts)
    return describe_model(config.model) | {
        "status": "pending",
        "dataset": job.facts.name,
        "benchmark": cards.find_benchmark(job.facts.fingerprint),
        "fingerprint": job.facts.fingerprint,
        "seed": config.training.seed,
        "preset": config.preset,
        "settings": json.dumps(config.settings),
        "variant": job.variant,
        "variant_settings": json.dumps(job.variant_settings),
        "tuning": json.dumps(job.tuning) if job.tuning else "",
        "protocol": time_settings.protocol,
        "task": time_settings.task,
        "history": time_settings.history,
        "run": "",
    }


def create_skipped_row(job: Job, dataset: str) -> Row:
    """Return the row of the model and variant of `job` on a benchmark that the suite does not run."""
    return create_planned_row(job) | {"status": "skipped", "dataset": dataset, "benchmark": dataset, "fingerprint": ""}


def create_run_row(run: RunDirectory) -> Row:
    """Return the row of a finished run."""
    record = run.read_record()
    settings = record["settings"]
    metrics = run.read_metrics() or {}
    test_metrics = metrics["test"]
    epochs = run.read_history()
    return describe_model(record["model"]) | {
        **{key: record[key] for key in ("preset", "parameters", "precision", "hardware")},
        **{key: test_metrics[key] for key in (*EVALUATION_COLUMNS, "protocol")},
        "status": "done",
        "dataset": record["data"]["name"],
        "benchmark": record["data"]["benchmark"],
        "fingerprint": record["data"]["fingerprint"],
        "seed": settings.get("training.seed", settings["seed"]),
        "settings": json.dumps(settings),
        "task": settings.get("task"),
        "history": test_metrics.get("history", "train"),
        "valid_mrr": (metrics.get("valid") or {}).get("mrr"),
        "train_seconds": sum(epoch["train_seconds"] for epoch in epochs),
        "rank_seconds": test_metrics.get("seconds"),
        "epochs": len(epochs),
        "versions": " ".join(f"{name}={version}" for name, version in record["versions"].items()),
    }
