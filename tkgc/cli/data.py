"""Commands on datasets."""

from argparse import Namespace

import tkgc
from tkgc.cli import common


def add_commands(commands: common.Commands) -> None:
    parser = common.add_command(commands, "inspect", run_inspect)
    parser.add_argument("data", metavar="DATA", help=common.DATA_HELP)
    common.add_json(parser)
    common.add_read_options(parser)

    parser = common.add_command(commands, "convert", run_convert)
    parser.add_argument("data", metavar="DATA", help=common.DATA_HELP)
    parser.add_argument("destination", metavar="DEST", help="a file, whose suffix gives its layout, or a directory")
    layouts = "csv, tsv, parquet, jsonl, xlsx, pyg, dgl; or for a directory icews, ids, interval, since-until"
    parser.add_argument("--to", metavar="LAYOUT", help=layouts)
    parser.add_argument("--overwrite", action="store_true", help="replace DEST if it exists")
    common.add_read_options(parser)


def run_inspect(arguments: Namespace) -> None:
    """Show how a dataset is read, and its statistics."""
    summary = tkgc.inspect(arguments.data, **common.get_read_options(arguments))
    if arguments.json:
        common.print_json(summary)
        return
    source_rows = [line.split(": ", 1) for line in summary.pop("source")]
    count_rows = [(name.replace("_", " "), value) for name, value in summary.items() if value is not None]
    common.print_rows([count_rows[0], *source_rows, *count_rows[1:]])


def run_convert(arguments: Namespace) -> None:
    """Write a dataset in another layout."""
    options = common.get_read_options(arguments)
    facts = tkgc.convert(arguments.data, arguments.destination, arguments.to, overwrite=arguments.overwrite, **options)
    print(f"wrote {len(facts):,} facts to {arguments.destination}")
