import pytest
import torch

from compat.transformer_engine.pytorch import CPLoadBalancingStrategy
from compat.transformer_engine.pytorch.attention.dot_product_attention.context_parallel import (
    generate_positional_ids_for_cp,
    get_thd_partitioned_indices,
    pad_thd_sequences_for_cp,
)


def test_a_rank_holds_a_chunk_from_each_end_of_each_sequence():
    bounds = torch.tensor([0, 8, 8, 12], dtype=torch.int32)
    rows = [get_thd_partitioned_indices(bounds, 12, 2, rank) for rank in range(2)]
    assert [each.tolist() for each in rows] == [[0, 1, 6, 7, 8, 11], [2, 3, 4, 5, 9, 10]]
    assert rows[0].dtype == torch.int32
    stretch = get_thd_partitioned_indices(
        bounds, 12, 3, 2, load_balancing_strategy=CPLoadBalancingStrategy.NO_LOAD_BALANCE
    )
    assert stretch.tolist() == [8, 9, 10, 11]


def test_sequences_are_padded_to_whole_chunks():
    ids, bounds = torch.arange(1, 8)[None], torch.tensor([0, 3, 3, 7])
    padded = pad_thd_sequences_for_cp(ids, -ids, bounds, 4, padding_token_id=9)
    assert [each.tolist() for each in padded] == [
        [1, 2, 3, 9, 4, 5, 6, 7],
        [-1, -2, -3, -100, -4, -5, -6, -7],
        [0, 4, 4, 8],
    ]
    assert generate_positional_ids_for_cp(bounds, 4).tolist() == [0, 1, 2, 3] * 2


@pytest.mark.parametrize(
    ("bounds", "total", "rank", "message"),
    [
        ([0, 6], 6, 0, "into 4 chunks, but one has 6 tokens"),
        ([0, 8], 12, 0, "adds up to 8, but there are 12"),
        ([0, 8], 8, 2, "cp_rank"),
    ],
)
def test_tokens_that_cannot_be_shared_are_named(bounds, total, rank, message):
    with pytest.raises(ValueError, match=message):
        get_thd_partitioned_indices(torch.tensor(bounds), total, 2, rank)
