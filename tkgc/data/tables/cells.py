"""Columns of text, held as categoricals so that each operation runs once for each distinct value."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import union_categoricals

from tkgc.data.time.timestamps import BoolArray, IntArray

TEXT_DTYPE = "string[pyarrow]"
# A spreadsheet evaluates a cell that starts like this as a formula, unless an apostrophe precedes it.
_FORMULA_PATTERN = r"'*(?:[=@]|[+-].*[^\d.])"


def as_text(column: pd.Series) -> pd.Categorical:
    """Convert any column to text. A missing value is empty, and a whole float has no `.0`."""
    codes, distinct = pd.factorize(column)
    texts = pd.Series(distinct).astype(str)
    if column.dtype.kind == "f":
        texts = texts.str.removesuffix(".0")
    codes = np.where(codes < 0, len(texts), codes)
    return _create_categorical(codes, pd.concat([texts, pd.Series([""])]))


def create_constant(text: str, row_count: int) -> pd.Categorical:
    return pd.Categorical.from_codes(np.zeros(row_count, np.int8), pd.Index([text], dtype=TEXT_DTYPE))


def get_categories(column: pd.Categorical) -> pd.Series:
    return pd.Series(column.categories, dtype=TEXT_DTYPE)


def map_categories(column: pd.Categorical, transform: Callable[[pd.Series], pd.Series]) -> pd.Categorical:
    """Apply `transform` to the categories, and merge those that become equal."""
    categories = get_categories(column)
    transformed = transform(categories.copy())
    if column.categories.dtype == TEXT_DTYPE and transformed.equals(categories):
        return column
    return _create_categorical(column.codes, transformed)


def combine_columns(columns: Sequence[pd.Categorical], combine: Callable[..., pd.Series]) -> pd.Categorical:
    """Call `combine` with a series for each column, which together list the distinct rows."""
    row_codes, distinct_columns = factorize_rows(columns)
    return _create_categorical(row_codes, combine(*distinct_columns))


def factorize_rows(columns: Sequence[pd.Categorical]) -> tuple[IntArray, list[pd.Series]]:
    """Return each row's index among the distinct rows, and the columns of those distinct rows."""
    row_codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        row_codes, distinct = pd.factorize(row_codes * len(column.categories) + column.codes)
    example_rows = np.empty(len(distinct), np.int64)
    example_rows[row_codes] = np.arange(len(row_codes))
    return row_codes, [pd.Series(column[example_rows]).astype(TEXT_DTYPE) for column in columns]


def concatenate_columns(columns: Sequence[pd.Categorical]) -> pd.Categorical:
    return union_categoricals(columns) if len(columns) > 1 else columns[0]


def remove_unused_categories(column: pd.Categorical) -> pd.Categorical:
    """As the method of pandas, without its sort of the codes."""
    is_used = np.zeros(len(column.categories) + 1, bool)
    is_used[column.codes] = True
    is_used = is_used[:-1]  # the last element received the missing cells, whose code is -1
    if is_used.all():
        return column
    new_codes = np.append(is_used.cumsum() - 1, -1).astype(column.codes.dtype)
    return pd.Categorical.from_codes(new_codes[column.codes], column.categories[is_used], validate=False)


def fill_missing(column: pd.Categorical) -> pd.Categorical:
    """Make the cells that a short row lacks empty."""
    return remove_unused_categories(as_text(pd.Series(column))) if (column.codes < 0).any() else column


def is_blank(column: pd.Categorical) -> BoolArray:
    """Whether each cell is empty or missing."""
    is_blank_category = np.append(np.asarray(column.categories == "", bool), True)
    return is_blank_category[column.codes]


def is_member(texts: pd.Series, values: pd.Series) -> BoolArray:
    """As `texts.isin(values)`, which converts each of the `values` in Python."""
    is_in = pc.is_in(pa.chunked_array(pa.array(texts, pa.large_string())), pa.array(values, pa.large_string()))
    return is_in.to_numpy()


def normalize_names(names: Sequence[str]) -> pd.Index:
    """Unify the spellings that look the same: composed or decomposed accents, and breaking or no-break spaces."""
    texts = pd.Series(names, dtype=TEXT_DTYPE)
    is_non_ascii = texts.str.contains(r"[^\x00-\x7f]")
    texts[is_non_ascii] = texts[is_non_ascii].str.normalize("NFC").str.replace("\N{NO-BREAK SPACE}", " ")
    return pd.Index(texts, dtype=object)


def guard_formulas(texts: pd.Series) -> pd.Series:
    """Prefix an apostrophe to each text that a spreadsheet would evaluate."""
    return texts.str.replace(f"^({_FORMULA_PATTERN})", r"'\1", regex=True)


def unguard_formulas(texts: pd.Series) -> pd.Series:
    """The inverse of `guard_formulas`."""
    if not texts.str.startswith("'").any():
        return texts
    return texts.str.replace(f"^'({_FORMULA_PATTERN})", r"\1", regex=True)


def _create_categorical(codes: np.ndarray, texts: pd.Series) -> pd.Categorical:
    """Return the column `texts[codes]`. `texts` may hold duplicates, and the code -1 stays missing."""
    merged_codes, categories = pd.factorize(texts.astype(TEXT_DTYPE))
    new_codes = np.append(merged_codes, -1).astype(np.int32)
    return pd.Categorical.from_codes(new_codes[codes], categories, validate=False)
