"""A rank that trains through `MMDistributedDataParallel`, as mmdet's `train.py` does."""

from datetime import timedelta
from functools import partial

import torch
from mmcv.engine import multi_gpu_test
from mmcv.parallel import MMDistributedDataParallel
from mmcv.runner import Fp16OptimizerHook, get_dist_info, init_dist
from training import Model, assert_trained, check_a_run, loader, train


def wrap(model, **options):
    return MMDistributedDataParallel(model.cuda(), [torch.cuda.current_device()], **options)


def check_unused_parameters():
    model = Model()
    model.unused = torch.nn.Linear(1, 1)
    assert_trained(train(wrap(model, find_unused_parameters=True), "unused", 1).model, 1)


def check_buffers(rank):
    for broadcast, expected in [(True, 0), (False, rank)]:
        wrapped = wrap(Model(), broadcast_buffers=broadcast)
        wrapped.module.mark.fill_(rank)
        wrapped.train_step(next(iter(loader())), None)["loss"].backward()
        assert wrapped.module.mark == expected


def check_float16():
    # Each of the two steps rounds the inputs, the weights and the gradients to 11 bits.
    hook = Fp16OptimizerHook(loss_scale=512.0)
    wrapped = train(wrap(Model()), "half", 1, hook).model
    assert wrapped.module.dtypes == {torch.float16}
    assert hook.loss_scaler.get_scale() == 512
    assert_trained(wrapped, 1, atol=2**-8, rtol=0)


def check_training():
    init_dist("pytorch", backend="nccl", timeout=timedelta(minutes=2))
    rank, _ = get_dist_info()
    on_an_npu = torch.zeros(1).cuda().device.type == "npu"  # The simulator has one.
    assert torch.cuda.current_device() == (0 if on_an_npu else rank)
    assert torch.distributed.get_backend() == ("hccl" if on_an_npu else "gloo")
    check_a_run(wrap, multi_gpu_test, "files")
    check_a_run(wrap, partial(multi_gpu_test, gpu_collect=True), "collectives")
    if not on_an_npu:  # torch's search for them needs pinned memory, which the simulator lacks.
        check_unused_parameters()
    check_buffers(rank)
    check_float16()
