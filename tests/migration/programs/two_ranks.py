"""A rank under torchrun, written for NCCL, which also starts workers of both kinds."""

import multiprocessing
import os

import collectives
import torch
from mmcv.ops import nms


def suppress(calls):
    for _ in range(calls):
        assert nms(torch.ones(1, 4, device="cuda"), torch.ones(1).cuda(), 0.5)[1].tolist() == [0]


if __name__ == "__main__":
    rank = int(os.environ["LOCAL_RANK"])
    suppress(1 + rank)
    worker = multiprocessing.get_context(["fork", "spawn"][rank]).Process(
        target=suppress, args=[3 + rank]
    )
    worker.start()
    worker.join()
    assert worker.exitcode == 0

    torch.cuda.set_device(rank % torch.cuda.device_count())
    assert (torch.cuda.device_count(), torch.cuda.current_device()) == (2, rank)
    torch.distributed.init_process_group("nccl", device_id=torch.device("cuda", rank))
    layer = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1).cuda(rank), [rank])
    layer(torch.full((1,), 2.0 * rank, device=rank)).backward()
    assert layer.module.weight.grad.item() == 1

    # The ranks hold unequal parts of one image, so a plain norm of the whole is the answer.
    image = torch.arange(24.0).view(1, 2, 4, 3).sin().requires_grad_()
    plain, rows = torch.nn.BatchNorm2d(2), [slice(0, 1), slice(1, 4)][rank]
    shared = torch.nn.SyncBatchNorm.convert_sync_batchnorm(torch.nn.BatchNorm2d(2)).cuda()
    shared = torch.nn.parallel.DistributedDataParallel(shared, [rank])
    part = image.detach()[:, :, rows].requires_grad_()
    expected, actual = plain(image), shared(part)
    for output in (expected, actual):
        output.exp().sum().backward()
    torch.testing.assert_close(
        [actual, part.grad, 2 * shared.module.weight.grad, shared.module.running_var],
        [expected[:, :, rows], image.grad[:, :, rows], plain.weight.grad, plain.running_var],
    )
    collectives.check_reductions(rank)
    collectives.check_moves(rank)
    collectives.check_fsdp(rank)
    torch.distributed.destroy_process_group()
