"""The tables of one dataset: the main comparison, ablations, and MRR by relation."""

from collections.abc import Callable
from dataclasses import replace

from tkgc.bench.comparison import apply_holm_correction, compare_ranks
from tkgc.bench.naming import create_slug
from tkgc.bench.published import find_card_figure
from tkgc.bench.results import Results
from tkgc.bench.rows import METRICS
from tkgc.bench.tables import notes
from tkgc.bench.tables.groups import Entry, Group, select_best_entries
from tkgc.bench.tables.table import Cell, Table, create_metric_cells, format_count, format_p_value, format_seconds

UNKNOWN_PROTOCOL_MARK = "‡"
UNKNOWN_PROTOCOL_NOTE = f"{UNKNOWN_PROTOCOL_MARK} The source does not state its interval protocol."
_METRIC_TITLES = ("MRR", "Hits@1", "Hits@3", "Hits@10")
_MAX_RELATION_ROWS = 20
_MAX_RELATION_COLUMNS = 6
_MAX_RELATION_LENGTH = 72


def build_main_table(results: Results, group: Group, for_paper: bool) -> Table:
    """Return the comparison of the group's models.

    With `for_paper` the rows keep the suite's order and the table is narrower. Otherwise the best is first.
    """
    entries = group.main_entries
    if not for_paper:
        entries = sorted(entries, key=lambda entry: -entry.mrr)
    best_entry = max(entries, key=lambda entry: entry.mrr)
    test_columns, test_notes = _compare_with_reference(results, entries, best_entry, "the best model", not for_paper)
    if for_paper:
        del test_columns["ΔMRR"]
    published_cells = [Cell()] * len(entries)
    if not any(group.dataset in entry["mrr"] for entry in results.published):  # else the summary lists them by status
        published_cells = list(map(create_published_cell, entries))
    columns = {
        "Model": [Cell(entry.name, mark=notes.get_history_mark(entry)) for entry in entries],
        **_create_metric_columns(entries),
        **test_columns,
        "Published MRR": published_cells,
        **_create_cost_columns(entries, for_paper),
    }
    table_notes = [
        *describe_seeds(entries),
        *test_notes,
        *([UNKNOWN_PROTOCOL_NOTE] if any(cell.mark for cell in published_cells) else []),
        *notes.create_notes(entries),
        *notes.describe_hardware(entries),
    ]
    return Table.from_columns(f"{group.name}-main", f"{group.dataset_title}: {group.method}", columns, table_notes)


def build_ablation_table(results: Results, group: Group, family: list[Entry], for_paper: bool) -> Table:
    """Return the comparison of a model, which is the first of `family`, with its variants."""
    base_entry = family[0]
    entries = [base_entry, *(replace(entry, name=entry.first_row["variant"] or entry.name) for entry in family[1:])]
    test_columns, test_notes = _compare_with_reference(results, entries, base_entry, "the first row", not for_paper)
    columns = {
        "Variant": [Cell(entry.name, mark=notes.get_history_mark(entry)) for entry in entries],
        **_create_metric_columns(entries),
        **test_columns,
        "Parameters": _create_cost_columns(entries, True)["Parameters"],
    }
    table_notes = [*describe_seeds(entries), *test_notes, *notes.create_notes(entries)]
    if base_entry.first_row["tuning"]:
        table_notes.append("Variants keep the tuned settings of the first row.")
    name = f"{group.name}-ablation-{create_slug(base_entry.first_row['model'])}"
    caption = f"Ablation of {base_entry.name} on {group.dataset_title}: {group.method}"
    return Table.from_columns(name, caption, columns, table_notes)


def build_relation_table(results: Results, group: Group) -> Table:
    """Return the MRR of the best models on each of the most frequent relations. The group needs a finished run."""
    entries = select_best_entries(group.main_entries, _MAX_RELATION_COLUMNS)
    ranks = [results.read_ranks(entry.runs) for entry in entries]
    relations = ranks[0].queries["relation"]
    frequent_relations = relations.value_counts().index[:_MAX_RELATION_ROWS]
    row_indices = relations.map({name: index for index, name in enumerate(frequent_relations)})
    row_indices = row_indices.fillna(len(frequent_relations)).astype(int)
    row_names = [truncate_text(name, _MAX_RELATION_LENGTH) for name in frequent_relations]
    row_names.append(f"Other relations ({relations.nunique() - len(frequent_relations)})")

    mrr_frames = [entry_ranks.compute_group_mrr(row_indices) for entry_ranks in ranks]  # each [rows, seeds]
    rows = []
    for row_index, query_count in row_indices.value_counts().sort_index().items():
        metric_cells = create_metric_cells([frame.loc[row_index] for frame in mrr_frames])
        rows.append([Cell(row_names[row_index]), Cell(str(query_count)), *metric_cells])
    header = ["Relation", "Queries", *(entry.name + notes.get_history_mark(entry) for entry in entries)]
    table_notes = [*describe_seeds(entries), *notes.create_notes(entries)]
    if len(entries) < sum(len(entry.runs) > 0 for entry in group.main_entries):
        table_notes.insert(0, f"The {len(entries)} models with the highest overall MRR.")
    caption = f"MRR by relation on {group.dataset_title}: {group.method}"
    return Table(f"{group.name}-relations", caption, header, {"": rows}, table_notes)


