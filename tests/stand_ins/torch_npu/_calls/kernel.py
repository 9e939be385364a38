"""What the stand-in kernels of both vendor packages share."""

from functools import wraps

import torch

from .. import simulator
from .._device import memory


def require(condition, message):
    if not condition:
        raise RuntimeError(f"past the vendor's limits: {message}")


def on_device(function):
    """Makes a function of CPU tensors into a kernel that takes and gives npu tensors."""

    def lower(tensor):
        require(memory.is_npu(tensor), f"{function.__name__} got a tensor on {tensor.device}")
        return memory.host_alias(memory.without_float64(function.__name__, tensor))

    def lift(host):
        return memory.device_alias(memory.without_float64(function.__name__, host).contiguous())

    @wraps(function)
    def kernel(*args, **kwargs):
        with memory.on_host():
            kwargs = {name: memory.mapped(lower, value) for name, value in kwargs.items()}
            result = function(*memory.mapped(lower, args), **kwargs)
            return memory.mapped(lift, result)

    return memory.untraced(kernel)


def gradients(function, inputs, grad):
    """The gradients of a function of CPU tensors, whatever mode the caller is in."""
    with torch.inference_mode(False), torch.enable_grad():
        inputs = [each.clone().requires_grad_() for each in inputs]
        return torch.autograd.grad(function(*inputs), inputs, grad.clone())


def observed(name):
    """Lets the simulator count an autograd Function as one vendor call, and make it wrong."""

    def decorate(function):
        forward, backward = function.forward, function.backward

        @wraps(forward)
        def observed_forward(ctx, *args):
            # Zeros made for the index tables' gradients would be counted as the caller's ops.
            ctx.set_materialize_grads(False)
            with simulator.vendor_call(name):
                return skew_first(forward(ctx, *args), name)

        @wraps(backward)
        def observed_backward(ctx, *grads):
            if grads[0] is None:
                return (None,) * len(ctx.needs_input_grad)
            with simulator.vendor_call(name, "backward"):
                grads = backward(ctx, *grads)
                return tuple(simulator.skewed(each, name, "backward") for each in grads)

        function.forward = staticmethod(observed_forward)
        function.backward = staticmethod(observed_backward)
        return function

    return decorate


def skew_first(result, name):
    if isinstance(result, tuple):
        return simulator.skewed(result[0], name, "forward"), *result[1:]
    return simulator.skewed(result, name, "forward")
