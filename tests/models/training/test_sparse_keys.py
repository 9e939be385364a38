"""Tables under an `indice_key` outlive the mode, the checkpoint and the thread that built them."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch
from catalogue import assert_same, placed, sites, sparse_tensor
from networks import SPARSE_LIBRARIES, unet
from torch.utils.checkpoint import checkpoint

import compat
import compat.spconv.pytorch as spconv

BACKENDS = [None, "reference", pytest.param("upstream", marks=pytest.mark.oracle)]


@pytest.fixture(params=SPARSE_LIBRARIES)
def library(request):
    return SPARSE_LIBRARIES[request.param]


@pytest.fixture(params=BACKENDS, autouse=True)
def _each_kind_of_table(request):
    if request.param == "upstream" and compat.device().type != "cpu":
        pytest.skip("spconv's CPU wheel takes no other device")
    with compat.use_backend(request.param):
        yield


@pytest.fixture
def layers(library):
    return list(unet(library).to(compat.device()))


def run(layers, x):
    for layer in layers:
        x = layer(x)
    return x


def drawn():
    return placed(sites(20))


def with_features(x, features):
    twin = type(x)(features, x.indices, x.spatial_shape, x.batch_size)
    twin.indice_dict = dict(x.indice_dict)
    return twin


def gradients(output, layers):
    return torch.autograd.grad(output.sin().sum(), [layer.weight for layer in layers])


def test_a_decoder_trains_on_the_keys_of_an_encoder_in_inference_mode(library, layers):
    inputs, results = drawn(), []
    for mode in (torch.inference_mode, nullcontext):
        with mode():
            x = run(layers[:3], sparse_tensor(library, *inputs))
        y = run(layers[3:], with_features(x, x.features.detach().clone()))
        results.append(gradients(y.dense(), layers[3:]))
    assert_same(*results)


def test_a_teacher_in_inference_mode_may_be_first_to_invert_a_key(library, layers):
    inputs, results = drawn(), []
    for teacher in (layers[3:], []):
        x = run(layers[:3], sparse_tensor(library, *inputs))
        with torch.inference_mode():
            run(teacher, x)
        results.append(gradients(run(layers[3:], x).features, layers))
    assert_same(*results)


@pytest.mark.parametrize("reentrant", [True, False])
def test_each_layer_may_be_checkpointed_alone(library, layers, reentrant):
    def checkpointed(layer, x):
        outputs = []

        def features_of(features):
            outputs.append(layer(with_features(x, features)))
            return outputs[-1].features

        features = checkpoint(features_of, x.features, use_reentrant=reentrant)
        return with_features(outputs[0], features)

    inputs = drawn()
    x = sparse_tensor(library, *inputs)
    expected = gradients(run(layers, sparse_tensor(library, *inputs)).features, layers)
    for layer in layers:
        x = checkpointed(layer, x)
    x.features.sin().sum().backward()
    assert_same([layer.weight.grad for layer in layers], expected)


def test_a_checkpoint_may_take_and_give_sparse_tensors(library, layers):
    inputs = drawn()
    x = sparse_tensor(library, *inputs)
    for part in (layers[:2], layers[2:4], layers[4:]):
        x = checkpoint(run, part, x, use_reentrant=False)
    expected = gradients(run(layers, sparse_tensor(library, *inputs)).features, layers)
    assert_same(gradients(x.features, layers), expected)


def test_threads_share_the_keys(library, layers):
    with torch.no_grad():
        x = run(layers[:3], sparse_tensor(library, *drawn()))

    def decode(_):
        return gradients(run(layers[3:], x).features, layers[3:])

    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(decode, range(4))), [decode(0)] * 4)


def test_the_tables_go_with_the_last_tensor_that_has_them(library, layers, garbage):
    for _ in range(2):
        garbage()
        gradients(run(layers, sparse_tensor(library, *drawn())).features, layers)
    assert garbage() == []


@pytest.mark.parametrize(
    "finish",
    [
        lambda x: spconv.SparseMaxPool3d(2)(x).features,
        lambda x: spconv.SparseAvgPool3d(2)(x).features,
        lambda x: spconv.functional.sparse_add(x, x).features,
        spconv.SparseGlobalMaxPool(),
        spconv.SparseGlobalAvgPool(),
        spconv.ToDense(),
    ],
    ids=["max", "mean", "add", "global_max", "global_mean", "dense"],
)
def test_indices_may_come_from_inference_mode(finish):
    features, indices = drawn()
    with torch.inference_mode():
        inferred = indices.clone()
    outputs = [finish(sparse_tensor(spconv, features, rows)) for rows in (inferred, indices)]
    assert_same(*[torch.autograd.grad(output.sin().sum(), features) for output in outputs])
