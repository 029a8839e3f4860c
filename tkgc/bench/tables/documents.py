"""Assembling the tables of a benchmark into its output files."""

import re
from dataclasses import replace

from tkgc.bench.naming import deduplicate_names
from tkgc.bench.results import Results
from tkgc.bench.tables.builders import build_ablation_table, build_main_table, build_relation_table
from tkgc.bench.tables.groups import Group, create_groups
from tkgc.bench.tables.latex import render_latex_document, render_latex_table
from tkgc.bench.tables.summary import build_summary_tables
from tkgc.bench.tables.table import Cell, Table


def build_group_tables(results: Results, group: Group, for_paper: bool, by_relation: bool) -> list[Table]:
    """Return the main table of `group`, its ablation tables, and with `by_relation` its table by relation."""
    tables = [build_main_table(results, group, for_paper)]
    tables += [build_ablation_table(results, group, family, for_paper) for family in group.ablations]
    if by_relation and any(len(entry.runs) for entry in group.main_entries):
        tables.append(build_relation_table(results, group))
    return tables


def build_tables(results: Results, for_paper: bool = False, by_relation: bool = True) -> list[Table]:
    """Return the tables of each dataset, then the summaries across datasets.

    Args:
        results: The benchmark.
        for_paper: Use display names and the suite's order, instead of labels with the best first.
        by_relation: Include the tables of MRR by relation.
    """
    groups = create_groups(results, use_display_names=for_paper)
    tables = []
    for group in groups:
        # The summary is enough to mark a dataset as not run.
        is_in_summary = sum(other.method == group.method for other in groups) > 1
        if not is_in_summary or any(len(entry.runs) or entry.missing_reason == "failed" for entry in group.entries):
            tables += build_group_tables(results, group, for_paper, by_relation)
    tables += build_summary_tables(results, groups)
    unique_names = deduplicate_names(table.name for table in tables)
    return [replace(table, name=name) for table, name in zip(tables, unique_names, strict=True)]


def render_documents(results: Results) -> dict[str, str]:
    """Return the text of each Markdown and LaTeX file, by its path in the benchmark directory."""
    paper_tables = build_tables(results, for_paper=True)
    return {
        "results.md": "\n".join(map(render_markdown_table, build_tables(results))),
        "results.tex": render_latex_document(paper_tables),
        **{f"tables/{table.name}.tex": render_latex_table(table) for table in paper_tables},
    }


def render_markdown_table(table: Table) -> str:
    """Return `table` under a heading, with the best in bold and the second best underlined."""
    header, *body = ([_render_markdown_cell(cell) for cell in row] for row in table.flatten())
    rows = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body)]
    notes = [f"- {_escape_markdown(note)}" for note in table.notes]
    return "\n".join([f"### {_escape_markdown(table.caption)}", "", *rows, "", *notes, ""])


def _render_markdown_cell(cell: Cell) -> str:
    template = {1: "**{}**", 2: "<u>{}</u>"}.get(cell.rank, "{}")
    return template.format(_escape_markdown(str(cell)))


def _escape_markdown(text: str) -> str:
    # An underscore inside a word has no meaning in Markdown.
    return re.sub(r"[\\`*<>|&!\[$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
