"""Arguments and output that several commands have in common."""

import json
import math
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from tkgc.data.options import DATE_ORDERS, OPTION_NAMES, UNITS
from tkgc.files import read_toml
from tkgc.settings import parse_assignments

Commands = Any  # argparse keeps the type of its subparsers private
DATA_HELP = "a benchmark's name, demo, a file or a directory"


def add_command(commands: Commands, name: str, command: Callable[[Namespace], None]) -> ArgumentParser:
    parser = commands.add_parser(name, help=command.__doc__, description=command.__doc__, allow_abbrev=False)
    parser.set_defaults(command=command)
    return parser


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON value")


def add_device(parser: ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="auto (default), cpu, cuda or cuda:N")


def add_settings(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--preset", metavar="NAME", help="quick (default), best or paper")
    add("--epochs", type=int, metavar="N")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="any setting; may be repeated")
    add("--settings", type=Path, metavar="FILE", help="a TOML file of settings, as `tkgc tune` writes")


def get_settings(arguments: Namespace) -> dict[str, Any]:
    file_settings = read_toml(arguments.settings) if arguments.settings else {}
    stored_preset = file_settings.pop("preset", None)  # `tune --preset` writes it
    arguments.preset = arguments.preset or stored_preset
    for prefix in ("training", "model"):  # TOML parses `training.margin = 1` as a nested table
        if isinstance(file_settings.get(prefix), dict):
            file_settings |= {f"{prefix}.{name}": value for name, value in file_settings.pop(prefix).items()}
    return file_settings | parse_assignments(arguments.set) | get_given_arguments(arguments, ("epochs", "seed"))


def add_working_directory_to_path() -> None:
    """Append the working directory to `sys.path`. It goes last, so that it shadows no installed module."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def import_model(model: str) -> str:
    """Import the model if `model` is an import path, and return its registered name."""
    from tkgc.models.registry import resolve_model_name

    if ":" in model:
        add_working_directory_to_path()
    return resolve_model_name(model)


def parse_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def parse_split(text: str) -> list[float] | list[str]:
    """Return two cut-off times as they are written, or else shares."""
    items = parse_list(text)
    return items if len(items) == 2 else [float(share) for share in items]


def add_read_options(parser: ArgumentParser, splits: bool = True) -> None:
    """Add the reading options. Those that select and split a dataset are added only with `splits`."""
    add = parser.add_argument_group("reading files").add_argument
    add("--columns", type=parse_list, metavar="ROLE=COLUMN,...", help="headers, or numbers from 1: subject=who,time=4")
    add("--relation-name", metavar="NAME", help="give every row this relation")
    add("--entity-types", metavar="TYPE,TYPE", help="of subjects and objects that are numbered apart: user,item")
    add("--na-values", metavar="VALUE,...", help="cells that mean unknown, such as --na-values=-9,.")
    add("--date-order", choices=DATE_ORDERS, help="for dates such as 01/02/2014")
    add("--time-format", metavar="FORMAT", help="a strptime format, such as %%Y.%%m")
    add("--encoding", metavar="NAME", help="of a text file (default: UTF-8)")
    add("--sheet", metavar="NAME", help="of a workbook that has several")
    add("--origin", metavar="DATE", help="the date of step 0, where times are numbers")
    add("--unit", choices=UNITS, metavar="UNIT", help=f"of one step: {', '.join(UNITS)}")
    if splits:
        add("--since", metavar="TIME", help="keep the facts that hold at this time or later")
        add("--until", metavar="TIME", help="keep the facts that hold at this time or earlier")
        split_help = "make new splits: three shares, or the two times at which valid and test begin"
        add("--split", type=parse_split, metavar="80,10,10|TIME,TIME", help=split_help)
        add("--chronological", action="store_true", default=None, help="split by time, not at random")
        add("--split-seed", type=int, metavar="N", help="of a random split (default: 0)")


def get_given_arguments(arguments: Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Return those of the named arguments that the user passed."""
    values = {name: getattr(arguments, name, None) for name in names}
    return {name: value for name, value in values.items() if value is not None}


def get_read_options(arguments: Namespace) -> dict[str, Any]:
    options = get_given_arguments(arguments, OPTION_NAMES)
    if "columns" in options:
        options["columns"] = parse_assignments(options["columns"])
    return options


def print_json(value: Any) -> None:
    print(json.dumps(value, ensure_ascii=False))


def _format_cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.4f}"
    if isinstance(value, dict):
        return ", ".join(f"{_format_cell(name)} {_format_cell(item)}" for name, item in value.items())
    text = str(value)
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else " " for character in text)


def print_rows(rows: Iterable[Iterable[Any]]) -> None:
    """Print aligned columns of plain text. Control characters in names are replaced with spaces."""
    columns = [list(map(_format_cell, column)) for column in zip(*rows, strict=True)]
    line_format = "  ".join(f"%-{max(map(len, column))}s" for column in columns)
    sys.stdout.writelines((line_format % row).rstrip() + "\n" for row in zip(*columns, strict=True))


def print_records(records: list[dict[str, Any]]) -> None:
    """Print records that have the same keys, below a header of those keys."""
    if records:
        print_rows([records[0].keys(), *(record.values() for record in records)])
