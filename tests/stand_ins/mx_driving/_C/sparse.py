"""What the sparse kernels share. A pair joins an input row, a kernel cell and an output row."""

import torch
from torch_npu._calls.kernel import require


def check_sizes(*triples):
    for sizes in triples:
        fits = isinstance(sizes, list | tuple) and [type(each) for each in sizes] == [int] * 3
        require(fits, f"sizes are lists of three ints, not {sizes!r}")


def check_indices(indices):
    require(indices.dtype == torch.int32, f"indices are {indices.dtype}")
    require(indices.dim() == 2 and indices.shape[1] == 4, f"indices have shape {indices.shape}")
    require(len(indices) > 0, "there are no input rows")


def check_operands(features, weight):
    require(features.dtype in (torch.float32, torch.float16), f"features are {features.dtype}")
    require(weight.dtype == features.dtype, f"{weight.dtype} weight, {features.dtype} features")
    require(features.dim() == 2 and features.numel() > 0, f"features have shape {features.shape}")
    fits = weight.dim() == 5 and weight.shape[3] == features.shape[1] and weight.numel() > 0
    require(fits, f"weight {weight.shape} does not fit features {features.shape}")


def kernel_cells(kernel_size):
    """[K, 3], in the order of the weight's first three axes."""
    return torch.cartesian_prod(*[torch.arange(side) for side in kernel_size])


def convolve(features, weight, pairs, count):
    sources, cells, targets = pairs
    out = torch.zeros(count, weight.shape[-1], dtype=torch.float32)
    for cell, matrix in enumerate(weight.float().flatten(0, 2)):
        chosen = cells == cell
        out.index_add_(0, targets[chosen], features[sources[chosen]].float() @ matrix)
    return out.to(features.dtype)


def convolve_backward(features, weight, pairs, grad):
    require(grad.dtype == features.dtype, f"{grad.dtype} gradient, {features.dtype} features")
    sources, cells, targets = pairs
    to_features = convolve(grad, weight.transpose(3, 4), (targets, cells, sources), len(features))
    to_weight = [
        features[sources[cells == cell]].float().T @ grad[targets[cells == cell]].float()
        for cell in range(weight.shape[:3].numel())
    ]
    return to_features, torch.stack(to_weight).reshape(weight.shape).to(weight.dtype)
