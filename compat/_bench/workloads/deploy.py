"""Models exported to ONNX and run in onnxruntime: deformable attention and a sparse backbone."""

import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

import compat.spconv.pytorch as ours
from compat._bench.cases import Contest, Options, Run, built_on_first_run
from compat._bench.lidar import backbones
from compat._bench.lidar.voxels import densify, simulated_scan
from compat._bench.mmcv_peer import mmcv_attention
from compat._bench.workloads import attention, optional, sparse
from compat.mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch

onnxruntime = optional("onnxruntime")
optional("onnx")
optional("onnx_ir")

_THREADS = 2


def bench(options: Options) -> Iterator[Contest | str]:
    """Yield attention's contests against mmcv's export, and the backbone's against spconv."""
    for part, queries in (("encoder", None), ("decoder", attention.DECODER_QUERIES)):
        inputs = attention.make_inputs(attention.LEVELS, queries)
        yield Contest(
            f"Deformable attention in onnxruntime, {part}",
            built_on_first_run(_attention, lambda: multi_scale_deformable_attn_pytorch, inputs),
            {"mmcv, exported": built_on_first_run(_attention, _mmcvs_function, inputs)},
            threads=_THREADS,
        )

    scan = densify(options.scan or simulated_scan(), options.scale)
    yield from scan.description
    name = "VoxelBackBone8x"
    network = backbones.calibrated(name, scan)
    step = partial(sparse.make_step, name=name, weights=network.state_dict(), scan=scan)

    def backbone(features: Tensor, indices: Tensor) -> Tensor:
        voxels = replace(scan, features=features, indices=indices)
        result: Tensor = network(voxels.sparse_tensor(ours)).features
        return result

    peers = {
        "spconv in torch": built_on_first_run(
            lambda: step(optional("spconv.pytorch"), train=False)
        ),
        "compat in torch": step(ours, train=False),
    }
    run = built_on_first_run(exported, _Model(backbone, network), [scan.features, scan.indices], 0)
    flop = backbones.count_work(network, scan).flop
    yield Contest(f"{name} in onnxruntime", run, peers, flop, _THREADS)


def _mmcvs_function() -> Callable[..., Tensor]:
    function: Callable[..., Tensor] = mmcv_attention().multi_scale_deformable_attn_pytorch
    return function


def _attention(load: Callable[[], Callable[..., Tensor]], inputs: Sequence[Tensor]) -> Run:
    function, (value, shapes, locations, weights) = load(), inputs
    model = _Model(lambda value, *samples: function(value, shapes, *samples))
    return exported(model, [value, locations, weights], 1)


class _Model(nn.Module):
    def __init__(self, function: Callable[..., Tensor], *layers: nn.Module) -> None:
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *tensors: Tensor) -> Tensor:
        return self.function(*tensors)


def exported(model: nn.Module, inputs: Sequence[Tensor], dynamic_axis: int) -> Callable[[], Tensor]:
    """Export a model with one dynamic axis, and return a run of it on as many threads as torch."""
    arrays = {f"input_{place}": x.numpy() for place, x in enumerate(inputs)}
    file = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # The tracer warns of every size that mmcv reads.
        torch.onnx.export(
            model.eval(),
            tuple(inputs),
            file,  # type: ignore[arg-type]
            input_names=list(arrays),
            dynamic_axes={name: [dynamic_axis] for name in arrays},
            opset_version=18,
            dynamo=False,
        )
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    # Its threads would otherwise spin on, through the next contestant's turn.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(file.getvalue(), settings, ["CPUExecutionProvider"])
    return lambda: torch.from_numpy(session.run(None, arrays)[0])
