"""The error for one time in a column that cannot be parsed."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tkgc.errors import TkgcError


class InvalidTimeError(TkgcError):
    """`index` is the value's position in the column. The caller converts it to a file and a line."""

    def __init__(self, index: int, message: str) -> None:
        super().__init__(message)
        self.index = index


def reject_times(texts: pd.Series, is_invalid: ArrayLike, reason: str) -> None:
    """Raise InvalidTimeError for the first of `texts` that is invalid, if there is one."""
    mask = np.asarray(is_invalid, bool)
    if mask.any():
        position = mask.argmax()
        raise InvalidTimeError(int(texts.index[position]), f"{texts.iloc[position][:80]!r} {reason}")
