"""The table of MRR across datasets, with published figures beside the measured ones."""

from typing import Any

from tkgc.bench.naming import create_slug
from tkgc.bench.published import STATUSES, select_published_entries
from tkgc.bench.results import Results
from tkgc.bench.tables import builders, notes
from tkgc.bench.tables.groups import Entry, Group, format_method_suffix
from tkgc.bench.tables.table import Cell, Table


def build_summary_tables(results: Results, groups: list[Group]) -> list[Table]:
    """Return a table for each ranking method that has several datasets or figures that the suite cites."""
    groups_by_method: dict[str, list[Group]] = {}
    for group in groups:
        groups_by_method.setdefault(group.method, []).append(group)
    tables = []
    for method_groups in groups_by_method.values():
        first = method_groups[0]
        datasets = [group.dataset for group in method_groups]
        cited = select_published_entries(results.published, datasets, first.protocol, first.history, first.is_forecast)
        if len(method_groups) > 1 or cited:
            tables.append(_build_summary_table(method_groups, cited))
    return tables


def _build_summary_table(groups: list[Group], cited: list[dict[str, Any]]) -> Table:
    entries = [entry for group in groups for entry in group.main_entries]
    model_cells = {entry.name: Cell(entry.name, mark=notes.get_history_mark(entry)) for entry in entries}

    # Cited figures carry a status, which a card's do not, so the two are never shown together.
    shows_card_figures = not cited and any(builders.create_published_cell(entry).text for entry in entries)
    columns = [("", "Model", model_cells)]
    for group in groups:
        names = [entry.name for entry in group.main_entries]
        measured_cells = dict(zip(names, builders.create_measured_cells(group.main_entries, "mrr"), strict=True))
        if shows_card_figures:
            published_cells = {entry.name: builders.create_published_cell(entry) for entry in group.main_entries}
            columns.append((group.dataset_title, "published", published_cells))
            columns.append((group.dataset_title, "measured", measured_cells))
        else:
            columns.append(("", group.dataset_title, measured_cells))
    rows = [[cells.get(name, Cell()) for _, _, cells in columns] for name in model_cells]
    has_unknown_protocol = any(cell.mark for row in rows for cell in row[1:])

    sources = list(dict.fromkeys(entry["source"] for entry in cited))
    table_notes = [
        *builders.describe_seeds(entries),
        *([builders.UNKNOWN_PROTOCOL_NOTE] if has_unknown_protocol else []),
        *_describe_fairness(groups, entries),
        *(f"[{number}] {source}" for number, source in enumerate(sources, 1)),
    ]
    first = groups[0]
    return Table(
        name=create_slug("summary", format_method_suffix(first.protocol, first.history, first.is_forecast)),
        caption=f"MRR: {first.method}",
        header=[title for _, title, _ in columns],
        sections={"Measured" if cited else "": rows} | _create_cited_sections(groups, cited, sources),
        notes=table_notes,
        column_groups=[title for title, _, _ in columns] if shows_card_figures else (),
    )


def _create_cited_sections(
    groups: list[Group], cited: list[dict[str, Any]], sources: list[str]
) -> dict[str, list[list[Cell]]]:
    sections: dict[str, list[list[Cell]]] = {}
    for entry in sorted(cited, key=lambda entry: STATUSES.index(entry["status"])):
        figures = [entry["mrr"].get(group.dataset) for group in groups]
        row = [Cell(f"{entry['model']} [{sources.index(entry['source']) + 1}]")]
        row += [Cell() if figure is None else Cell(f"{figure:.3f}") for figure in figures]
        sections.setdefault(f"Published, {entry['status']}", []).append(row)
    return sections


def _describe_fairness(groups: list[Group], entries: list[Entry]) -> list[str]:
    fairness_notes = [*notes.describe_history(entries), *notes.describe_tuning(entries)]
    differing_names = dict.fromkeys(name for group in groups for name in notes.find_differences(group.main_entries))
    if differing_names:
        fairness_notes.append(
            f"Settings that differ, with their values under each dataset's table: {', '.join(differing_names)}."
        )
    return [*fairness_notes, *notes.describe_external(entries)]
