"""What each of two gloo processes checks: `python two_rank_norm.py RANK STORE_FILE`."""

import sys
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.testing import assert_close

sys.modules["mmengine"] = None  # Importing it would take most of the time.
from compat.mmcv.ops import SyncBatchNorm  # noqa: E402

RANK = int(sys.argv[1])


def check_against_the_joined_batch(mode, sizes, tracked=(True, True)):
    ours, theirs = SyncBatchNorm(3, stats_mode=mode).double(), torch.nn.BatchNorm1d(3).double()
    theirs.load_state_dict(ours.state_dict())
    whole, grad = torch.randn(2, sum(sizes), 3, 4, dtype=torch.float64) + 2
    x = whole.split(sizes)[RANK].clone().requires_grad_(tracked[RANK])
    y, expected = ours(x), theirs(whole.requires_grad_())
    y.backward(grad.split(sizes)[RANK])
    expected.backward(grad)
    assert_close(y, expected.split(sizes)[RANK])
    assert_close(dict(ours.state_dict()), dict(theirs.state_dict()))
    assert_close([2 * p.grad for p in ours.parameters()], [p.grad for p in theirs.parameters()])
    if tracked[RANK]:
        assert_close(x.grad, whole.grad.split(sizes)[RANK])


def check_that_unequal_batches_count_alike_by_default():
    layer = SyncBatchNorm(1, momentum=1)
    layer(torch.full((1 + 4 * RANK, 1), 6.0 * RANK))
    assert layer.running_mean.item() == 3


torch.manual_seed(0)
torch.set_num_threads(1)
store = f"file://{sys.argv[2]}"
dist.init_process_group("gloo", store, timedelta(seconds=60), world_size=2, rank=RANK)
check_against_the_joined_batch("N", [1, 4])
for mode in ("default", "N"):
    for sizes in ([2, 2], [0, 3], [0, 0]):
        check_against_the_joined_batch(mode, sizes)
    check_against_the_joined_batch(mode, [3, 0], tracked=(True, False))
check_that_unequal_batches_count_alike_by_default()
dist.barrier()  # Torch 2.6 can hang if gloo is still freeing a tensor as the group ends.
dist.destroy_process_group()
print("passed")
