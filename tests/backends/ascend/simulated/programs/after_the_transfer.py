"""Prints, as JSON, whether each of torch's calls still does what a program for CUDA expects.

Its argument says what brings `transfer_to_npu`: "nothing" more, a sparse "layer", or "the program".
"""

import json
import logging
import pickle
import sys
import warnings
from pathlib import Path

warnings.simplefilter("error", UserWarning)

import torch  # noqa: E402

early_generator = torch._C.Generator()
if sys.argv[1] == "layer":
    import compat.spconv.pytorch

    compat.spconv.pytorch.SubMConv3d(4, 4, 3)
elif sys.argv[1] == "the program":
    import mx_driving  # noqa: F401

on_the_npu = torch.ones(2, device="cuda")
Path("cuda12").mkdir(exist_ok=True)


def generators():
    made = [early_generator, torch.manual_seed(0), torch.Generator()]
    return all(isinstance(each, torch.Generator) for each in made) and not isinstance(
        0, torch.Generator
    )


def events():
    return isinstance(torch._C.Event("cpu"), torch.Event)


def load():
    torch.save(torch.arange(3), "cuda12/a.pth")
    loaded = torch.load("cuda12/a.pth", "cuda")
    return loaded.device.type == "npu" and loaded.tolist() == [0, 1, 2]


def from_file():
    Path("cuda12/a.bin").write_bytes(b"\1\2")
    return torch.from_file("cuda12/a.bin", False, 2, dtype=torch.uint8).tolist() == [1, 2]


def custom_fwd():
    seen = []

    class Probe(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
        def forward(ctx, x):
            seen.append(x.dtype)
            return x.clone()

    with torch.autocast("cuda"):
        Probe.apply(on_the_npu.half())
    return seen == [torch.float32]


def autocast_state():
    with torch.autocast("cuda", torch.bfloat16):
        dtypes = {torch.get_autocast_dtype("cuda"), torch.get_autocast_gpu_dtype()}
        states = [torch.is_autocast_enabled(*named) for named in ([], ["cuda"], ["cpu"])]
        torch.set_autocast_enabled(False)
        states.append(torch._C.is_autocast_enabled("npu"))
    return dtypes == {torch.bfloat16} and states == [True, True, False, False]


def asarray():
    return torch.asarray([1.0], device=torch.device("cuda:0")).device.type == "npu"


def new():
    return on_the_npu.new([3.0], device="cuda").device.type == "npu"


def pickled_functions():
    return pickle.loads(pickle.dumps(torch.asarray)) is torch.asarray


def warning_filters():
    try:
        warnings.warn("the program made this an error", UserWarning, stacklevel=1)
    except UserWarning:
        return True
    return False


def logging_setup():
    logging.basicConfig(level=logging.ERROR)
    return logging.getLogger().level == logging.ERROR


def scheduler_generator():
    from compat.scheduler._arguments import checked_generator

    return checked_generator(early_generator, 1) is early_generator


def outcome(check):
    try:
        return check()
    except Exception as error:
        return repr(error)


checks = [
    *(generators, events, load, from_file, custom_fwd, autocast_state, asarray, new),
    *(pickled_functions, warning_filters, logging_setup, scheduler_generator),
]
print(json.dumps({check.__name__: outcome(check) for check in checks}))
