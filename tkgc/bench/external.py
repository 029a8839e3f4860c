"""Results that were measured outside a benchmark: an `Evaluation`, or a stored run."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from tkgc import cards
from tkgc.bench.naming import DIGEST_LENGTH, create_slug
from tkgc.bench.rows import EVALUATION_COLUMNS, Row, create_run_row
from tkgc.errors import TkgcError
from tkgc.ranking.metrics import Evaluation
from tkgc.runs.directory import RunDirectory
from tkgc.runs.run import Run
from tkgc.runs.storage import report_damaged_file

_TABLE_METHOD = {"split": "test", "target": "entity", "filter": "time", "ties": "mean"}


@dataclass(frozen=True)
class ExternalResult:
    """A row of results, and the `Evaluation.to_frame()` that it summarizes."""

    row: Row
    ranks: pd.DataFrame

    @property
    def relative_path(self) -> str:
        """The directory of a benchmark that holds a copy of the ranks."""
        digest = hashlib.sha256(pd.util.hash_pandas_object(self.ranks).to_numpy().tobytes()).hexdigest()
        return f"external/{create_slug(self.row['model'])}-{digest[:DIGEST_LENGTH]}"


def load_seed_results(source: Any) -> list[ExternalResult]:
    """Return the results of an `Evaluation`, a `Run`, a run directory, or a list of these with one for each seed."""
    sources = source if isinstance(source, list | tuple) else [source]
    if not sources:
        raise TkgcError("expected at least one Evaluation or run, not an empty list")
    return [_load_result(item) for item in sources]


def _load_result(source: Any) -> ExternalResult:
    if isinstance(source, Evaluation):
        return ExternalResult(_create_evaluation_row(source), source.to_frame())
    if not isinstance(source, Run | str | os.PathLike):
        raise TkgcError(f"expected an Evaluation, a Run or a run directory, not {type(source).__name__}")
    run = RunDirectory(source.path if isinstance(source, Run) else Path(source))
    return ExternalResult(read_finished_run(run) | _TABLE_METHOD, run.read_ranks())


def read_finished_run(run: RunDirectory) -> Row:
    """Return the row of `run`, or raise a TkgcError if it is not a run or has no test metrics."""
    run.read_record()
    if not (run.read_metrics() or {}).get("test"):
        raise TkgcError(f"{run.path} has no test results: it is unfinished, or was trained without ranking test")
    with report_damaged_file(f"a file in {run.path}"):
        return create_run_row(run)


def _create_evaluation_row(evaluation: Evaluation) -> Row:
    metrics = evaluation.to_dict()
    return {
        **{key: metrics[key] for key in (*EVALUATION_COLUMNS, "split", "protocol", "history")},
        "model": "",
        "status": "done",
        "seed": None,
        "preset": "",
        "dataset": evaluation.facts.name,
        "benchmark": cards.find_benchmark(evaluation.fingerprint),
        "fingerprint": evaluation.fingerprint,
        "target": evaluation.target,
        "rank_seconds": evaluation.seconds,
    }


def load_external_results(
    sources: Mapping[str, Any], dataset_names: Mapping[str, str], query_counts: Mapping[tuple[str, str], int]
) -> list[ExternalResult]:
    """Return the results of a suite's `external` table, after checking that they can share a table with its runs.

    Args:
        sources: By label, anything that `load_seed_results` accepts.
        dataset_names: The suite's datasets, by fingerprint.
        query_counts: The suite's numbers of test queries, by fingerprint and protocol.
    """
    results = []
    for label, source in sources.items():
        try:
            for result in load_seed_results(source):
                _require_comparable(result.row, dataset_names, query_counts)
                dataset = dataset_names.get(result.row["fingerprint"], result.row["dataset"])
                names = {"model": label, "display_name": label, "dataset": dataset, "external": True}
                results.append(replace(result, row=result.row | names))
        except TkgcError as error:
            raise TkgcError(f"external.{label}: {error}") from None
    return results


def _require_comparable(
    row: Row, dataset_names: Mapping[str, str], query_counts: Mapping[tuple[str, str], int]
) -> None:
    for name, expected in _TABLE_METHOD.items():
        if row[name] != expected:
            raise TkgcError(f"it was ranked with {name}={row[name]}, and tables use {name}={expected}")
    if row["fingerprint"] not in dataset_names and row["dataset"] in dataset_names.values():
        raise TkgcError(f"its {row['dataset']} has other facts or splits than the suite's")
    expected_count = query_counts.get((row["fingerprint"], row["protocol"]), row["queries"])
    if row["queries"] != expected_count:
        raise TkgcError(f"it ranks {row['queries']} queries, and the test split has {expected_count}")
