"""Trains through both wrappers, whose GPU is the simulated NPU."""

import distributed
from mmcv.engine import single_gpu_test
from mmcv.parallel import MMDataParallel
from ranks import run_on
from training import check_a_run


def wrap(model):
    wrapped = MMDataParallel(model.cuda(0), device_ids=range(1))
    assert model.mark.device.type == "npu"
    return wrapped


def check_one_rank():
    check_a_run(wrap, single_gpu_test, "work")
    distributed.check_training()


run_on(1, check_one_rank)
run_on(2, distributed.check_training)
