"""Walks torch's names for a GPU, and tries the ordinary idioms. It prints "done" if all pass.

It runs on the CPU through `compat.install()`, after it has given torch two names of the future.
"""

import inspect
import io
import pickle
import pkgutil
import sys
import threading
import time
import traceback
import warnings
from contextlib import AbstractContextManager
from enum import Enum
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import compat

exec(
    "def future_figure(): return 7\nclass FutureThing:\n @staticmethod\n def make(): return 7",
    vars(torch.cuda),
)
compat.install([], device="cpu")
ROOTS = ["torch.cuda", "torch.accelerator", "torch.backends.cuda", "torch.backends.cudnn"]


def public_callables():
    names = list(ROOTS)
    for root in ROOTS:
        found = pkgutil.walk_packages(getattr(import_module(root), "__path__", []), f"{root}.")
        names += [each.name for each in found if "._" not in each.name]
    for module in map(import_module, names):
        module = vars(module).get("m", module)
        for name, value in list(vars(module).items()):
            is_data = isinstance(value, type) and issubclass(
                value, BaseException | Enum | ModuleType
            )
            home = getattr(value, "__module__", None) or ""
            is_its_own = home.startswith((*ROOTS, "compat"))
            is_public = name in getattr(module, "__all__", ()) or (is_its_own and name[0] != "_")
            if is_public and callable(value) and not is_data:
                yield f"{module.__name__}.{name}", value


def arguments_for(name, function):
    x, cuda = torch.ones(2), torch.cuda
    attention = [torch.ones(1, 1, 1, 1)] * 3 + [None, 0.0, False, False]
    by_function = {
        "SDPAParams": attention,
        "StreamContext": [None],
        "broadcast": [x, [0]],
        "broadcast_coalesced": [[x], [0]],
        "cuFFTPlanCacheAttrContextProp": [None, None],
        "custom_bwd": [print],
        "custom_fwd": [print],
        "gather": [[x]],
        "reduce_add": [[x]],
        "reduce_add_coalesced": [[[x]]],
        "scatter": [x, [0]],
        "set_rng_state": [cuda.get_rng_state()],
        "set_rng_state_all": [cuda.get_rng_state_all()],
        "use_mem_pool": [None],
    }
    by_parameter = {
        "enabled": True,
        "fraction": 1.0,
        "params": torch.backends.cuda.SDPAParams(*attention),
        "stream": cuda.current_stream(),
        "tensor": x,
    }
    if (last := name.rpartition(".")[2]) in by_function:
        return by_function[last]
    try:
        parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    except ValueError:
        return []
    return [
        by_parameter.get(each.name, 0)
        for each in parameters
        if each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD
    ]


def check_the_first_reading_of_memory_says_that_it_is_no_measure():
    with pytest.warns(UserWarning, match="compat .* read 0") as said:
        figures, peak = torch.cuda.memory_stats(), torch.cuda.max_memory_allocated()
    assert peak == torch.cuda.memory.memory_reserved(0) == 0
    assert [each.filename for each in said] == [__file__]
    for key in ("allocated_bytes.all.peak", "segment.small_pool.freed", "num_alloc_retries"):
        assert figures[key] == 0
    assert torch.cuda.memory_stats_as_nested_dict()["reserved_bytes"]["all"]["current"] == 0


def check_each_name_works_or_names_compat_and_a_way_on():
    working, refused, wrong = set(), set(), {}
    for name, function in public_callables():
        try:
            result = function(*arguments_for(name, function))
            if isinstance(result, AbstractContextManager):
                with result:
                    pass
            working.add(name)
        except Exception as error:
            if "compat runs this program on the CPU. " in str(error):
                refused.add(name)
            else:
                wrong[name] = repr(error)
    assert not wrong, wrong
    assert len(working) > 150
    assert {"torch.cuda.CUDAGraph", "torch.cuda.graph", "torch.cuda.nccl.all_reduce"} <= refused
    if "--list" in sys.argv:
        print(*sorted(refused))


