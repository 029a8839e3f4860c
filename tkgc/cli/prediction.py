"""Commands that ask a run for predictions."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tkgc.cli import common
from tkgc.cli.runs import add_run_command, open_run, read_names, require_table_destination
from tkgc.prediction.evidence_text import describe_evidence, format_period

_CONSTRAINTS = ("subject", "relation", "object")


def add_commands(commands: common.Commands) -> None:
    """Add `predict`, `complete`, `forecast`, `check` and `update`."""
    parser = _add_prediction_command(commands, "predict", run_predict, "answers to list (default: 10)")
    add = parser.add_argument
    add("--time")
    add("--queries", metavar="FILE", help="a table in which each row leaves one slot empty")
    add("--candidates", metavar="FILE", help="offer only the entities, or relations, named in it, one a line")
    add("--exclude-known", action="store_true", help="leave out the answers that the data has")
    add("--held-out", action="store_true", help="has no effect: answers always use the facts of all splits")

    _add_prediction_command(commands, "complete", run_complete)
    parser = _add_prediction_command(commands, "forecast", run_forecast)
    parser.add_argument("--horizon", type=int, default=1, metavar="N", help="steps after the last fact (default: 1)")
    parser = _add_prediction_command(commands, "check", run_check)
    parser.add_argument("data", nargs="?", metavar="FILE", help="the facts to check (default: the run's own)")

    parser = add_run_command(commands, "update", run_update)
    parser.add_argument("data", metavar="FILE", help="the facts to add")
    parser.add_argument("--out", required=True, metavar="DIR", help="the directory of the new run")
    parser.add_argument("--overwrite", action="store_true", help="replace the run in DIR")
    common.add_read_options(parser, splits=False)


def _add_prediction_command(
    commands: common.Commands,
    name: str,
    command: Callable[[Namespace], None],
    top_help: str = "facts to list (default: 20)",
) -> ArgumentParser:
    parser = add_run_command(commands, name, command)
    add = parser.add_argument
    for slot in _CONSTRAINTS:
        add(f"--{slot}")
    add("--top", type=int, metavar="N", help=top_help)
    add(
        "--explain", nargs="?", type=int, const=True, metavar="K", help="with echo: the facts behind each row (3, or K)"
    )
    add("--facts", action="append", default=[], metavar="FILE", help="new facts to read as well; may be repeated")
    add("--out", metavar="FILE", help="write the rows to a csv, tsv, parquet, jsonl or xlsx file")
    add("--overwrite", action="store_true", help="replace FILE if it exists")
    common.add_json(parser)
    common.add_read_options(parser, splits=False)
    return parser


def run_predict(arguments: Namespace) -> None:
    """Rank the candidates for the slot that is left out."""
    options = common.get_given_arguments(arguments, ("time", "queries", "exclude_known"))
    if arguments.candidates:
        options["candidates"] = read_names(arguments.candidates)
    _run_method(arguments, "predict", options | common.get_read_options(arguments))


def run_complete(arguments: Namespace) -> None:
    """List the likeliest facts that the data lacks."""
    _run_method(arguments, "predict_missing_facts", {})


def run_forecast(arguments: Namespace) -> None:
    """List the likeliest facts of the next steps."""
    _run_method(arguments, "forecast_facts", {"horizon": arguments.horizon})


def run_check(arguments: Namespace) -> None:
    """List the least plausible facts of the data, or of a file."""
    _run_method(arguments, "detect_anomalies", {"data": arguments.data, **common.get_read_options(arguments)})


def run_update(arguments: Namespace) -> None:
    """Save a run that also has new facts. Nothing is trained."""
    run = open_run(arguments).with_facts(arguments.data, **common.get_read_options(arguments))
    print(f"saved in {run.save(arguments.out, arguments.overwrite).path}")


def _run_method(arguments: Namespace, method: str, options: dict[str, Any]) -> None:
    require_table_destination(arguments.out, arguments.overwrite)
    run = open_run(arguments)
    for file in arguments.facts:
        run = run.with_facts(file, **common.get_read_options(arguments))
    options |= common.get_given_arguments(arguments, (*_CONSTRAINTS, "top", "explain"))
    answers = getattr(run, method)(**options)
    if arguments.out:
        _write_answers(answers.copy(), Path(arguments.out))
    if arguments.json or not arguments.out:
        _print_answers(answers, arguments.json)
    else:
        print(f"wrote {len(answers):,} rows to {arguments.out}")


def _write_answers(answers: Any, path: Path) -> None:
    from tkgc.data.tables.writers import get_table_format, write_table

    if "evidence" in answers and get_table_format(path) not in ("jsonl", "parquet"):
        answers["evidence"] = ["; ".join(map(describe_evidence, facts)) for facts in answers["evidence"]]
    write_table(answers, path)


def _print_answers(answers: Any, as_json: bool) -> None:
    if as_json:
        print(answers.to_json(orient="records", force_ascii=False))
        return
    evidence = answers.pop("evidence") if "evidence" in answers else [[]] * len(answers)
    if "note" in answers and not answers["note"].any():
        del answers["note"]
    lines: list[Any] = [answers.columns]
    for answer, facts in zip(answers.to_numpy(object).tolist(), evidence, strict=True):
        lines.append(answer)
        for fact in facts:
            cells = _format_evidence(fact, "time" in answers)
            lines.append([cells.get(column, "") for column in answers.columns])
    common.print_rows(lines)


def _format_evidence(fact: dict[str, Any], has_time_column: bool) -> dict[str, str]:
    time = format_period(fact)
    object_ = fact["object"] if has_time_column else f"{fact['object']}, {time}"
    cells = {"relation": fact["relation"], "object": object_, "time": time}
    return cells | {"subject": f"  because {fact['subject']}", "score": f"{fact['effect']:+.4f}"}
