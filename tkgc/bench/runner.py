"""Running a suite into a benchmark directory, which the same call resumes."""

import re
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import torch

from tkgc.bench.executors import LocalWorkers, Outcomes, run_on_ray
from tkgc.bench.jobs import Job, execute_task
from tkgc.bench.outputs import OutputFiles
from tkgc.bench.results import RECORD_FILE, Results, load_results
from tkgc.bench.rows import Row, create_planned_row, create_run_row
from tkgc.bench.run_index import RunIndex
from tkgc.bench.suites import Suite
from tkgc.bench.tables.documents import render_documents
from tkgc.data.tables.writers import write_table
from tkgc.errors import TkgcError
from tkgc.files import lock_directory
from tkgc.runs.directory import RANKS, RunDirectory
from tkgc.training.hardware import choose_device, list_devices

_CSV_FILE = "results.csv"
# The first bytes of each file as tkgc 0.1 wrote it. With no finished run, the tables were empty.
_LEGACY_PREFIXES = {
    _CSV_FILE: rb"model,dataset,seed,status,mrr,",
    "results.md": rb"\Z|### .*: test split, time-aware filter",
    "results.tex": rb"\Z|\\begin\{table\}\s+\\caption\{.*: test split, time-aware filter",
}
_SUITE_COLUMNS = ("dataset", "variant", "variant_settings", "tuning", "task")


