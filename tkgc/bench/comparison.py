"""Statistical comparison of two models that were ranked on the same queries."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from tkgc.bench.external import load_seed_results
from tkgc.bench.rows import Row
from tkgc.errors import TkgcError

_METHOD_COLUMNS = ("fingerprint", "split", "target", "filter", "ties", "protocol", "history")
_TRIPLE_COLUMNS = ["subject", "relation", "object"]
_CONSTANT_TOLERANCE = 1e-12


@dataclass(frozen=True)
class Comparison:
    """The first model's MRR minus the second's. It unpacks as `mrr, low, high`.

    Args:
        mrr: The difference, after averaging each model over its seeds.
        low: The lower bound of its 95% interval over test facts.
        high: The upper bound.
        p_value: Of a two-sided paired t-test over test facts. NaN with fewer than two facts.
        fact_count: The sample size of that test.
        means: Each model's mean MRR over seeds.
        deviations: Each model's sample standard deviation over seeds. NaN with one seed.
        seed_counts: Each model's number of seeds.
        seed_p_value: Of Welch's t-test on the seeds' MRRs. NaN unless both models have two seeds.
    """

    mrr: float
    low: float
    high: float
    p_value: float
    fact_count: int
    means: tuple[float, float]
    deviations: tuple[float, float]
    seed_counts: tuple[int, int]
    seed_p_value: float

    def __iter__(self) -> Iterator[float]:
        return iter((self.mrr, self.low, self.high))


@dataclass(frozen=True, eq=False)
class SeedRanks:
    """One model's reciprocal ranks.

    Args:
        method: How the ranks were obtained: the values of `_METHOD_COLUMNS`.
        queries: The columns of `Evaluation.to_frame()` except `rank`, as strings, in sorted order.
        reciprocal_ranks: [seeds, queries]
    """

    method: dict[str, Any]
    queries: pd.DataFrame
    reciprocal_ranks: NDArray[np.float64]

    @classmethod
    def create(cls, rows: Sequence[Row], frames: Sequence[pd.DataFrame]) -> "SeedRanks":
        """Align the `Evaluation.to_frame()` of several seeds, given with their rows of results."""
        seeds = []
        for row, frame in zip(rows, frames, strict=True):
            row = {"split": "test", "target": "entity"} | row
            queries = frame.drop(columns="rank").astype(str).fillna("")
            queries = queries.sort_values(list(queries))
            reciprocal_ranks = 1 / frame["rank"][queries.index].to_numpy()
            method = {name: row[name] for name in _METHOD_COLUMNS}
            seeds.append(cls(method, queries.reset_index(drop=True), reciprocal_ranks[None]))
            seeds[0].require_same_queries(seeds[-1])
        return cls(seeds[0].method, seeds[0].queries, np.concatenate([seed.reciprocal_ranks for seed in seeds]))

    def require_same_queries(self, other: "SeedRanks") -> None:
        """Raise a TkgcError unless both rank the same queries of the same data by the same method."""
        for name, value in self.method.items():
            if value != other.method[name]:
                subject = "the fingerprint of their data" if name == "fingerprint" else name
                raise TkgcError(f"cannot compare results that differ in {subject}: {value} and {other.method[name]}")
        if not np.array_equal(self.queries.to_numpy(), other.queries.to_numpy()):
            raise TkgcError(
                f"cannot compare results of different queries ({len(self.queries)} and {len(other.queries)})"
            )

    @cached_property
    def fact_indices(self) -> NDArray[np.int64]:
        """[queries] The test fact that each query comes from."""
        if self.method["protocol"] == "expanded":  # an interval has one row for each of its years
            return self.queries.groupby(_TRIPLE_COLUMNS).ngroup().to_numpy()
        repetition = self.queries.groupby(list(self.queries)).cumcount()
        facts = self.queries.drop(columns="side", errors="ignore").assign(repetition=repetition)
        return facts.groupby(list(facts)).ngroup().to_numpy()

    def compute_group_mrr(self, groups: pd.Series) -> pd.DataFrame:
        """Return the MRR as [groups, seeds], given the group of each query."""
        return pd.DataFrame(self.reciprocal_ranks.T).groupby(groups).mean()


def compare(first: Any, second: Any) -> Comparison:
    """Test whether two models differ in MRR on the same queries.

    Args:
        first: An `Evaluation`, a `Run`, a run directory, or a list of these with one for each seed.
        second: The same, for the other model.
    """
    return compare_ranks(load_seed_ranks(first), load_seed_ranks(second))


def load_seed_ranks(source: Any) -> SeedRanks:
    """Return the ranks of an argument of `compare`."""
    results = load_seed_results(source)
    return SeedRanks.create([result.row for result in results], [result.ranks for result in results])


def compare_ranks(first: SeedRanks, second: SeedRanks) -> Comparison:
    """Return the difference in MRR, with its tests over facts and over seeds."""
    first.require_same_queries(second)
    differences = first.reciprocal_ranks.mean(0) - second.reciprocal_ranks.mean(0)  # [queries]
    mean_difference = float(differences.mean())

    # The queries of one fact are correlated, so the fact is the sampling unit. Where every fact has the same
    # number of queries, this is the mean difference of each fact.
    residuals = np.bincount(first.fact_indices, differences - mean_difference)  # [facts]
    fact_differences = mean_difference + residuals * len(residuals) / len(differences)
    low, high, p_value = _test_mean(fact_differences)

    first_mrr = pd.Series(first.reciprocal_ranks.mean(1))  # [seeds]
    second_mrr = pd.Series(second.reciprocal_ranks.mean(1))
    return Comparison(
        mrr=mean_difference,
        low=low,
        high=high,
        p_value=p_value,
        fact_count=len(fact_differences),
        means=(float(first_mrr.mean()), float(second_mrr.mean())),
        deviations=(float(first_mrr.std()), float(second_mrr.std())),
        seed_counts=(len(first_mrr), len(second_mrr)),
        seed_p_value=_test_seeds(first_mrr, second_mrr),
    )


def _test_mean(differences: NDArray[np.float64]) -> tuple[float, float, float]:
    """Return the bounds of the 95% interval of the mean, and the p-value for a mean of zero."""
    if len(differences) < 2:
        return np.nan, np.nan, np.nan
    if np.ptp(differences) < _CONSTANT_TOLERANCE:  # the t statistic is undefined
        mean = float(differences.mean())
        return mean, mean, float(abs(mean) < _CONSTANT_TOLERANCE)
    result = stats.ttest_1samp(differences, 0)
    interval = result.confidence_interval(0.95)
    return float(interval.low), float(interval.high), float(result.pvalue)


def _test_seeds(first: pd.Series, second: pd.Series) -> float:
    if min(len(first), len(second)) < 2 or max(first.std(), second.std()) < _CONSTANT_TOLERANCE:
        return np.nan
    summaries = [value for sample in (first, second) for value in (sample.mean(), sample.std(), len(sample))]
    return float(stats.ttest_ind_from_stats(*summaries, equal_var=False).pvalue)


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    """Return `p_values` adjusted by Holm's step-down method, in their original order. NaN stays NaN."""
    order = np.argsort(p_values)
    multipliers = np.arange(len(order), 0, -1)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * multipliers).clip(max=1)
    return adjusted.tolist()
