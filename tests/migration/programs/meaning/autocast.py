"""When CUDA's autocast is on. `autocast_calls` has what it does to each op."""

from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

HALF, BRAIN, FLOAT = torch.float16, torch.bfloat16, torch.float32
CUDAS, CPUS, OFF = (HALF, FLOAT), (BRAIN, BRAIN), (FLOAT, FLOAT)


def rules():
    """Return the dtypes of a product and of its sum, which tell the two autocasts apart."""
    product = torch.ones(2, 2, device="cuda") @ torch.ones(2, 2, device="cuda")
    return product.dtype, product.sum().dtype


def check_a_large_sum_does_not_overflow():
    conv = nn.Conv2d(1, 1, 1).cuda()
    nn.init.zeros_(conv.bias)
    with torch.autocast("cuda"):
        p = conv(torch.zeros(4, 1, 256, 256).cuda()).sigmoid()
        assert (p.dtype, p.sum().item()) == (HALF, 131072)


def check_each_way_to_turn_it_on():
    kind = torch.ones(1).cuda().device.type
    for context in (torch.cuda.amp.autocast(), *map(torch.autocast, ["cuda", "npu", kind])):
        with context:
            assert rules() == CUDAS
            assert torch.is_autocast_enabled()
            assert torch.get_autocast_dtype("cuda") == torch.get_autocast_dtype(kind) == HALF
        assert rules() == OFF
    assert torch.autocast("cuda")(rules)() == CUDAS
    torch.set_autocast_enabled(True)
    assert rules() == CUDAS
    torch.set_autocast_enabled(False)
    assert rules() == OFF


def check_each_way_to_turn_it_off():
    with torch.autocast("cuda"):
        for kind in ("cuda", torch.ones(1).cuda().device.type):
            with torch.autocast(kind, enabled=False):
                assert rules() == OFF
                assert not torch.is_autocast_enabled()
            assert rules() == CUDAS


def check_float32_as_its_dtype_widens():
    half = torch.ones(2, 2, dtype=HALF, device="cuda")
    with torch.autocast("cuda"), torch.autocast("cuda", FLOAT):
        assert (half @ half.float()).dtype == (half @ half).dtype == FLOAT


def check_the_cpus_own_keeps_its_meaning():
    with torch.autocast("cpu"):
        assert rules() == CPUS
        assert not torch.is_autocast_enabled()
        with torch.autocast("cuda", enabled=False):
            assert rules() == CPUS
        with torch.autocast("cuda"):
            assert rules() == CUDAS
            with torch.autocast("cpu", BRAIN):
                assert rules() == CPUS
            assert rules() == CUDAS
        assert rules() == CPUS


def check_each_thread_has_its_own():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch.autocast("cuda")(rules)).result() == CUDAS
        with torch.autocast("cuda"):
            assert pool.submit(rules).result() == OFF


def check_it_holds_in_inference_mode():
    with torch.inference_mode(), torch.autocast("cuda"):
        assert rules() == CUDAS
    with torch.autocast("cuda"), torch.inference_mode():
        assert rules() == CUDAS


def check_a_checkpoint_recomputes_under_the_same_rules():
    def block(x):
        seen.append(rules())
        return x.sin().sin()

    cases = [("cuda", HALF, CUDAS), ("cpu", BRAIN, CPUS), ("cuda", BRAIN, (BRAIN, FLOAT))]
    for kind, dtype, expected in cases:
        for reentrant in (True, False):
            seen, x = [], torch.ones(2, device="cuda", requires_grad=True)
            with torch.autocast(kind, dtype):
                y = checkpoint(block, x, use_reentrant=reentrant)
            y.sum().backward()
            assert seen == [expected, expected], (kind, dtype, reentrant, seen)


def check_custom_functions():
    def seen_by(decorate_forward, decorate_backward):
        class Function(torch.autograd.Function):
            @staticmethod
            @decorate_forward
            def forward(ctx, x):
                seen.extend([x.dtype, rules()])
                return x.clone()

            @staticmethod
            @decorate_backward
            def backward(ctx, grad):
                seen.append(rules())
                return grad

        seen = []
        with torch.autocast("cuda"):
            y = Function.apply(torch.ones((), dtype=HALF, device="cuda", requires_grad=True))
        y.backward()
        return seen

    backward, old = torch.amp.custom_bwd(device_type="cuda"), torch.cuda.amp
    assert seen_by(torch.amp.custom_fwd(device_type="cuda"), backward) == [HALF, CUDAS, CUDAS]
    assert seen_by(old.custom_fwd, old.custom_bwd) == [HALF, CUDAS, CUDAS]
    assert seen_by(old.custom_fwd(cast_inputs=FLOAT), backward) == [FLOAT, OFF, OFF]


def check_recurrent_layers_run_in_the_lower_precision():
    for layer in (nn.LSTM(2, 2), nn.GRU(2, 2), nn.RNN(2, 2), nn.LSTMCell(2, 2), nn.GRUCell(2, 2)):
        with torch.autocast("cuda"):
            output = layer.cuda()(torch.ones(3, 2).cuda())[0]
        output.sum().backward()
        assert output.dtype == HALF
        assert all(parameter.grad.dtype == FLOAT for parameter in layer.parameters())


def check_sampling_takes_the_widest_dtype():  # Fake CUDA tensors cannot run this op.
    image, grid = torch.ones(1, 1, 2, 2, dtype=HALF).cuda(), torch.zeros(1, 1, 1, 2).cuda()
    with torch.autocast("cuda"):
        for dtype in (HALF, FLOAT):
            sampled = nn.functional.grid_sample(image, grid.to(dtype), align_corners=False)
            assert (sampled.dtype, sampled.item()) == (dtype, 1)


def check_a_fourier_transform_keeps_its_precision():  # Nor this one, in torch 2.6.
    with torch.autocast("cuda"):
        spectrum = torch.fft.rfft(torch.ones(4, dtype=HALF).cuda())
        signal = torch.fft.irfft(spectrum)
        assert torch.fft.ihfft2(signal.view(2, 2)).dtype == torch.complex32
    assert (spectrum.dtype, signal.dtype, signal.tolist()) == (torch.complex32, HALF, [1] * 4)


def check_a_custom_ops_rule_for_cuda():
    @torch.library.custom_op("meaning::double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return 2 * x

    if hasattr(torch.library, "register_autocast"):  # Torch 2.6 lacks it.
        torch.library.register_autocast("meaning::double", "cuda", HALF)
        with torch.autocast("cuda"):
            assert double(torch.ones(1).cuda()).dtype == HALF


def check_a_scaler_skips_an_overflow_and_then_steps():
    for scaler in (torch.amp.GradScaler(), torch.cuda.amp.GradScaler()):
        layer = nn.Linear(1, 1, bias=False).cuda()
        nn.init.ones_(layer.weight)
        optimizer, weights = torch.optim.SGD(layer.parameters(), 0.5), []
        for _ in range(2):
            optimizer.zero_grad()
            with torch.autocast("cuda"):
                loss = layer(torch.ones(1, 1).cuda()).sum()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            weights.append(layer.weight.item())
        assert (weights, scaler.get_scale()) == ([1, 0.5], 32768)
