"""Where CUDA copies, later writes do not show through. Where it does not, they do."""

import copy
import json
import pickle
from pathlib import Path

import numpy as np
import torch
from torch import nn


def shows_through(source, move):
    moved = move(source)
    source.add_(1)
    return moved.tolist() == source.tolist()


def moves_to_the_gpu():
    there = torch.ones(2, device="cuda")
    return [
        lambda x: x.cuda(),
        lambda x: x.cuda(0, non_blocking=True),
        lambda x: x.npu(),
        lambda x: x.to("cuda"),
        lambda x: x.to(0),
        lambda x: x.to(device=torch.device("cuda"), dtype=torch.float32),
        lambda x: x.to(there.device),
        lambda x: x.to((there * 2).device),
        lambda x: x.to(there),
        lambda x: x.type(torch.cuda.FloatTensor),
        lambda x: x.type(dtype="torch.cuda.FloatTensor"),
        lambda x: torch.as_tensor(x, device="cuda"),
        lambda x: torch.asarray(x, device=there.device),
    ]


def moves_to_the_host():
    here = torch.ones(2)
    return [
        lambda x: x.cpu(),
        lambda x: x.detach().cpu().numpy(),
        lambda x: x.to("cpu"),
        lambda x: x.to(torch.device("cpu"), non_blocking=True),
        lambda x: x.to(here.device),
        lambda x: x.to(here),
        lambda x: x.type(torch.FloatTensor),
        lambda x: torch.as_tensor(x, device="cpu"),
    ]


def check_moves_to_the_gpu_copy():
    for index, move in enumerate(moves_to_the_gpu()):
        for source in (torch.zeros(2), torch.zeros(2) + 1, torch.from_numpy(np.ones(2, "f"))):
            assert not shows_through(source, move), index
    assert not shows_through(torch.zeros(2), lambda x: x.type_as(torch.ones(1).cuda()))
    assert not shows_through(torch.zeros(2), lambda x: x.pin_memory())


def check_moves_to_the_host_copy():
    for index, move in enumerate(moves_to_the_host()):
        for source in (torch.zeros(2).cuda(), torch.zeros(2, device="cuda") + 1):
            assert not shows_through(source, move), index


def check_a_name_that_may_mean_either_place_copies():
    configured = json.loads('"cpu"')
    for move in (lambda x: x.to(configured), lambda x: x.type("torch.FloatTensor")):
        for source in (torch.zeros(2).cuda(), torch.zeros(2).cuda() + 1):
            assert not shows_through(source, move)
        weight = nn.Parameter(torch.ones(1).cuda())
        assert move(weight) is weight


def check_a_library_that_names_the_cpu_may_mean_the_gpu():
    model = nn.Linear(1, 1)
    library = {"__name__": "library", "model": model}
    exec(
        compile("model.to('cpu')", Path(torch.__file__).parents[1] / "library.py", "exec"), library
    )
    assert not shows_through(model.weight.data, lambda x: x.cpu())


def check_a_tensor_that_is_already_there_is_not_copied():
    for index, move in enumerate(moves_to_the_gpu()):
        assert shows_through(torch.zeros(2, device="cuda"), move), index
        assert shows_through(torch.zeros(4).cuda()[2:], move), index
    for index, move in enumerate(moves_to_the_host()):
        assert shows_through(torch.zeros(2), move), index
        assert shows_through(torch.zeros(2, device="cuda").cpu(), move), index
    activation = torch.ones(2, device="cuda") * 2
    cache = activation.new_zeros(2)
    assert cache.to(activation.device) is cache
    assert activation.to(torch.float32) is activation
    with torch.device("cuda"):
        made_there = torch.zeros(2)
    assert made_there.cuda() is made_there


def check_an_array_is_copied_only_to_the_gpu():
    array = np.zeros(2, "f")
    shared = [torch.as_tensor(array), torch.from_numpy(array).cpu()]
    copied = [torch.as_tensor(array, device="cuda"), torch.cuda.FloatTensor(array)]
    array += 1
    assert [each.sum().item() for each in shared + copied] == [2, 2, 0, 0]


def check_a_legacy_constructor_makes_its_tensor_on_the_host():
    class Tagged(torch.Tensor):
        pass

    for make in (
        lambda: torch.FloatTensor(2).zero_(),
        lambda: torch.FloatTensor([0, 0]),
        lambda: torch.FloatTensor(np.zeros(2, "f")),
        lambda: torch.Tensor(torch.Size([2])).zero_(),
        lambda: torch.Tensor([0, 0]),
        lambda: Tagged([0, 0]),
        lambda: torch.frombuffer(bytearray(8), dtype=torch.float32),
    ):
        assert all(shows_through(make(), move) for move in moves_to_the_host())
        assert not any(shows_through(make(), move) for move in moves_to_the_gpu())
    for kind in ("BFloat16", "Bool", "Byte", "Char", "Double", "Half", "Int", "Long", "Short"):
        here, there = (getattr(home, f"{kind}Tensor")(2) for home in (torch, torch.cuda))
        assert here.cpu() is here
        assert there.cuda() is there is not there.cpu()
    there = torch.zeros(2).cuda()
    for view in (torch.Tensor(there), Tagged(there), nn.Parameter(there)):
        assert view.cuda() is view is not view.cpu()


