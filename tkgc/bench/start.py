"""The entry point of a benchmark. It starts the first worker before it imports torch."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from tkgc.bench.executors import LocalWorkers
from tkgc.files import StrPath, read_toml
from tkgc.keywords import SuiteKeywords

if TYPE_CHECKING:
    from tkgc.bench.results import Results


def benchmark(
    suite: StrPath | Mapping[str, Any] | None = None,
    *,
    out: StrPath,
    devices: Sequence[str] | None = None,
    ray: str | None = None,
    minutes: float | None = None,
    progress: bool = True,
    **overrides: Unpack[SuiteKeywords],
) -> "Results":
    """Run the searches and runs of a suite that are not finished, and write its tables.

    Args:
        suite: A TOML file, the name of a shipped suite, or a dictionary with the same keys.
        out: The benchmark directory. The same call resumes it.
        devices: One device for each local worker. By default every GPU, or else the CPU.
        ray: The address of a Ray cluster, to use instead of local workers.
        minutes: After this time no run or trial starts, and a run stops at the end of its epoch.
        progress: Print a line for each trial and run.
        **overrides: Keys of a suite, such as `models`, `datasets`, `seeds`, `settings`, `tune` and `external`,
            which take precedence over those of `suite`. `epochs=N` is short for `settings={"epochs": N}`.

    Returns:
        The results, with a row for each run.
    """
    deadline = math.inf if minutes is None else time.time() + 60 * minutes
    suite_keys: dict[str, Any] = dict(overrides)
    if "epochs" in suite_keys:
        settings = suite_keys.get("settings", {})
        settings = read_toml(Path(settings)) if isinstance(settings, str | Path) else settings
        suite_keys["settings"] = {**settings, "epochs": suite_keys.pop("epochs")}
    with closing(LocalWorkers()) as workers:
        from tkgc.bench.runner import BenchmarkRunner
        from tkgc.bench.suites import expand_suite, load_suite

        definition = suite if isinstance(suite, Mapping) else load_suite(suite) if suite else {}
        expanded_suite = expand_suite(definition, suite_keys)
        return BenchmarkRunner(expanded_suite, Path(out).resolve(), ray or workers, devices, deadline, progress).run()
