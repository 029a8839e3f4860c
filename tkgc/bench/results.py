"""The results of a benchmark, and the record that stores them."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from tkgc.bench.comparison import Comparison, SeedRanks, compare_ranks, load_seed_ranks
from tkgc.bench.external import read_finished_run
from tkgc.bench.rows import COLUMNS, METRICS, TEXT_COLUMNS, Row, describe_model
from tkgc.errors import TkgcError, require_choice
from tkgc.files import StrPath, read_json, write_json
from tkgc.runs.directory import RunDirectory
from tkgc.runs.storage import report_damaged_file, require_supported_format

FORMAT = 1
RECORD_FILE = "benchmark.json"
_REQUIRED_COLUMNS = {"model", "dataset", "seed", "status", "preset", "protocol", "run"}
_NUMERIC_COLUMNS = (*METRICS, "mean_rank", "valid_mrr", "train_seconds", "rank_seconds")
_ENDED_STATUSES = ("done", "failed")


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """The results of a benchmark, as `tkgc.benchmark` and `tkgc.load_results` return them.

    Args:
        directory: The benchmark directory.
        records: A row for each run in the suite's order, including those that are pending or skipped.
        unfinished: The number of runs that have neither finished nor failed.
        published: The suite's `[[published]]` tables.
        display_names: The suite's `display_names`.
        adopted_sources: For runs stored without a source hash, by directory, the hash when they were first reused.
    """

    directory: Path
    records: list[Row]
    unfinished: int = 0
    published: list[dict[str, Any]] = field(default_factory=list)
    display_names: dict[str, str] = field(default_factory=dict)
    adopted_sources: dict[str, str] = field(default_factory=dict)
    _ranks_cache: dict[tuple[str, ...], SeedRanks] = field(default_factory=dict, init=False)

    def __repr__(self) -> str:
        return f"Results({len(self.rows)} runs, {self.unfinished} unfinished, in {self.directory})"

    @cached_property
    def rows(self) -> pd.DataFrame:
        """A row for each finished or failed run, as in `results.csv`."""
        return _create_frame([row for row in self.records if row["status"] in _ENDED_STATUSES])

    @cached_property
    def labelled_rows(self) -> pd.DataFrame:
        """All rows, each with a `label` to type and a `title` to print, which name its model, variant and preset."""
        rows = _create_frame(self.records)
        # A preset is named only where the model has several.
        has_several_presets = rows.groupby("model")["preset"].transform("nunique") > 1
        presets = rows["preset"].where(has_several_presets, "")
        default_names = zip(rows["model"], rows["display_name"], strict=True)
        display_names = pd.Series([self.display_names.get(model) or name for model, name in default_names])
        # A subclass inherits its parent's `display_name`.
        is_shared = rows["model"].groupby(display_names).transform("nunique") > 1
        display_names = display_names.where(~is_shared, display_names + " (" + rows["model"] + ")")
        labels = map(_join_names, rows["model"], rows["variant"], presets)
        titles = map(_join_names, display_names, rows["variant"], presets)
        return rows.assign(label=list(labels), title=list(titles), display_name=display_names)

    def compare(
        self,
        first: Any,
        second: Any,
        dataset: str | None = None,
        protocol: str | None = None,
        history: str | None = None,
    ) -> Comparison:
        """Test whether two models differ in test MRR.

        Args:
            first: A label of the tables, a display name, an import path, or a variant's name, in any case and
                punctuation. Or anything that `tkgc.compare` accepts.
            second: The same, for the other model.
            dataset: Required if the models share several datasets.
            protocol: Required if they share several interval protocols.
            history: Required if they share several values of the setting `history`.
        """
        rows = self.labelled_rows.query("status == 'done'")
        selection = {"dataset": dataset, "protocol": protocol, "history": history}
        for column, value in selection.items():
            if value is not None:
                require_choice(column, value, list(rows[column].unique()))
                rows = rows[rows[column] == value]
        operands = [_select_operand(rows, source) for source in (first, second)]
        frames = [operand for operand in operands if isinstance(operand, pd.DataFrame)]
        for operand in operands:
            if isinstance(operand, SeedRanks):  # its data determines the dataset
                rows = _prefer_rows(rows, {key: operand.method[key] for key in ("fingerprint", "protocol", "history")})
        for column in selection if frames else ():
            shared_values = set(rows[column]).intersection(*(frame[column] for frame in frames))
            if len(shared_values) != 1:
                choices = ", ".join(sorted(shared_values))
                problem = f"pass {column}, one of: {choices}" if choices else f"they have no {column} in common"
                raise TkgcError(f"cannot compare these results: {problem}")
            rows = rows[rows[column].isin(shared_values)]
            frames = [frame[frame[column].isin(shared_values)] for frame in frames]
        ranks = [
            operand if isinstance(operand, SeedRanks) else self.read_ranks(rows[rows.index.isin(operand.index)])
            for operand in operands
        ]
        return compare_ranks(*ranks)

    def get_run_directory(self, relative_path: str) -> RunDirectory:
        """Return the directory that a row's `run` column names."""
        return RunDirectory(self.directory / relative_path)

    def read_ranks(self, rows: pd.DataFrame) -> SeedRanks:
        """Return the test ranks of `rows`, which are the finished seeds of one model on one dataset."""
        paths = tuple(rows["run"])
        if paths not in self._ranks_cache:
            frames = [self.get_run_directory(path).read_ranks() for path in paths]
            self._ranks_cache[paths] = SeedRanks.create(rows.to_dict("records"), frames)
        return self._ranks_cache[paths]

    def write_record(self) -> None:
        """Write `benchmark.json`."""
        rows = [row | {"index": index} for index, row in enumerate(self.records)]
        record = {
            "format": FORMAT,
            "planned": len(self.rows) + self.unfinished,
            "rows": [row for row in rows if row["status"] in _ENDED_STATUSES],
            "not_run": [row for row in rows if row["status"] not in _ENDED_STATUSES],
            "published": self.published,
            "display_names": self.display_names,
            "adopted_sources": self.adopted_sources,
        }
        write_json(self.directory / RECORD_FILE, record)


