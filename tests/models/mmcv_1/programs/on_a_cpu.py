"""Checks the names and both wrappers on one rank, and the distributed wrapper on two."""

import sys
from functools import partial

import distributed
import names
import pytest
import torch
from mmcv.engine import single_gpu_test
from mmcv.parallel import DataContainer, MMDataParallel, collate, scatter
from mmdet.utils import build_ddp, build_dp, get_device
from ranks import run_on
from training import Model, Samples, check_a_run, plain_batch


def check_two_gpus():
    batch = collate([Samples()[index] for index in range(4)], samples_per_gpu=2)
    losses = MMDataParallel(Model().cuda(), device_ids=[0, 1])(**batch)
    torch.testing.assert_close(losses, Model()(**plain_batch([0, 1, 2, 3])))


def check_scatter():
    image = torch.ones(2, 3)
    for gpu in (0, torch.device("cuda:0"), -1):
        [share] = scatter({"img": DataContainer([[image]]), "plain": image}, [gpu])
        torch.testing.assert_close(share, {"img": [image], "plain": image})
        assert (share["plain"].data_ptr() == image.data_ptr()) == (gpu == -1)
    [share] = scatter(torch.ones(2, 3, 4, 5).to(memory_format=torch.channels_last), [0])
    assert share.is_contiguous(memory_format=torch.channels_last)
    with pytest.raises(TypeError, match=r"holds a str.*cpu_only=True"):
        scatter(DataContainer([["a"]]), [0])


def check_mmdets_choice(device):
    assert get_device() == device
    for build in (build_dp, build_ddp):
        wrap = partial(build, device=device, device_ids=[0])
        check_a_run(wrap, single_gpu_test, f"{device}_{build.__name__}")


def check_one_rank():
    names.main()
    check_a_run(lambda model: MMDataParallel(model.cuda(0), range(1)), single_gpu_test, "given")
    check_a_run(lambda model: MMDataParallel(model.cuda()), single_gpu_test, "default")
    check_two_gpus()
    check_scatter()
    distributed.check_training()
    check_mmdets_choice("cuda")
    if sys.argv[1] == "1.7.2":  # It has wrappers for the NPU, which a ported program gets.
        import torch_npu  # noqa: F401

        check_mmdets_choice("npu")


run_on(1, check_one_rank)
run_on(2, distributed.check_training)
