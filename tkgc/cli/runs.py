"""Commands that train, evaluate or export a run."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import tkgc
from tkgc.cli import common
from tkgc.errors import TkgcError

if TYPE_CHECKING:
    from tkgc.runs.run import Run

_SUMMARY_COLUMNS = ("split", "mrr", "hits@1", "hits@3", "hits@10", "mean_rank", "queries", "filter", "ties", "protocol")


def add_commands(commands: common.Commands) -> None:
    """Add `train`, `evaluate` and `export`."""
    parser = common.add_command(commands, "train", run_train)
    parser.set_defaults(after_interrupt="; the same command with --resume continues from the last whole epoch")
    add = parser.add_argument
    add("model", metavar="MODEL", help="a name from `tkgc list`, or an import path such as my_models:MyModel")
    add("data", metavar="DATA", help=common.DATA_HELP)
    add("--out", metavar="DIR", help="the run directory (default: a new one under runs/)")
    add("--seed", type=int, metavar="N")
    common.add_settings(parser)
    _add_history(parser, "default: all")
    add("--resume", action="store_true", help="continue an interrupted run")
    add("--overwrite", action="store_true", help="replace the run in DIR, once the new one has finished")
    add("--warm-start", metavar="RUN", help="start from this run's weights; DATA may have new facts and entities")
    add("--tensorboard", metavar="DIR", help="also log each epoch for TensorBoard")
    common.add_device(parser)
    common.add_json(parser)
    common.add_read_options(parser)

    parser = add_run_command(commands, "evaluate", run_evaluate)
    add = parser.add_argument
    add("--split", dest="ranked_split", choices=("train", "valid", "test"), default="test")
    add("--queries", metavar="FILE", help="rank these facts in place of a split")
    add("--target", choices=("entity", "relation", "time"), default="entity", help="the slot to rank")
    add("--filter", choices=("time", "static", "raw"), default="time")
    add("--ties", choices=("mean", "optimistic", "pessimistic"), default="mean")
    add("--protocol", choices=("endpoints", "averaged", "expanded"), help="for intervals (default: the run's own)")
    _add_history(parser, "default: the run's own")
    groupings = ("relation", "time", "side", "subject", "object", "month", "year")
    add("--by", choices=groupings, help="break the metrics down")
    add("--ranks", metavar="FILE", help="write each query's rank and top prediction")
    add("--overwrite", action="store_true", help="replace FILE if it exists")
    add("--candidates", metavar="FILE", help="rank only among the entities named in it, one a line")
    add("--memory-mb", type=float, metavar="N", help="budget for scores and activations (default: 512)")
    common.add_json(parser)
    common.add_read_options(parser, splits=False)

    parser = add_run_command(commands, "export", run_export)
    parser.add_argument("destination", metavar="DEST", help="a directory, for a file of each table")
    parser.add_argument("--format", default="csv", help="csv (default), tsv, parquet, jsonl or xlsx")
    parser.add_argument("--overwrite", action="store_true", help="replace the tables in DEST")


def add_run_command(commands: common.Commands, name: str, command: Callable[[Namespace], None]) -> ArgumentParser:
    """Add a command whose first argument is a run directory."""
    parser = common.add_command(commands, name, command)
    parser.add_argument("run", metavar="RUN", help="a run directory")
    parser.add_argument("--model", metavar="PATH", help="the import path of the run's model, if it is your own")
    common.add_device(parser)
    return parser


def open_run(arguments: Namespace) -> "Run":
    """Return the run that the arguments of `add_run_command` name."""
    if arguments.model:
        common.import_model(arguments.model)
    return tkgc.load_run(arguments.run, arguments.device)


def read_names(path: str) -> list[str]:
    """Return the non-empty lines of a text file."""
    try:
        lines = Path(path).read_text(encoding="utf-8-sig").splitlines()
    except UnicodeError:
        raise TkgcError(f"{path} is not UTF-8 text") from None
    return [line.strip() for line in lines if line.strip()]


def require_table_destination(path: str | None, overwrite: bool) -> None:
    """Refuse an output table before any work is done for it."""
    from tkgc.data.tables.writers import get_table_format
    from tkgc.files import require_new_destination

    if path:
        get_table_format(Path(path))
        require_new_destination(Path(path), overwrite)


def _add_history(parser: ArgumentParser, default: str) -> None:
    meaning = "what a forecast reads: every earlier fact, train and valid, or train alone"
    parser.add_argument("--history", choices=("all", "valid", "train"), help=f"{meaning} ({default})")


def run_train(arguments: Namespace) -> None:
    """Train a model, and rank the validation and test splits."""
    from tkgc.runs.config import RunConfig
    from tkgc.runs.setting_names import add_prefix

    model = common.import_model(arguments.model)
    settings = common.get_settings(arguments) | add_prefix(
        "training", common.get_given_arguments(arguments, ["history"])
    )
    own_names = RunConfig.create(model, arguments.preset, None, settings).names.own_names  # --set reaches settings only
    settings = {f"model.{name}" if name in own_names else name: value for name, value in settings.items()}
    options = common.get_given_arguments(arguments, ("preset", "out", "device", "resume", "overwrite", "warm_start"))
    options |= add_prefix("read", common.get_read_options(arguments))
    callbacks = [tkgc.TensorBoardLogger(arguments.tensorboard)] if arguments.tensorboard else []
    run = tkgc.train(model, arguments.data, callbacks=callbacks, **options, **settings)
    if os.environ.get("RANK", "0") != "0":  # under torchrun, the first process reports
        return
    metrics = run.metrics or {}
    if arguments.json:
        common.print_json({"run": str(run.path), **metrics})
        return
    columns = [*_SUMMARY_COLUMNS, *["history"] * run.task.graph.forecasts]
    common.print_records([{name: split.get(name) for name in columns} for split in metrics.values() if split])
    print(f"saved in {run.path}")


def run_evaluate(arguments: Namespace) -> None:
    """Rank a split, or a file of facts, with a trained model."""
    from tkgc.data.tables.writers import write_table

    require_table_destination(arguments.ranks, arguments.overwrite)
    options = common.get_given_arguments(
        arguments, ("queries", "target", "filter", "ties", "protocol", "history", "memory_mb")
    )
    if arguments.candidates:
        options["candidates"] = read_names(arguments.candidates)
    evaluation = tkgc.evaluate(
        open_run(arguments), arguments.ranked_split, **options, **common.get_read_options(arguments)
    )
    if arguments.ranks:
        write_table(evaluation.ranks, arguments.ranks)
    groups = evaluation.by(arguments.by).to_dict("records") if arguments.by else []
    if arguments.json:
        common.print_json(evaluation.to_dict() | ({"by": groups} if groups else {}))
        return
    common.print_rows(evaluation.to_dict().items())
    if groups:
        print()
        common.print_records(groups)


def run_export(arguments: Namespace) -> None:
    """Write a model's embeddings, by name."""
    for file in open_run(arguments).export(arguments.destination, arguments.format, arguments.overwrite):
        print(file)
