"""Tools for your own test suite: pytest fixtures for each backend, and a check that they agree.

Put `pytest_plugins = ["compat.testing"]` in the top conftest.py to get the fixtures.
"""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from compat._base.torch_private import key_text, tree_leaves_with_path, tree_map
from compat.dispatch import backends, device, strict, use_backend
from compat.dispatch._checking.compare import Tolerance, differences, outputs_and_gradients
from compat.dispatch._policy import may_decline
from compat.dispatch._registry import REFERENCE, find_backend

__all__ = ["assert_backends_agree", "compat_backend", "compat_device"]


def assert_backends_agree(
    module: nn.Module,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    backends: Sequence[str] | None = None,
    tolerance: float | None = None,
) -> None:
    """Assert that a module gives the CPU reference's outputs and gradients on each backend.

    It runs copies of the module and its inputs, so neither changes. A backend runs on
    `compat.device()` and on the CPU, wherever it takes tensors, and may decline a call.

    Args:
        module: The module to call. Its output may be any nest of plain and sparse tensors.
        *args: Its positional arguments, in which tensors may be nested too. Gradients are compared
            for the inputs and parameters that require them.
        kwargs: Its keyword arguments.
        backends: The names of the backends to compare, by default all that are available.
        tolerance: The error to allow, as a share of each result's largest value, from 0 to under 1.
            By default it is 0.0001 on a CPU and 0.01 on an accelerator, or 8 epsilons of the
            results' coarsest dtype if that is more.

    Raises:
        AssertionError: If any result differs. It has a line for each, with the backend's name.
        ValueError: If `tolerance` is out of range, or the module returns no tensor.
        TypeError: If `module` is not a `torch.nn.Module`.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must be a torch.nn.Module, not {type(module).__name__}")
    if tolerance is not None and not 0 <= tolerance < 1:
        raise ValueError(f"tolerance must be at least 0 and under 1, not {tolerance!r}")
    expected = _run_copy(module, (args, dict(kwargs or {})), REFERENCE, torch.device("cpu"))
    faults = []
    for name, place in _backends_with_devices(
        [backends] if isinstance(backends, str) else backends
    ):
        if (name, place.type) != (REFERENCE, "cpu"):
            actual = _run_copy(module, (args, dict(kwargs or {})), name, place)
            share = tolerance if tolerance is not None else _default_tolerance(actual, place)
            allowed = Tolerance(0, False, share, rounded_twice=True)
            negligible = _negligible_gradients(module, actual, expected, share)
            actual |= {key: expected[key] for key in negligible}
            faults += [f"{name} on {place}, {f}" for f in differences(actual, expected, allowed)]
    if faults:
        raise AssertionError("\n".join(["backends differ from the reference:", *faults]))


def _backends_with_devices(names: Sequence[str] | None) -> list[tuple[str, torch.device]]:
    """Return each named or available backend, paired with each device here that it takes."""
    chosen = names or [name for name, backend in backends().items() if backend.available]
    devices = dict.fromkeys([device(), torch.device("cpu")])
    return [
        (name, place)
        for name in chosen
        for place in devices
        if find_backend(name).serves(place.type) or (names and place == device())
    ]


@contextmanager
def _preferring(name: str) -> Iterator[None]:
    """Force a backend inside the block, but let it decline calls."""
    with use_backend(name), may_decline.override(True):
        yield


def _default_tolerance(results: dict[str, Tensor], place: torch.device) -> float:
    """Return the share of a result's largest value by which a whole model may be off.

    Errors add up over a model's layers, and an accelerator may multiply in TF32 or hf32.
    """
    steps = [torch.finfo(t.dtype).eps for t in results.values() if t.is_floating_point()]
    return max(8 * max(steps, default=0), 1e-4 if place.type == "cpu" else 1e-2)


def _negligible_gradients(
    module: nn.Module, actual: dict[str, Tensor], expected: dict[str, Tensor], share: float
) -> Iterator[str]:
    """Yield the names of gradients that are nothing beside their layer's others, in both results.

    That of a bias before a batch norm is 0 but for rounding, so it has no scale of its own.
    """
    for path, layer in module.named_modules():
        keys = [f"gradient of {name}" for name, _ in layer.named_parameters(path, recurse=False)]
        keys = [key for key in keys if key in actual and key in expected and expected[key].numel()]
        floor = share * max((float(expected[key].abs().max()) for key in keys), default=0)
        for key in keys:
            if expected[key].abs().max() < floor and actual[key].abs().max() < floor:
                yield key


def _run_copy(module: nn.Module, inputs: Any, name: str, place: torch.device) -> dict[str, Tensor]:
    """Run a copy of `module` on a backend, and return its outputs and gradients by name."""
    module = copy.deepcopy(module).to(place)
    args, kwargs = tree_map(lambda value: _copy_to(value, place), inputs)
    leaves = (
        _named_tensors("args", args)
        | _named_tensors("kwargs", kwargs)
        | dict(module.named_parameters())
    )
    names = {f"gradient {at}": f"gradient of {leaf}" for at, leaf in enumerate(leaves)}

    def call(*given: Tensor) -> tuple[Tensor, ...]:
        outputs = _named_tensors("output", module(*args, **kwargs))
        if not outputs:
            raise ValueError("the module returned no tensor to compare")
        names.update({f"output {at}": output for at, output in enumerate(outputs)})
        return tuple(outputs.values())

    with torch.random.fork_rng(devices=[]), strict(False), _preferring(name):
        found = outputs_and_gradients(call, list(leaves.values()), allow_unused=True)
    return {names[key]: value.cpu() for key, value in found.items()}


def _is_sparse(value: Any) -> bool:
    """Return whether `value` is the sparse tensor of any facade."""
    return hasattr(value, "indice_dict")


def _copy_to(value: Any, place: torch.device) -> Any:
    """Return a detached copy of a plain or sparse tensor on `place`, or any other value itself."""
    if isinstance(value, Tensor):
        return value.detach().to(place, copy=True).requires_grad_(value.requires_grad)
    if _is_sparse(value):
        parts = _copy_to(value.features, place), _copy_to(value.indices, place)
        return type(value)(*parts, value.spatial_shape, value.batch_size)
    return value


def _named_tensors(prefix: str, values: Any) -> dict[str, Tensor]:
    """Return every tensor in the nest `values`, by its path after `prefix`."""
    found: dict[str, Tensor] = {}
    for path, value in tree_leaves_with_path(values):
        name = prefix + key_text(path)
        if _is_sparse(value):
            found |= {f"{name}.features": value.features, f"{name}.indices": value.indices}
        elif isinstance(value, Tensor):
            found[name] = value
    return found


if find_spec("pytest") is not None:
    import pytest

    @pytest.fixture(params=_backends_with_devices(None), ids=lambda place: f"{place[0]}-{place[1]}")
    def compat_backend(request: pytest.FixtureRequest) -> Iterator[str]:
        """Run the test once for each available backend and device, and give the backend's name.

        The backend is forced during the test. What it declines runs on the reference.
        """
        name, request.node._compat_device = request.param
        with _preferring(name):
            yield name

    @pytest.fixture
    def compat_device(compat_backend: str, request: pytest.FixtureRequest) -> torch.device:
        """Give the device on which the tensors for the current `compat_backend` belong."""
        place: torch.device = request.node._compat_device
        return place
