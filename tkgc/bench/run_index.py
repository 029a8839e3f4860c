"""Finding the run directory of a job, so that a stored run is never trained again."""

from dataclasses import replace
from pathlib import Path

from tkgc.bench.jobs import Job
from tkgc.bench.naming import DIGEST_LENGTH, compute_digest
from tkgc.errors import TkgcError
from tkgc.log import log
from tkgc.runs.config import RunConfig
from tkgc.runs.directory import RunDirectory

RUNS_DIRECTORY = "runs"


class RunIndex:
    """The run directories of a benchmark, by digest. The rest of a directory's name is ignored.

    Args:
        directory: The benchmark directory.
        adopted_sources: For runs stored without a source hash, by path, the hash when they were first reused.
            New entries are added to it.
    """

    def __init__(self, directory: Path, adopted_sources: dict[str, str]) -> None:
        self.adopted_sources = adopted_sources
        self._paths: dict[str, str] = {}
        self._legacy_paths: dict[str, str] = {}
        for path in sorted(directory.glob(f"{RUNS_DIRECTORY}/*")):
            relative_path = f"{RUNS_DIRECTORY}/{path.name}"
            if legacy_digest := _compute_legacy_digest(RunDirectory(path)):
                self._legacy_paths[legacy_digest] = relative_path
            else:
                self._paths[path.name[-DIGEST_LENGTH:]] = relative_path

    def locate(self, job: Job) -> str:
        """Return the path of the job's run within the benchmark. Jobs with equal settings share one."""
        if job.digest not in self._paths:
            legacy_path = self._find_legacy_run(job)
            if legacy_path and job.source_hash:
                self.adopted_sources[legacy_path] = job.source_hash
            self._paths[job.digest] = legacy_path or f"{RUNS_DIRECTORY}/{job.directory_name}"
        return self._paths[job.digest]

    def apply_legacy_defaults(self, jobs: list[Job]) -> list[Job]:
        """Return `jobs`, with the defaults of tkgc 0.1 where the benchmark has matching runs from that release.

        Added seeds take those defaults too, and added models the stored `history`, so that they share one table.
        """
        if not self._legacy_paths or any(job.search for job in jobs):  # that release could not tune in a suite
            return jobs
        stored_models = set()  # pairs of a model and a fingerprint
        stored_forecasts = {}  # dataset names by fingerprint
        for job in jobs:
            legacy_config = job.config.with_legacy_defaults()
            if replace(job, config=legacy_config, source_hash=None).digest in self._legacy_paths:
                stored_models.add((job.config.model, job.facts.fingerprint))
                if legacy_config.time.history != job.config.time.history:
                    stored_forecasts[job.facts.fingerprint] = job.facts.name
        for name in stored_forecasts.values():
            log.info(f"{name}: continuing with history=train, as in the stored runs; set history to change it")

        def get_config(job: Job) -> RunConfig:
            legacy_config = job.config.with_legacy_defaults()
            if (job.config.model, job.facts.fingerprint) in stored_models:
                return legacy_config
            if job.facts.fingerprint in stored_forecasts:
                return job.config.update({"training.history": legacy_config.time.history})
            return job.config

        return [replace(job, config=get_config(job)) for job in jobs]

    def _find_legacy_run(self, job: Job) -> str | None:
        path = self._legacy_paths.get(replace(job, source_hash=None).digest)
        is_unchanged = path is not None and self.adopted_sources.get(path, job.source_hash) == job.source_hash
        return path if is_unchanged else None


def _compute_legacy_digest(run: RunDirectory) -> str | None:
    """Return the digest of a run that tkgc 0.1 stored, or None for any other directory."""
    try:
        record = run.read_record()
        if "source_hash" in record:
            return None
        # Recomputed, since the model may have gained settings, such as those that it now inherits.
        config = RunConfig(record["model"], record["preset"], {}).update(record["settings"])
        return compute_digest(config.identity, record["data"]["fingerprint"])
    except (TkgcError, KeyError):  # not started, damaged, or of a model that this suite does not import
        return None
