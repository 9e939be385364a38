"""Trains through `MMDataParallel`, whose GPU is the simulated NPU."""

from mmcv.engine import single_gpu_test
from mmcv.parallel import MMDataParallel
from training import check_a_run


def wrap(model):
    wrapped = MMDataParallel(model.cuda(0), device_ids=range(1))
    assert model.mark.device.type == "npu"
    return wrapped


check_a_run(wrap, single_gpu_test, "work")