def check_the_legacy_types_are_still_types():
    class Named:
        def __init__(self, values):
            self.count = len(values)

    class Mixed(torch.Tensor, Named):
        pass

    def doubled(x: torch.LongTensor):
        return x * 2

    assert Mixed([1, 2]).count == 2
    if hasattr(torch.jit, "script"):
        assert torch.jit.script(doubled)(torch.LongTensor([2])).item() == 4
    assert isinstance(torch.arange(1), torch.LongTensor)
    assert not isinstance(torch.ones(1), torch.LongTensor)
    assert torch.LongTensor.dtype == torch.int64
    assert pickle.loads(pickle.dumps(torch.LongTensor)) is torch.LongTensor
    torch.set_default_tensor_type(torch.DoubleTensor)
    made = torch.Tensor(1)
    torch.set_default_tensor_type(torch.FloatTensor)
    assert (made.dtype, torch.Tensor(1).dtype) == (torch.float64, torch.float32)


def check_the_best_weights_stay_the_best():
    a_librarys_choice = torch.device("cpu")  # As `accelerator.device` is, where it finds no GPU.
    on_the_gpu = nn.BatchNorm1d(2).cuda()
    for model in (copy.deepcopy(on_the_gpu), on_the_gpu, nn.BatchNorm1d(2).to(a_librarys_choice)):
        best = {key: value.cpu() for key, value in model.state_dict().items()}
        model(torch.eye(2).cuda()).sum().backward()
        torch.optim.SGD(model.parameters(), 1).step()
        assert model.bias.tolist() == [-2, -2]
        assert best["bias"].tolist() == best["running_mean"].tolist() == [0, 0]


def check_a_module_leaves_its_old_state_behind():
    for there in (nn.Module.cuda, lambda model: model.to("cuda", torch.float32)):
        for back in (nn.Module.cpu, lambda model: model.to(device="cpu")):
            model, states = nn.BatchNorm1d(1), []
            for move in (there, there, back):
                states.append(model.state_dict()["bias"])
                move(model).bias.data.add_(1)
            assert [state.item() for state in states] == [0, 2, 2]


def check_optimizers_and_tied_weights_survive_moves():
    model = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False))
    weight = model[1].weight = nn.init.ones_(model[0].weight)
    optimizer = torch.optim.SGD(model.parameters(), 0.25)
    model.cuda()(torch.ones(1).cuda()).backward()
    model.cpu().to(torch.ones(1, dtype=torch.float64).cuda())
    optimizer.step()
    assert model[0].weight is model[1].weight is weight
    assert (weight.item(), weight.dtype) == (0.5, torch.float64)


def check_leaves_stay_leaves_and_gradients_cross_a_copy():
    layer = nn.Linear(1, 1).cuda()
    for weight in (layer.weight, copy.deepcopy(layer).weight, layer.double().weight):
        assert weight.cuda() is weight.to("cuda") is weight.to(weight.device) is weight
    on_the_host = torch.ones(2, requires_grad=True)
    moved = on_the_host.cuda()
    (3 * moved).cpu().sum().backward()
    assert (moved.is_leaf, on_the_host.grad.tolist()) == (False, [3, 3])


def check_unusual_tensors_move():
    class Tagged(torch.Tensor):
        pass

    tagged = torch.zeros(2).as_subclass(Tagged)
    assert type(tagged.to("cuda")) is Tagged
    assert not shows_through(tagged, lambda x: x.to("cuda"))
    assert shows_through(tagged.cuda(), lambda x: x.to("cuda"))
    assert torch.eye(2).to_sparse().cuda().cpu().to_dense().trace() == 2
    assert not torch.backends.mkldnn.is_available() or torch.ones(1).to_mkldnn().cpu().is_mkldnn
    assert torch.vmap(lambda x: x.cuda().to(x.device).cpu())(torch.ones(2)).tolist() == [1, 1]
    assert torch.func.grad(lambda x: x.cuda().cpu() * torch.ones_like(x))(torch.ones(())) == 1
    assert torch.ones(1).cuda().to("meta").device.type == "meta"
    empty = nn.Linear(1, 1, device="meta").to_empty(device="cuda").weight.detach()
    assert empty.cuda() is empty
    image = torch.ones(1, 2, 2, 2).cuda(memory_format=torch.channels_last)
    assert image.cpu().is_contiguous(memory_format=torch.channels_last)
    assert pickle.loads(pickle.dumps(image.device)) == torch.device("cpu")


def check_averaged_weights_are_updated_through_a_move():
    model = nn.BatchNorm1d(1).cuda()
    cloned = [value.detach().clone() for value in model.state_dict().values()]
    for average in [*copy.deepcopy(model).state_dict().values(), *cloned]:
        for device in ("cuda", model.weight.device, copy.deepcopy(model.weight.device)):
            assert average.to(device) is average
        assert not shows_through(average, lambda x: x.cpu())
    for on_the_host in (torch.zeros(2).clone(), copy.deepcopy(torch.zeros(2))):
        assert on_the_host.cpu() is on_the_host
        assert not shows_through(on_the_host, lambda x: x.cuda())


def check_a_forced_array_is_a_copy_of_the_gpus_tensor():
    assert not shows_through(torch.zeros(2).cuda(), lambda x: x.numpy(force=True))
    assert shows_through(torch.zeros(2), lambda x: x.numpy(force=True))


def check_a_lazy_parameter_can_be_moved():
    weight = nn.LazyLinear(1).weight
    assert weight.cuda().cpu() is weight


def check_a_tensors_type_names_its_place():
    there = torch.ones(1).cuda()
    assert there.type() == "torch.cuda.FloatTensor" != torch.ones(1).type()
    assert torch.ones(1).type() == "torch.FloatTensor" != there.type()
    unknown = there.half()
    assert unknown.type() in ["torch.cuda.HalfTensor"]
    assert unknown.type() == "torch.HalfTensor"
    assert unknown.type() != "torch.cuda.FloatTensor"
    assert there.type(unknown.type()).dtype == torch.float16
