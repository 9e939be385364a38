"""What each of two gloo processes checks: `python ranks.py RANK STORE_FILE`."""

import copy
import sys
from datetime import timedelta
from functools import partial

import torch
import torch.distributed as dist
from networks import NETWORKS
from torch.distributed.algorithms._checkpoint import checkpoint_wrapper
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

import compat.transformer_engine.pytorch as te
from compat.spconv.pytorch import SparseModule

RANK = int(sys.argv[1])
# The rank that has the batch in each step. The other's is empty.
OWNERS = (0, 1, 1)


def train(example, model, batches, ranks):
    """The wrappers average the ranks' gradients, which a higher rate undoes."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01 * ranks)
    for inputs in batches:
        optimizer.zero_grad()
        with example.precision():
            outputs = example.forward(model, *inputs)
        sum(output.sin().sum() for output in outputs).backward()
        optimizer.step()


def with_ddp(model):
    return DistributedDataParallel(model), model.state_dict


def gloo_can_scatter_a_mean():
    """In torch 2.8 it gives the sum, with no error."""
    mean = torch.empty(1)
    dist.reduce_scatter_tensor(mean, torch.ones(2), dist.ReduceOp.AVG)
    return mean.item() == 1


def with_fully_shard(model):
    mesh = init_device_mesh("cpu", (2,))
    for part in (*model.children(), model):
        # FSDP finds no tensor in a sparse one, so it would not gather such a part for backward.
        if not isinstance(part, SparseModule):
            fully_shard(part, mesh=mesh)
            if not gloo_can_scatter_a_mean():
                part.set_force_sum_reduction_for_comms(True)

    def state():
        return {
            name: value.full_tensor() if hasattr(value, "full_tensor") else value
            for name, value in model.state_dict().items()
        }

    return model, state


def with_fully_shard_and_checkpoints(model):
    checkpoint_wrapper.apply_activation_checkpointing(
        model,
        partial(checkpoint_wrapper.checkpoint_wrapper, checkpoint_fn=te.checkpoint),
        lambda part: isinstance(part, (te.LayerNormMLP, torch.nn.Linear)),
    )
    return with_fully_shard(model)


def with_flat_shards(model):
    wrapped = FullyShardedDataParallel(model, device_id=torch.device("cpu"), use_orig_params=True)
    return wrapped, wrapped.state_dict


def alone(example):
    model = example.module()
    batches = [example.draw(n) for n in (5, 3, 4)]
    trained = copy.deepcopy(model)
    train(example, trained, batches, 1)
    return model, batches, trained.state_dict()


torch.manual_seed(0)
torch.set_num_threads(1)
# Before there is a group, so that nothing is reduced.
expectations = {name: alone(example) for name, example in NETWORKS.items()}
store = f"file://{sys.argv[2]}"
dist.init_process_group("gloo", store, timedelta(seconds=120), world_size=2, rank=RANK)
wrappers = [with_ddp, with_flat_shards]
if hasattr(torch.cpu.Stream, "record_event"):  # Torch 2.6's fully_shard cannot run on a CPU.
    wrappers += [with_fully_shard, with_fully_shard_and_checkpoints]
for wrap in wrappers:
    for name, (model, batches, expected) in expectations.items():
        print(wrap.__name__, name, file=sys.stderr)
        example = NETWORKS[name]
        wrapped, state = wrap(copy.deepcopy(model))
        pairs = zip(batches, OWNERS, strict=True)
        train(example, wrapped, [b if owner == RANK else example.draw(0) for b, owner in pairs], 2)
        assert_close(state(), expected)
dist.barrier()  # Torch 2.6 can hang if gloo is still freeing a tensor as the group ends.
dist.destroy_process_group()
print("passed")
