"""Names CUDA in every usual way. It is run by `compat run --device cpu`."""

import io
import pickle
import threading
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Union

import pytest
import torch
from pcdet.ops.iou3d_nms import iou3d_nms_cuda
from pcdet.ops.roiaware_pool3d import roiaware_pool3d_cuda
from torch import nn

assert torch.cuda.is_available()
assert torch.cuda.device_count() == 1
torch.cuda.set_device(0)
torch.cuda.manual_seed_all(1)
device = torch.device("cuda", torch.cuda.current_device())
x = torch.arange(4.0)
placed = [
    x.cuda(non_blocking=True),
    x.npu(),
    x.pin_memory().to("cuda:1", torch.float32),
    x.to(device=device),
    x.to(0),
    x.type("torch.cuda.FloatTensor"),
    x.type(dtype="torch.cuda.FloatTensor"),
    pickle.loads(pickle.dumps(torch.arange))(4.0, device="cuda"),
    x.double().type(torch.cuda.FloatTensor),
    x.new_tensor([0, 1, 2, 3], device="npu:0"),
    torch.arange(4.0, device=0),
    torch.tensor([0.0, 1, 2, 3], pin_memory=True),
    torch.cuda.FloatTensor([0, 1, 2, 3]),
]
with torch.device("cuda"):
    placed.append(torch.arange(4.0))
thread = threading.Thread(target=lambda: placed.append(torch.arange(4.0, device="cuda")))
thread.start()
thread.join()
assert len(placed) == 15
assert all(torch.equal(each, x) for each in placed)
assert nn.Linear(2, 2, device="cuda").cuda().to(device).weight.device.type == "cpu"
assert nn.LazyLinear(2).to("cuda")(x).shape == (2,)
generator = torch.Generator(device="cuda").manual_seed(3)
assert isinstance(torch.default_generator, torch.Generator)
torch.manual_seed(3)
assert torch.rand(1, generator=generator, device=device) == torch.rand(1, device=device)
assert isinstance(x > 0, Union[torch.BoolTensor, torch.cuda.BoolTensor].__args__[1])  # noqa: UP007
assert not isinstance(x, torch.cuda.BoolTensor)
with torch.random.fork_rng(devices=[0]):
    drawn = torch.rand(1)
assert torch.rand(1) == drawn
assert torch.cuda.mem_get_info()[1] == torch.cuda.get_device_properties(0).total_memory > 0
labels = torch.tensor([2, 0, 2, -1]).cuda()
for counts in (torch.histc(labels, bins=3, min=0, max=2), labels.histc(3, 0, 2)):
    assert (counts.tolist(), counts.dtype) == ([1, 0, 2], torch.int64)

boxes, flags = torch.ones(2, 7, device="cuda"), torch.zeros(2, 1, dtype=torch.int32)
roiaware_pool3d_cuda.points_in_boxes_cpu(boxes, torch.ones(1, 3), flags)
assert flags.tolist() == [[1], [1]]
assert iou3d_nms_cuda.nms_gpu(boxes, torch.LongTensor(2), 0.5) == 1
keep = torch.LongTensor([-1, -1])
assert (iou3d_nms_cuda.nms_cpu(boxes.cpu(), keep.cpu(), 0.5), keep.tolist()) == (1, [0, -1])

# A checkpoint that was saved on a GPU.
torch.serialization.register_package(0, lambda storage: "cuda:0", lambda storage, tag: None)
torch.save(x, file := io.BytesIO())
for location in (None, "cuda:0", lambda storage, tag: storage.cuda()):
    assert torch.equal(torch.load(io.BytesIO(file.getvalue()), map_location=location), x)


class Doubling(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
    def forward(ctx, x):
        assert x.dtype == torch.float32
        return 2 * x

    @staticmethod
    def backward(ctx, grad):
        return grad * torch.full((), 2.0, device="cuda")


layer, scaler = nn.Linear(4, 1, bias=False).cuda(), torch.amp.GradScaler("cuda", init_scale=4)
optimizer = torch.optim.Adam(layer.parameters())
start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
start.record()
with torch.cuda.stream(torch.cuda.Stream()), torch.cuda.device(0), torch.autocast("cuda"):
    assert torch.is_autocast_enabled()
    assert layer(x).dtype == torch.float16
    scaler.scale(Doubling.apply(layer(x))).backward()
scaler.step(optimizer)
end.record()
torch.cuda.current_stream().synchronize()
assert torch.cuda.current_stream().cuda_stream == 0
assert layer.weight.grad.tolist() == [[0, 2, 4, 6]]
assert start.elapsed_time(end) > 0
assert len(list(torch.utils.data.DataLoader(x, pin_memory=True))) == 4


def shifted(x):
    return x + torch.ones(4, device=x.device)


if hasattr(torch.jit, "script"):  # Torch 2.16 has dropped it.
    assert torch.jit.script(shifted)(x).tolist() == [1, 2, 3, 4]
assert torch.compile(shifted, backend="aot_eager", fullgraph=True)(x).tolist() == [1, 2, 3, 4]

import torch_npu  # noqa: E402
from torch_npu.contrib import transfer_to_npu  # noqa: E402, F401

assert torch_npu.npu.is_available()
assert torch.zeros(1, device=torch.device("npu:0")).device == torch.device("npu", 0)
assert isinstance(x.device, torch.device)

from torch_npu import npu_rms_norm  # noqa: E402
from torch_npu.npu.amp.autocast_mode import autocast  # noqa: E402
from torch_npu.optim import NpuFusedSGD  # noqa: E402

torch.npu.set_option({"ACL_OP_COMPILER_CACHE_MODE": "enable"})
torch.npu.conv.allow_hf32 = torch_npu.npu.config.allow_internal_format = False
gamma = torch.ones(2).npu().requires_grad_()
with autocast():
    normed = npu_rms_norm(torch.tensor([[3.0, -3.0]], device="npu"), gamma, epsilon=0)[0]
assert (normed.dtype, normed.tolist()) == (torch.float32, [[1, -1]])
normed.sum().backward()
NpuFusedSGD([gamma], lr=1).step()
assert gamma.tolist() == [0, 2]
assert torch_npu.optim.NpuFusedSGD is NpuFusedSGD
with pytest.raises(AttributeError, match="compat's stand-in for torch_npu has no 'npu_hans"):
    torch_npu.npu_hans_encode(gamma)

from torch_npu.profiler import ProfilerLevel, _ExperimentalConfig  # noqa: E402

with TemporaryDirectory() as folder:
    with torch_npu.profiler.profile(
        activities=[torch_npu.profiler.ProfilerActivity.NPU],
        schedule=torch_npu.profiler.schedule(0, 1, 2),
        experimental_config=_ExperimentalConfig(profiler_level=ProfilerLevel.Level1),
        on_trace_ready=torch_npu.profiler.tensorboard_trace_handler(folder, analyse_flag=False),
    ) as profile:
        for step in (torch.sin, torch.cos, torch.tanh):
            step(gamma)
            profile.step()
    (trace,) = [file.read_text() for file in Path(folder).iterdir()]
assert ("aten::cos" in trace, "aten::tanh" in trace) == (False, True)
print("done")
