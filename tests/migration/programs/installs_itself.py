"""Calls `compat.install()` with every option, before or after it imports torch."""

import multiprocessing
import os
import sys
from types import ModuleType

import pytest

import compat


def work():
    import torch
    from ops import from_file, knn_cuda, missing_cuda

    assert torch.cuda.is_available()
    assert torch.ones(2, device="cuda").cuda().sum() == 2
    assert (knn_cuda.forward(), from_file.forward()) == ("port", "file")
    with pytest.raises(NotImplementedError, match="compat"):
        missing_cuda.forward()


def work_elsewhere():
    work()
    with pytest.raises(RuntimeError, match="only in the memory"):
        from ops import typed_in  # noqa: F401


if __name__ == "__main__":
    import port

    if sys.argv[1] == "after":
        import torch

        with pytest.raises(ValueError, match="unknown device 'gpu'"):
            compat.install(device="gpu")
        with pytest.raises(RuntimeError, match="needs torch_npu"):
            compat.install(device="npu")
        if not torch.backends.cuda.is_built():
            with pytest.raises(RuntimeError, match="needs a torch with CUDA"):
                compat.install(device="cuda")
    environment = dict(os.environ)
    compat.install()
    assert os.environ == environment

    ports = {"knn_cuda": port, "from_file": "other port.py", "typed_in": ModuleType("cell")}
    options = {"device": "cpu", "unbuilt": ["missing_cuda"], "extensions": ports}
    compat.install(**options)
    assert ("torch" in sys.modules) == (sys.argv[1] == "after")
    work()
    from ops import typed_in

    assert typed_in is ports["typed_in"]
    environment, finders = dict(os.environ), set(sys.meta_path)
    compat.install(**options)
    compat.install()
    for contradiction, error, cause in [
        ({"device": "npu", "unbuilt": "more"}, ValueError, "devices to cpu, not npu"),
        ({"extensions": {"knn_cuda": "json"}}, ValueError, "already has another port"),
        ({"unbuilt": "knn_cuda"}, ValueError, "both be unbuilt and have a port"),
        ({"extensions": {"pytest": port}}, RuntimeError, "pytest has already been imported"),
        ({"extensions": {"more": 3}}, TypeError, "not int"),
    ]:
        with pytest.raises(error, match=cause):
            compat.install(**contradiction)
    assert (os.environ, set(sys.meta_path)) == (environment, finders)

    if sys.argv[1] == "before":
        worker = multiprocessing.get_context("spawn").Process(target=work_elsewhere)
        worker.start()
        worker.join()
        assert worker.exitcode == 0
    print("done")
