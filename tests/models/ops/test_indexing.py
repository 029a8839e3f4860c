import pytest
import torch

from tkgc.models.ops import segments
from tkgc.models.ops.indexing import select_top_scores


@pytest.mark.parametrize("width", [7, 2560, 2623, 9001])
@pytest.mark.parametrize("values", [3, 10**6], ids=["tied", "distinct"])
@pytest.mark.parametrize("count", [1, 7])
def test_top_scores_equal_the_head_of_a_sort(width, values, count):
    scores = torch.randint(values, (20, width), generator=torch.Generator().manual_seed(width)).float()
    scores[0, -count:] = scores[1, :count] = values  # all in the last strip, and all in the first
    best, columns = select_top_scores(scores, count)
    assert best.equal(scores.sort(descending=True).values[:, :count])
    assert scores.gather(1, columns).equal(best)
    assert all(len(set(row)) == count for row in columns.tolist())


@pytest.mark.parametrize("through_pyg", [False, True])
def test_contiguous_segments_may_be_empty(monkeypatch, through_pyg):
    monkeypatch.setattr(segments, "_HAS_TORCH_SCATTER", through_pyg)
    sums = segments.sum_contiguous_segments(torch.tensor([[1.0, 2, 4], [8, 16, 32]]), torch.tensor([0, 2, 0, 1, 0]))
    assert sums.tolist() == [[0, 3, 0, 4, 0], [0, 24, 0, 32, 0]]
