"""What a rank of `two_ranks.py` asks of NCCL and of FSDP. The answers are worked by hand."""

import copy

import torch
import torch.distributed as dist
from torch import nn

from compat._base.hccl import with_float64


def on_gpu(*values, dtype=torch.float32):
    return torch.tensor(values, device="cuda").to(dtype)


def check_reductions(rank):
    mean = dist.ReduceOp.AVG
    for dtype in (torch.float16, torch.int64):
        x = on_gpu([39_936, 40_064][rank], dtype=dtype)
        dist.all_reduce(x, mean, async_op=True).wait()
        assert x.item() == 40_000
    dist.all_reduce(x := on_gpu(1 + rank), dist._make_nccl_premul_sum(2.0))
    assert x.item() == 6
    dist.all_reduce(flags := on_gpu(1, rank, 0, dtype=torch.bool))
    assert flags.view(torch.uint8).tolist() == [1, 1, 0]
    dist.reduce(x := on_gpu(1 + rank, 1 + rank), dst=0, op=mean)
    assert x.tolist() == [[1.5, 1.5], [2, 2]][rank]
    dist.reduce_scatter(x := torch.empty(1 + rank), [on_gpu(rank), on_gpu(2, 3 + rank)])
    assert x.tolist() == [[1], [4, 7]][rank]
    whole = on_gpu([1, 2], [3, 4]) * (1 + rank)
    dist.reduce_scatter_tensor(x := torch.empty(2), whole, mean, async_op=True).get_future().wait()
    assert (x.tolist(), whole[0, 0]) == ([[1.5, 3], [4.5, 6]][rank], 1 + rank)
    with dist.distributed_c10d._coalescing_manager():
        dist.all_reduce(x := on_gpu(rank), mean)
        dist.all_reduce(y := on_gpu(4 * rank), mean)
    assert (x.item(), y.item()) == (0.5, 2)
    options = dist.ProcessGroupNCCL.Options(is_high_priority_stream=True)
    alone = dist.new_group([0], backend="NCCL", pg_options=options)
    assert dist.new_subgroups(backend="nccl")[0].size() == 2
    dist.all_reduce(x := on_gpu(3), mean, alone)
    assert x.item() == 3
    all_reduce = with_float64(dist.all_reduce, "cpu")  # As it is mended for an NPU.
    for op, expected in [(dist.ReduceOp.SUM, -2 - 2**-40), (dist.ReduceOp.MIN, -1 - 2**-40)]:
        x = torch.tensor(-1 - rank * 2**-40, dtype=torch.float64)
        all_reduce(x, op, async_op=True).wait()
        assert x.item() == expected


def check_moves(rank):
    for dtype in (torch.float32, torch.int16, torch.float8_e4m3fn):
        stack = torch.empty(2, 2, dtype=dtype)
        dist.all_gather_into_tensor(stack, on_gpu(rank, 5, dtype=dtype))
        assert stack.float().tolist() == [[0, 5], [1, 5]]
        dist.broadcast(x := on_gpu(rank, dtype=dtype)[0], src=1)
        assert x.float() == 1
    dist.all_gather(parts := [torch.empty(1), torch.empty(2)], on_gpu(*[rank] * (1 + rank)))
    assert [part.tolist() for part in parts] == [[0], [1, 1]]
    parts = [torch.empty(1 + rank, dtype=torch.int16) for _ in range(2)]
    dist.all_to_all(parts, [on_gpu(rank).short(), on_gpu(2 + rank, 7).short()])
    assert [part.tolist() for part in parts] == [[[0], [1]], [[2, 7], [3, 7]]][rank]
    sizes = torch.tensor([[1, 2], [2, 0]][rank], device="cuda")
    sent = on_gpu(*range(rank, 3))
    dist.all_to_all_single(x := torch.empty(3 - rank), sent, sizes, sizes)
    assert x.tolist() == [[0, 1, 2], [1, 2]][rank]
    dist.broadcast_object_list(names := [rank], src=1, device=torch.device("cuda", rank))
    assert names == [1]
    dist.barrier(device_ids=[rank])


def check_fsdp(rank):
    from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard

    torch.manual_seed(0)
    plain = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 1)).cuda()
    first = FullyShardedDataParallel(
        copy.deepcopy(plain), device_id=torch.cuda.current_device(), sync_module_states=True
    )
    second, mesh = copy.deepcopy(plain), dist.DeviceMesh("cuda", [0, 1])
    fully_shard(second[0], mesh=mesh)
    fully_shard(second)
    batch = torch.arange(12.0).view(4, 3).cos().cuda()
    for model, rows in [(plain, batch), (first, batch[rank::2]), (second, batch[rank::2])]:
        optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
        for _ in range(2):
            optimizer.zero_grad()
            model(rows).square().mean().backward()
            optimizer.step()
        torch.testing.assert_close(model(batch), plain(batch))
    torch.testing.assert_close(first.state_dict(), plain.state_dict())
    torch.testing.assert_close(second[0].weight.full_tensor(), plain[0].weight)