def truncate_text(text: str, max_length: int) -> str:
    """Return `text` on one line, with its middle replaced by an ellipsis if it exceeds `max_length`."""
    text = " ".join(text.split())
    if len(text) <= max_length:
        return text
    # Names such as URIs differ only at their end.
    end_length = (max_length - 1) // 2
    return f"{text[:end_length]}…{text[-end_length:]}"


def create_published_cell(entry: Entry) -> Cell:
    """Return the published MRR from the card of the entry's model, or an empty cell."""
    published = find_card_figure(entry.first_row)
    if published is None:
        return Cell()
    figure, is_protocol_known = published
    return Cell(f"{figure:.3f}", mark="" if is_protocol_known else UNKNOWN_PROTOCOL_MARK)


def create_measured_cells(entries: list[Entry], metric: str) -> list[Cell]:
    """Return each entry's mean and deviation. For MRR, an entry without a finished run shows the reason."""
    cells = create_metric_cells([entry.runs[metric] for entry in entries])
    if metric != "mrr":
        return cells
    return [cell if cell.text else Cell(entry.missing_reason) for entry, cell in zip(entries, cells, strict=True)]


def describe_seeds(entries: list[Entry]) -> list[str]:
    """Return the note on what the means and deviations are taken over."""
    seed_counts = sorted({len(entry.runs) for entry in entries} - {0})
    if not seed_counts:
        return []
    if seed_counts == [1]:
        return ["One seed."]
    count = str(seed_counts[0]) if len(seed_counts) == 1 else f"{seed_counts[0]} to {seed_counts[-1]}"
    return [f"Mean ± standard deviation over {count} seeds."]


def _create_metric_columns(entries: list[Entry]) -> dict[str, list[Cell]]:
    return {
        title: create_measured_cells(entries, metric) for title, metric in zip(_METRIC_TITLES, METRICS, strict=True)
    }


def _create_cost_columns(entries: list[Entry], for_paper: bool) -> dict[str, list[Cell]]:
    def create_cells(column: str, format_value: Callable[[float], str]) -> list[Cell]:
        return [Cell(format_value(entry.runs[column].astype(float).mean())) for entry in entries]

    seed_counts = [len(entry.runs) for entry in entries]
    shows_seeds = not for_paper or len(set(seed_counts) - {0}) > 1
    return {
        "Seeds": [Cell(str(count) if count and shows_seeds else "") for count in seed_counts],
        "Parameters": create_cells("parameters", format_count),
        "Training s": create_cells("train_seconds", format_seconds),
        "Ranking s": create_cells("rank_seconds", format_seconds),
    }


def _compare_with_reference(
    results: Results, entries: list[Entry], reference: Entry, reference_description: str, show_interval: bool
) -> tuple[dict[str, list[Cell]], list[str]]:
    """Return the columns of each entry's difference from `reference` and its p-value, and the note on them."""
    comparisons = {
        entry: compare_ranks(results.read_ranks(entry.runs), results.read_ranks(reference.runs))
        for entry in entries
        if entry is not reference and len(entry.runs) and len(reference.runs)
    }
    p_values = apply_holm_correction([comparison.p_value for comparison in comparisons.values()])
    difference_cells = {}
    p_value_cells = {}
    for (entry, comparison), p_value in zip(comparisons.items(), p_values, strict=True):
        interval = f" [{comparison.low:+.3f}, {comparison.high:+.3f}]" if show_interval else ""
        difference_cells[entry] = Cell(f"{comparison.mrr:+.3f}{interval}")
        p_value_cells[entry] = Cell(format_p_value(p_value))
    columns = {
        "ΔMRR [95%]" if show_interval else "ΔMRR": [difference_cells.get(entry, Cell()) for entry in entries],
        "p": [p_value_cells.get(entry, Cell()) for entry in entries],
    }
    note = f"p: paired t-test over test facts against {reference_description}, with Holm's correction."
    return columns, [note] if comparisons else []