def check_a_name_of_a_newer_torch_is_refused_to_the_program_alone():
    for call in (torch.cuda.future_figure, torch.cuda.FutureThing, torch.cuda.FutureThing.make):
        with pytest.raises(NotImplementedError, match=r"torch\.cuda\.[fF]uture.* compat"):
            call()
    library = {"__name__": "torch.future", "torch": torch}
    assert eval("torch.cuda.future_figure()", library) == 7
    with pytest.raises(NotImplementedError, match="CUDA graphs off"):
        eval("torch.cuda.CUDAGraph()", library)
    assert eval("torch.accelerator.is_available(), torch.cuda.device_count()", library) == (0, 0)


def check_streams_nest_on_each_thread():
    default, first, second = torch.cuda.default_stream(), torch.cuda.Stream(), torch.Stream("cuda")
    seen = []
    with first as entered:
        with torch.cuda.stream(second):
            seen.append(torch.accelerator.current_stream())
        with torch.cuda.stream(None):
            seen.append(torch.cuda.current_stream())
        thread = threading.Thread(target=lambda: seen.append(torch.cuda.current_stream()))
        thread.start()
        thread.join()
    assert [entered, *seen, torch.cuda.current_stream()] == [first, second, first, default, default]
    assert isinstance(first, torch.Stream)
    assert isinstance(second, torch.cuda.streams.Stream)
    first.wait_event(second.record_event())


def check_events_time_what_lies_between_their_records():
    start, end = torch.cuda.Event(enable_timing=True), torch.Event("cuda", enable_timing=True)
    start.record()
    with pytest.raises(ValueError, match="must be recorded"):
        start.elapsed_time(end)
    time.sleep(0.02)
    end.record()
    assert start.elapsed_time(end) >= 20


def check_the_current_device_is_the_chosen_one():
    torch.cuda.set_device("cuda:1")
    with torch.cuda.device(torch.device("cuda", 2)), torch.cuda.device(torch.ones(1).device):
        assert torch.cuda.current_device() == 2
    assert torch.cuda.current_device() == 1
    torch.cuda.set_device(0)


def check_the_neutral_api_agrees():
    device = torch.accelerator.current_accelerator()
    assert (device.type, torch.accelerator.device_count()) == ("cuda", 1)
    assert torch.accelerator.is_available()
    x = torch.ones(1, device=device)
    for named in ([], ["cuda:0"], [device], [x.device]):
        assert torch.get_device_module(*named) is torch.cuda
    assert torch.get_device_module("cpu") is torch.cpu
    torch.set_default_device("cuda")
    try:
        assert nn.Linear(1, 1)(torch.ones(1, device=torch.get_default_device())).shape == (1,)
    finally:
        torch.set_default_device(None)
    assert pickle.loads(pickle.dumps(torch.cuda.synchronize)) is torch.cuda.synchronize


def check_switches_of_kernels_change_no_result():
    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
    torch.backends.cuda.cufft_plan_cache[0].max_size = 8
    x = torch.arange(8.0).view(1, 1, 2, 4).cuda()
    expected = (x @ x.mT / 2).softmax(-1) @ x
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION), torch.backends.cudnn.flags(enabled=False):
        torch.testing.assert_close(nn.functional.scaled_dot_product_attention(x, x, x), expected)


def check_profilers_record_the_work():
    @torch.cuda.nvtx.range("step")
    def step():
        return torch.ones(2, 2, device="cuda") @ torch.ones(2, 2).cuda()

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        step()
    assert "aten::mm" in profile.key_averages().table(sort_by="cuda_time_total")
    torch.cuda.check_error(torch.cuda.cudart().cudaProfilerStart())
    with pytest.raises(NotImplementedError, match="compat"):
        torch.cuda.memory._record_memory_history()
    with torch.cuda.profiler.profile(), torch.autograd.profiler.emit_nvtx():
        assert step().sum() == 8


def check_graphed_callables_follow_their_inputs():
    graphed = torch.cuda.make_graphed_callables(torch.neg, (torch.zeros(1).cuda(),))
    assert [graphed(torch.full((1,), n)).item() for n in (1, 2)] == [-1, -2]