class BenchmarkRunner:
    """Runs the unfinished searches of a suite, then its unfinished jobs, and writes the results.

    Args:
        suite: The validated suite.
        directory: The benchmark directory, as an absolute path.
        executor: The local workers, or the address of a Ray cluster.
        devices: One for each local worker, or None for the default.
        deadline: The Unix time after which no work starts.
        show_progress: Print progress to standard error.
    """

    def __init__(
        self,
        suite: Suite,
        directory: Path,
        executor: LocalWorkers | str,
        devices: Sequence[str] | None,
        deadline: float,
        show_progress: bool,
    ) -> None:
        self.suite = suite
        self.directory = directory
        self.executor = executor
        self.devices = [str(choose_device(name)) for name in devices or list_devices()]
        self.deadline = deadline
        self.show_progress = show_progress
        self.outputs = OutputFiles(directory, "benchmark", _is_legacy_output)
        self.errors: dict[str, str] = {}  # by the relative path of a run or a search

    def run(self) -> Results:
        """Do the remaining work, and return the results."""
        self._require_usable_directory()
        with lock_directory(self.directory):
            has_record = (self.directory / RECORD_FILE).exists()
            index = RunIndex(self.directory, load_results(self.directory).adopted_sources if has_record else {})
            jobs = self._run_searches(index.apply_legacy_defaults(self.suite.jobs))
            results = self._run_jobs(jobs, index)
            documents = render_documents(results)
            for name, text in documents.items():
                self.outputs.write_text(name, text)
            self.outputs.remove_obsolete({_CSV_FILE, *documents})
        return results

    def _require_usable_directory(self) -> None:
        if RunDirectory(self.directory).is_run():
            raise TkgcError(f"{self.directory} holds a run, not a benchmark; choose another --out")
        if (self.directory / RECORD_FILE).exists():
            load_results(self.directory)
        self.outputs.require_replaceable([*_LEGACY_PREFIXES, *self.outputs.list_names()])

    def _run_searches(self, jobs: list[Job]) -> list[Job]:
        """Return `jobs` with their tuned settings. A job whose search is unfinished keeps its `search`."""
        searches = {job.search.relative_path: (job.search, job.pickled_classes) for job in jobs if job.search}
        outcomes = {path: search.read_outcome(self.directory / path) for path, (search, _) in searches.items()}
        report = partial(_print_progress, self.show_progress)
        tasks = {
            path: (partial(search.run, self.directory / path, self.deadline, report), pickled_classes)
            for path, (search, pickled_classes) in searches.items()
            if outcomes[path] is None and time.time() < self.deadline
        }
        for path, error in self._execute(tasks):
            outcomes[path] = searches[path][0].read_outcome(self.directory / path)
            if error and time.time() < self.deadline:
                self.errors[path] = f"tuning failed: {error}"
        tuned_jobs = []
        for job in jobs:
            outcome = outcomes[job.search.relative_path] if job.search else None
            tuned_jobs.append(job.apply_tuning(outcome) if outcome else job)
        return tuned_jobs

    def _run_jobs(self, jobs: list[Job], index: RunIndex) -> Results:
        paths = [job.search.relative_path if job.search else index.locate(job) for job in jobs]
        rows = list(map(self._create_row, jobs, paths))
        other_rows = [*self._store_external_results(), *self.suite.skipped_rows]
        results = self._write_results([*rows, *other_rows], index)

        queued_jobs = {
            path: job
            for job, path, row in zip(jobs, paths, rows, strict=True)
            if row["status"] == "pending" and not job.search and time.time() < self.deadline
        }
        show_bar = self.show_progress and len(self.devices) == 1 and not isinstance(self.executor, str)
        tasks = {
            path: (partial(job.run, self.directory / path, self.deadline, show_bar), job.pickled_classes)
            for path, job in queued_jobs.items()
        }
        start_time = time.time()
        for ended_count, (path, error) in enumerate(self._execute(tasks), 1):
            if error:
                self.errors[path] = error
            for row_index, job in enumerate(jobs):
                if paths[row_index] == path:
                    rows[row_index] = self._create_row(job, path)
            results = self._write_results([*rows, *other_rows], index)
            if rows[paths.index(path)]["status"] != "pending":
                seconds_per_job = (time.time() - start_time) / ended_count
                remaining_time = timedelta(seconds=round(seconds_per_job * (len(tasks) - ended_count)))
                outcome = f"{queued_jobs[path]}: {error or 'done'}; about {remaining_time} left"
                _print_progress(self.show_progress, f"[{ended_count}/{len(tasks)}] {outcome}")
        return results

    def _execute(self, functions: Mapping[str, tuple[Callable[[str], Any], bytes]]) -> Outcomes:
        """Call each function with a device, in a worker that has registered the pickled model classes."""
        if not functions:
            return iter(())
        tasks = {key: partial(execute_task, *arguments) for key, arguments in functions.items()}
        if isinstance(self.executor, str):
            return run_on_ray(tasks, self.executor)
        thread_count = max(torch.get_num_threads() // len(self.devices), 1)
        tasks = {key: partial(task, thread_count=thread_count) for key, task in tasks.items()}
        return self.executor.run(tasks, self.devices)

    def _create_row(self, job: Job, path: str) -> Row:
        row = create_planned_row(job) | {"run": path}
        run = RunDirectory(self.directory / path)
        if path in self.errors:
            return row | {"status": "failed", "error": self.errors[path]}
        if job.search or run.read_metrics() is None:
            return row
        return row | create_run_row(run) | {column: row[column] for column in _SUITE_COLUMNS}

    def _store_external_results(self) -> list[Row]:
        """Copy the ranks of each external result into the benchmark, and return their rows."""
        rows = []
        for result in self.suite.external_results:
            ranks_path = self.directory / result.relative_path / RANKS
            if not ranks_path.exists():
                write_table(result.ranks, ranks_path)
            rows.append(result.row | {"run": result.relative_path})
        return rows

    def _write_results(self, rows: list[Row], index: RunIndex) -> Results:
        results = Results(
            self.directory,
            rows,
            unfinished=sum(row["status"] == "pending" for row in rows),
            published=self.suite.published,
            display_names=self.suite.display_names,
            adopted_sources=index.adopted_sources,
        )
        results.write_record()
        with self.outputs.write(_CSV_FILE) as staged_path:
            write_table(results.rows, staged_path)
        return results


def _is_legacy_output(path: Path) -> bool:
    if path.name not in _LEGACY_PREFIXES or not path.with_name(RECORD_FILE).exists():
        return False
    return re.match(_LEGACY_PREFIXES[path.name], path.read_bytes()) is not None


def _print_progress(is_enabled: bool, line: str) -> None:
    if is_enabled:
        print(line, file=sys.stderr)