def load_results(path: StrPath) -> Results:
    """Open the results of a benchmark without running anything.

    Args:
        path: A benchmark directory, or a finished run as a benchmark of one.
    """
    directory = Path(path)
    run = RunDirectory(directory)
    if run.is_run():
        return Results(directory, [read_finished_run(run) | {"run": "."}])
    if not (directory / RECORD_FILE).exists():
        raise TkgcError(f"{directory} is neither a run nor a benchmark directory")
    record = read_json(directory / RECORD_FILE)
    with report_damaged_file(directory / RECORD_FILE):
        require_supported_format(directory, record["format"], FORMAT)
        rows = [*record["rows"], *record.get("not_run", [])]
        if not all(row.keys() >= _REQUIRED_COLUMNS for row in rows):
            raise ValueError("a row is incomplete")
        rows.sort(key=lambda row: row.get("index", 0))
        unfinished = record["planned"] - len(record["rows"])
        extras = {key: record[key] for key in ("published", "display_names", "adopted_sources") if key in record}
        return Results(directory, [_migrate_row(row) for row in rows], unfinished, **extras)


def _migrate_row(row: Row) -> Row:
    """Add the columns that tkgc 0.1 did not store."""
    return row if "history" in row else describe_model(row["model"]) | {"history": "train"} | row


def _create_frame(records: list[Row]) -> pd.DataFrame:
    filled_records = [
        row | {column: row.get(column) or "" for column in TEXT_COLUMNS} | {"external": row.get("external", False)}
        for row in records
    ]
    frame = pd.DataFrame(filled_records, columns=COLUMNS)
    frame = frame.astype(dict.fromkeys(_NUMERIC_COLUMNS, float))
    # An external Evaluation has no seed, which would otherwise turn the others into floats.
    return frame.astype({"seed": "Int64"}) if frame["seed"].isna().any() else frame


def _join_names(*names: str) -> str:
    return ", ".join(filter(None, names))


def _normalize_label(label: str) -> str:
    return re.sub(r"[\s,/_()\[\]]+", " ", label.casefold()).strip()


def _prefer_rows(rows: pd.DataFrame, values: dict[str, Any]) -> pd.DataFrame:
    """Return the rows that have these values, or all rows if none does."""
    is_match = (rows[list(values)] == pd.Series(values)).all(axis=1)
    return rows[is_match] if is_match.any() else rows


def _select_operand(rows: pd.DataFrame, source: Any) -> pd.DataFrame | SeedRanks:
    """Return the rows that the label `source` names, or else the ranks of the external result that it is."""
    if not isinstance(source, str):
        return load_seed_ranks(source)
    if source in set(rows["label"]):
        return rows[rows["label"] == source]
    candidates = _match_labels(rows, source)
    if len(candidates) == 1:
        return rows[rows["label"] == candidates[0]]
    if not candidates and RunDirectory(Path(source)).is_run():
        return load_seed_ranks(source)
    choices = ", ".join(map(repr, candidates or rows["label"].unique()))
    raise TkgcError(f"{'ambiguous' if candidates else 'unknown'} model {source!r}; choose from {choices}")


def _match_labels(rows: pd.DataFrame, text: str) -> list[str]:
    """Return the labels that `text` spells in full, or else those that it abbreviates."""
    spellings = {_normalize_label(text), _normalize_label(re.sub(r"[\w.]+:", "", text))}  # `module:Class` as `class`
    full_matches = []
    partial_matches = []
    for row in rows.drop_duplicates("label").itertuples():
        models = (row.model, row.display_name)
        full_names = [row.title, *(_join_names(*names) for names in product(models, [row.variant], ("", row.preset)))]
        if spellings & set(map(_normalize_label, full_names)):
            full_matches.append(row.label)
        elif spellings & set(map(_normalize_label, filter(None, (*models, row.variant)))):
            partial_matches.append(row.label)
    return full_matches or partial_matches