def check_files_load_onto_the_gpu():
    x = torch.arange(3.0)
    if hasattr(torch.jit, "load"):
        torch.jit.save(torch.jit.trace(layer := nn.Linear(3, 1), x), file := io.BytesIO())
        for place in ("cuda", torch.device("cuda:0")):
            assert torch.jit.load(io.BytesIO(file.getvalue()), place)(x) == layer(x)
            assert torch.jit.load(io.BytesIO(file.getvalue()), map_location=place)(x) == layer(x)
    if find_spec("safetensors"):
        from safetensors.torch import load_file, safe_open, save_file

        save_file({"x": x}, "x.safetensors")
        for place in ("cuda", "cuda:1", 0):
            assert torch.equal(load_file("x.safetensors", device=place)["x"], x)
            with safe_open("x.safetensors", "pt", device=place) as tensors:
                assert tensors.get_slice("x")[1:].tolist() == [1, 2]


def check_a_pool_of_memory_is_used_by_a_block_or_a_function():
    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool()):
        assert torch.cuda.use_mem_pool(pool)(torch.neg)(torch.ones(1).cuda()) == -1


def check_pinned_memory():
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        loader = torch.utils.data.DataLoader([1, 2], 2, pin_memory=True, pin_memory_device="cuda")
        assert next(iter(loader)).tolist() == [1, 2]
    assert torch.ones(1, dtype=torch.uint8).untyped_storage().pin_memory().tolist() == [1]
    assert torch.cuda.FloatStorage([1, 2]).tolist() == [1, 2]


def check_a_tensor_type_makes_tensors_of_the_gpu():
    x = torch.cuda.FloatTensor([1, 2])
    assert x.cuda() is x
    assert x.cpu().data_ptr() != x.data_ptr()


def check_fused_and_capturable_optimizers_take_the_plain_step():
    for options in ({"fused": True}, {"capturable": True}, {"fused": True, "capturable": True}):
        weight = nn.Parameter(torch.ones(2, device="cuda"))
        optimizer = torch.optim.AdamW([weight], lr=0.25, weight_decay=0, **options)
        scaler = torch.cuda.amp.GradScaler()
        scaler.scale(weight.sum()).backward()
        scaler.step(optimizer)
        assert weight.tolist() == pytest.approx([0.75, 0.75])


def check_data_parallel_splits_the_batch_as_gpus_do():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = nn.BatchNorm1d(1, momentum=1, eps=1e-12)

        def forward(self, x, scale):
            return {"y": self.norm(x), "loss": x.sum() * self.norm.weight[0] * scale}

    x = torch.tensor([[0.0], [2], [10], [30]]).cuda()
    assert nn.DataParallel(Model()).cuda()(x, scale=1)["loss"].tolist() == 42
    model = nn.DataParallel(Model(), device_ids=[0, 1]).cuda()
    result = model(x, scale=2)
    result["loss"].sum().backward()
    assert result["y"].flatten().tolist() == pytest.approx([-1, 1, -1, 1], abs=1e-5)
    assert result["loss"].tolist() == [4, 80]
    assert (model.module.norm.running_mean.item(), model.module.norm.weight.grad.item()) == (1, 84)
    assert torch.equal(nn.parallel.gather(nn.parallel.scatter({"x": x}, [0, 1]), 0)["x"], x)
    from torch.cuda import comm

    assert torch.equal(comm.gather(comm.scatter(x, [0, 1])), x)
    assert torch.equal(comm.reduce_add(comm.broadcast(x, [0, 1])), 2 * x)


def check_compiled_code_may_use_them_too():
    side = torch.cuda.Stream()

    def step(x):
        torch.cuda.nvtx.range_push("step")
        with torch.cuda.stream(side), torch.cuda.device(x.device):
            x = x + 1
        torch.cuda.current_stream().wait_stream(side)
        torch.cuda.Event().record()
        torch.cuda.synchronize()
        with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
            x = nn.functional.scaled_dot_product_attention(x, x, x)
        return x * torch.cuda.device_count() + torch.cuda.memory_allocated()

    def timed(x):
        torch.cuda.nvtx.range_push("step")
        torch.cuda.synchronize()
        return x + 1

    x = torch.ones(1, 1, 1, 1).cuda()
    assert torch.compile(step, backend="eager")(x).item() == 2
    assert torch.compile(timed, backend="eager", fullgraph=True)(x).item() == 2


warnings.simplefilter("ignore")
failures = 0
for check in [value for name, value in list(globals().items()) if name.startswith("check_")]:
    try:
        check()
    except BaseException:
        failures += 1
        traceback.print_exc(limit=-8)
print(f"{failures} failed" if failures else "done")
