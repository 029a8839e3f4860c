"""The commands on many runs: `benchmark`, `compare`, `report` and `tune`."""

import math
import shlex
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

import tkgc
from tkgc.cli import common
from tkgc.errors import TkgcError
from tkgc.files import read_toml

_SHIPPED_SUITES = "demo, quick, forecasting, table2, table3, table4, layers or gpu"
_RESUME_HINT = "; the same command resumes"


def add_commands(commands: common.Commands) -> None:
    _add_benchmark_command(commands)
    _add_compare_command(commands)
    _add_report_command(commands)
    _add_tune_command(commands)


def _add_benchmark_command(commands: common.Commands) -> None:
    parser = common.add_command(commands, "benchmark", run_benchmark)
    parser.set_defaults(after_interrupt=_RESUME_HINT)
    add = parser.add_argument
    add("suite", nargs="?", metavar="SUITE", help=f"a TOML file, or {_SHIPPED_SUITES}")
    add("--models", type=common.parse_list, metavar="A,B")
    add("--datasets", type=common.parse_list, metavar="X,Y")
    add("--seeds", type=common.parse_list, metavar="0,1")
    add("--out", required=True, metavar="DIR", help="the benchmark directory")
    add("--tune", type=int, metavar="N", help="first search each model's settings with N trials on validation")
    common.add_settings(parser)
    add("--devices", type=common.parse_list, metavar="D,D", help="one for each worker (default: every GPU, or the CPU)")
    add("--ray", metavar="ADDRESS", help="run on this Ray cluster")
    add("--minutes", type=float, metavar="N", help="stop, resumably, after about this long")
    common.add_json(parser)
    common.add_read_options(parser)


def _add_compare_command(commands: common.Commands) -> None:
    parser = common.add_command(commands, "compare", compare_models)
    add = parser.add_argument
    add("directory", nargs="?", metavar="DIR", help="a benchmark directory")
    add("first", metavar="FIRST", help="a label of DIR's tables, or a run directory")
    add("second", metavar="SECOND", help="the same, for the other model")
    for name in ("dataset", "protocol", "history"):
        add(f"--{name}", metavar="NAME", help="required if the models share several in DIR")
    common.add_json(parser)


def _add_report_command(commands: common.Commands) -> None:
    add = common.add_command(commands, "report", write_report).add_argument
    add("directory", metavar="DIR", help="a run or benchmark directory")
    add("--out", metavar="FILE", help="default: report.html in DIR")
    add("--model", metavar="PATH", help="the import path of a run's model, if it is your own")
    add("--plots", choices=("png", "pdf"), help="also save each figure, with its data as CSV")
    add("--overwrite", action="store_true", help="replace existing files, whoever wrote them")


def _add_tune_command(commands: common.Commands) -> None:
    parser = common.add_command(commands, "tune", tune_model)
    parser.set_defaults(after_interrupt=_RESUME_HINT)
    add = parser.add_argument
    add("model", metavar="MODEL")
    add("data", metavar="DATA", help=common.DATA_HELP)
    add("--out", required=True, metavar="DIR", help="holds the study, and settings.toml at the end")
    add("--trials", type=int, default=20, metavar="N", help="in total, including earlier calls (default: 20)")
    add("--minutes", type=float, metavar="N", help="start no trial after this long")
    add("--space", type=Path, metavar="FILE", help="a TOML search space to use instead of the model's")
    common.add_settings(parser)
    common.add_device(parser)
    common.add_read_options(parser)


def run_benchmark(arguments: Namespace) -> None:
    """Train and compare many models under one protocol."""
    settings = common.get_settings(arguments)
    option_names = ("models", "datasets", "seeds", "preset", "tune", "out", "devices", "ray", "minutes")
    options = common.get_given_arguments(arguments, option_names)
    common.add_working_directory_to_path()
    results = tkgc.benchmark(arguments.suite, settings=settings, read=common.get_read_options(arguments), **options)
    if arguments.json:
        print(results.rows.to_json(orient="records", force_ascii=False))
    else:
        _print_tables(results)
        print(f"saved in {arguments.out}" + (f"; {results.unfinished} runs are left" if results.unfinished else ""))
    if failed_count := (results.rows["status"] == "failed").sum():
        raise TkgcError(f"{failed_count} of {len(results.rows)} runs failed; the same command retries them")


def _print_tables(results: "tkgc.Results") -> None:
    from tkgc.bench.tables.documents import build_tables

    for table in build_tables(results, by_relation=False):
        common.print_rows([[table.caption]])
        common.print_rows(map(str, row) for row in table.flatten())
        common.print_rows([line] for note in table.notes for line in note.splitlines())
        print()


def compare_models(arguments: Namespace) -> None:
    """Test whether two models differ in test MRR."""
    names = arguments.first, arguments.second
    selection = common.get_given_arguments(arguments, ("dataset", "protocol", "history"))
    if arguments.directory:
        comparison = tkgc.load_results(arguments.directory).compare(*names, **selection)
    elif selection:
        raise TkgcError(f"--{next(iter(selection))} needs a benchmark directory")
    else:
        comparison = tkgc.compare(*names)
    if arguments.json:
        common.print_json({name: _replace_nan(value) for name, value in asdict(comparison).items()})
        return
    columns = names, comparison.means, comparison.deviations, comparison.seed_counts
    common.print_rows([("model", "MRR", "deviation", "seeds"), *zip(*columns, strict=True)])
    print(f"difference {comparison.mrr:+.4f}, 95% interval [{comparison.low:+.4f}, {comparison.high:+.4f}]")
    print(f"paired t-test over {comparison.fact_count} test facts: p = {comparison.p_value:.3g}")
    if not math.isnan(comparison.seed_p_value):
        print(f"Welch's t-test over seeds: p = {comparison.seed_p_value:.3g}")


def _replace_nan(value: Any) -> Any:
    """Return `value` with None for each NaN, which JSON cannot represent."""
    if isinstance(value, tuple):
        return [_replace_nan(item) for item in value]
    return None if math.isnan(value) else value


def write_report(arguments: Namespace) -> None:
    """Write one HTML page on a run or a benchmark."""
    if arguments.model:
        common.import_model(arguments.model)
    print(tkgc.report(arguments.directory, arguments.out, save_plots=arguments.plots, overwrite=arguments.overwrite))


def tune_model(arguments: Namespace) -> None:
    """Search for settings on the validation split."""
    from tkgc.runs.config import RunConfig
    from tkgc.runs.setting_names import add_prefix

    model = common.import_model(arguments.model)
    settings = common.get_settings(arguments)
    RunConfig.create(model, arguments.preset, None, settings)  # --set reaches settings only
    fixed = settings | add_prefix("read", common.get_read_options(arguments))
    options = common.get_given_arguments(arguments, ("out", "preset", "trials", "minutes", "device"))
    space = read_toml(arguments.space) if arguments.space else None
    tkgc.tune(model, arguments.data, space=space, **options, **fixed)
    settings_path = Path(arguments.out, "settings.toml").as_posix()
    print(f"train with --settings {shlex.quote(settings_path)}")
