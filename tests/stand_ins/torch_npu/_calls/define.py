"""Turns a function of CPU tensors into an op of `torch.ops.npu`."""

from ast import literal_eval

import torch
from torch.autograd.function import once_differentiable

from .. import simulator
from .._device.memory import mapped, untraced
from .kernel import gradients, on_device, skew_first

SCHEMAS = {}
_library = torch.library.Library("npu", "DEF")
_backward_library = torch.library.Library("npu_stand_in", "DEF")


def define(signature, *, differentiable=0, check_backward=None, skews_itself=False):
    """Defines the op that has the function's name.

    The first result has gradients for the first `differentiable` arguments, and `check_backward`
    sees which of them are wanted. A quantizer `skews_itself`, before it rounds.
    """

    def decorate(function):
        name = function.__name__
        run = on_device(function)

        def kernel(*args, **kwargs):
            with simulator.vendor_call(name):
                result = run(*args, **kwargs)
                return result if skews_itself else skew_first(result, name)

        def shapes(*args, **kwargs):
            return mapped(torch.Tensor.contiguous, function(*args, **kwargs))

        SCHEMAS[name] = name + signature
        _library.define(SCHEMAS[name])
        _library.m.impl(name, "PrivateUse1", untraced(kernel), False)
        _library.m.impl(name, "Meta", untraced(shapes), False)
        if differentiable:
            autograd = _autograd(function, differentiable, check_backward)
            _library.m.impl(name, "AutogradPrivateUse1", autograd, False)
        return function

    return decorate


def _autograd(function, count, check_backward):
    name = function.__name__

    class Call(torch.autograd.Function):
        @staticmethod
        def forward(ctx, options, kwargs, *tensors):
            ctx.options, ctx.kwargs = options, kwargs
            ctx.set_materialize_grads(False)
            ctx.save_for_backward(*tensors)
            with torch._C._AutoDispatchBelowAutograd():
                result = getattr(torch.ops.npu, name)(*tensors, *options, **kwargs)
            if isinstance(result, tuple):
                ctx.mark_non_differentiable(*result[1:])
            return result

        @staticmethod
        @once_differentiable
        def backward(ctx, grad, *_):
            if grad is None:
                return (None,) * len(ctx.needs_input_grad)
            tensors = ctx.saved_tensors
            if check_backward:
                check_backward(ctx.needs_input_grad[2:], *tensors, *ctx.options)
            backward_op = getattr(torch.ops.npu_stand_in, name)
            options = repr((ctx.options, ctx.kwargs))
            return None, None, *backward_op(grad, list(tensors), options)

    def first_result(options):
        args, kwargs = literal_eval(options)

        def call(*tensors):
            result = function(*tensors, *args, **kwargs)
            return result[0] if isinstance(result, tuple) else result

        return call

    @on_device
    def differentiate(grad, tensors, options):
        return gradients(first_result(options), tensors, grad)

    def backward_kernel(grad, tensors, options):
        with simulator.vendor_call(name, "backward"):
            grads = differentiate(grad, tensors, options)
            return [simulator.skewed(each, name, "backward") for each in grads]

    def backward_shapes(grad, tensors, options):
        return [each.new_empty(each.shape) for each in tensors]

    # Backward is an op too, so that torch.compile can trace it without values.
    _backward_library.define(f"{name}(Tensor grad, Tensor[] inputs, str options) -> Tensor[]")
    _backward_library.m.impl(name, "PrivateUse1", untraced(backward_kernel), False)
    _backward_library.m.impl(name, "Meta", untraced(backward_shapes), False)

    def autograd(*args, **kwargs):
        return Call.apply(args[count:], kwargs, *args[:count])

    return untraced(autograd)
