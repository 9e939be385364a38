"""Trains a small GPT as Megatron's users do, with its own layers, schedules and optimizers."""

import zlib
from dataclasses import dataclass, field
from functools import lru_cache, partial
from unittest.mock import patch

import torch
import torch.distributed as dist
from megatron.core import dist_checkpointing, parallel_state, tensor_parallel
from megatron.core.dist_checkpointing.dict_utils import nested_values
from megatron.core.dist_checkpointing.mapping import ShardedTensor, apply_factories
from megatron.core.distributed import (
    DistributedDataParallel,
    DistributedDataParallelConfig,
    finalize_model_grads,
)
from megatron.core.models.gpt import GPTModel, gpt_layer_specs
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.packed_seq_params import PackedSeqParams
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.transformer import MLATransformerConfig, TransformerConfig
from megatron.core.transformer.dot_product_attention import DotProductAttention
from megatron.core.transformer.module import Float16Module
from torch.distributed.distributed_c10d import _world

VOCABULARY, LENGTH, MICROBATCHES, STEPS = 64, 32, 2, 4
# Where the documents of a packed sequence end.
ENDS = [0, 8, 20, 32]
MODEL = {
    "num_layers": 2,
    "hidden_size": 64,
    "ffn_hidden_size": 128,
    "num_attention_heads": 4,
    "hidden_dropout": 0.0,
    "attention_dropout": 0.0,
}
_new_group, _groups = dist.new_group, {}


@dataclass
class Scenario:
    """The options of one run. `model` and `optimizer` go to Megatron's two configs."""

    model: dict = field(default_factory=dict)
    optimizer: dict = field(default_factory=dict)
    spec: dict = field(default_factory=dict)
    tracker: dict = field(default_factory=dict)
    local: bool = False
    packed: bool = False
    sharding: str = "fully_reshardable"
    # Otherwise the weights depend only on their names, whatever the spec and the ranks.
    own_initialization: bool = False


class _LatentAttention(DotProductAttention):
    """Megatron's own attention, whose constructor refuses what its latent layer passes."""

    def __init__(self, *args, k_channels=None, v_channels=None, **kwargs):
        super().__init__(*args, **kwargs)


class Run:
    def __init__(self, scenario):
        self.scenario = scenario
        options = MODEL | scenario.model
        self.dtype = options.setdefault("params_dtype", _dtype_of(options))
        latent = options.get("multi_latent_attention")
        config = (MLATransformerConfig if latent else TransformerConfig)(
            pipeline_dtype=self.dtype, **options
        )
        _divide_ranks(
            config.tensor_model_parallel_size,
            config.pipeline_model_parallel_size,
            config.context_parallel_size,
            config.expert_model_parallel_size,
        )
        torch.manual_seed(0)
        tensor_parallel.model_parallel_cuda_manual_seed(1, force_reset_rng=True, **scenario.tracker)
        self.config, self.gpt = config, self._build(config).cuda()
        if not scenario.own_initialization:
            self._fill_by_name()
        self._add_optimizer()

    def _build(self, config):
        specs = gpt_layer_specs
        make = specs.get_gpt_layer_with_transformer_engine_spec
        if self.scenario.local:
            make = partial(specs.get_gpt_layer_local_spec, normalization=config.normalization)
        spec = make(
            num_experts=config.num_moe_experts,
            moe_grouped_gemm=config.moe_grouped_gemm,
            qk_layernorm=config.qk_layernorm,
            multi_latent_attention=config.multi_latent_attention,
            **self.scenario.spec,
        )
        if self.scenario.local and config.multi_latent_attention:
            spec.submodules.self_attention.submodules.core_attention = _LatentAttention
        return GPTModel(
            config,
            spec,
            VOCABULARY,
            LENGTH,
            pre_process=parallel_state.is_pipeline_first_stage(),
            post_process=parallel_state.is_pipeline_last_stage(),
            position_embedding_type="rope",
            share_embeddings_and_output_weights=True,
        )

    @property
    def _metadata(self):
        group = parallel_state.get_data_parallel_group(with_context_parallel=True)
        return {"dp_cp_group": group, "distrib_optim_sharding_type": self.scenario.sharding}

    @torch.no_grad()
    def _fill_by_name(self):
        shards = self.gpt.sharded_state_dict(metadata=self._metadata)
        apply_factories(shards)
        for shard in nested_values(shards):
            if isinstance(shard, ShardedTensor) and "norm" not in shard.key:
                generator = torch.Generator().manual_seed(zlib.crc32(shard.key.encode()))
                whole = 0.1 * torch.randn(shard.global_shape, generator=generator)
                stacked = shard.prepend_axis_num  # The axes of layers and of experts.
                places = zip(shard.global_offset[stacked:], shard.local_shape, strict=True)
                part = [slice(start, start + size) for start, size in places]
                shard.data.copy_(whole[(*shard.global_offset[:stacked], *part)])

    def _add_optimizer(self):
        config, module = self.config, self.gpt
        settings = {"lr": 3e-3, "adam_eps": 1e-5, "clip_grad": 1.0, "loss_scale": None}
        settings |= {"bf16": config.bf16, "fp16": config.fp16, "params_dtype": self.dtype}
        settings = OptimizerConfig(**settings | self.scenario.optimizer)
        buffers = DistributedDataParallelConfig(
            grad_reduce_in_fp32=True,
            use_distributed_optimizer=settings.use_distributed_optimizer,
            overlap_grad_reduce=settings.use_distributed_optimizer,
            fp8_param_gather=config.fp8_param,
        )
        if self.dtype != torch.float32:
            module = Float16Module(config, module)
        self.model = DistributedDataParallel(config, buffers, module)
        self.optimizer = get_megatron_optimizer(settings, [self.model])
        config.finalize_model_grads_func = finalize_model_grads
        config.grad_scale_func = self.optimizer.scale_loss
        if buffers.overlap_grad_reduce:
            config.no_sync_func = self.model.no_sync

    def train(self, steps=STEPS):
        """Gives each step's loss and the norm of its gradients."""
        return [self.step() for _ in range(steps)]

    def step(self):
        self.model.zero_grad_buffer()
        self.optimizer.zero_grad()
        rows = 1 if self.scenario.packed else 2
        generator = torch.Generator().manual_seed(2)
        text = torch.randint(VOCABULARY, (MICROBATCHES, rows, LENGTH + 1), generator=generator)
        ranks = parallel_state.get_data_parallel_world_size()
        mine = text[parallel_state.get_data_parallel_rank() :: ranks].cuda()
        reports = get_forward_backward_func()(
            forward_step_func=self._forward,
            data_iterator=iter(mine),
            model=[self.model],
            num_microbatches=len(mine),
            seq_length=LENGTH,
            micro_batch_size=rows,
            forward_only=False,
        )
        _, norm, _ = self.optimizer.step()
        totals = sum((report["totals"] for report in reports), torch.zeros(2, device="cuda"))
        dist.all_reduce(totals)
        return [float(totals[0] / totals[1]), float(norm)]

    def _forward(self, batches, model):
        text = next(batches)
        places = self._places().cuda()
        tokens, labels = text[:, :-1][:, places], text[:, 1:][:, places]
        mask, packing = None, None
        if self.scenario.local:
            mask = _hidden_keys(ENDS if self.scenario.packed else [0, LENGTH]).cuda()
        elif self.scenario.packed:
            ends = torch.tensor(ENDS, dtype=torch.int32, device="cuda")
            packing = PackedSeqParams("thd", ends, ends, max_seqlen_q=12, max_seqlen_kv=12)
        positions = places.expand_as(tokens)
        losses = model(tokens, positions, mask, labels=labels, packed_seq_params=packing)
        return losses, _summed

    def _places(self):
        """This rank's tokens. Context parallelism gives it a chunk from each end of a document."""
        ranks = parallel_state.get_context_parallel_world_size()
        rank = parallel_state.get_context_parallel_rank()
        documents = torch.arange(LENGTH).tensor_split(ENDS[1:-1] if self.scenario.packed else [])
        chunks = [document.chunk(2 * ranks) for document in documents]
        return torch.cat([each[index] for each in chunks for index in (rank, -1 - rank)])

    def _state(self, **options):
        model = self.gpt.sharded_state_dict(metadata=self._metadata)
        optimizer = self.optimizer.sharded_state_dict(model, metadata=self._metadata, **options)
        return {"model": model, "optimizer": optimizer}

    def save(self, folder):
        folder.mkdir(exist_ok=True)
        dist_checkpointing.save(self._state(), str(folder))

    @torch.no_grad()  # The distributed optimizer writes to views of float32 weights.
    def load(self, folder):
        state = dist_checkpointing.load(self._state(is_loading=True), str(folder))
        self.gpt.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])


@lru_cache(maxsize=1)
def _divide_ranks(tensor, pipeline, context, expert):
    parallel_state.destroy_model_parallel()
    if _groups and not any(group in _world.pg_map for group in _groups.values()):
        _groups.clear()  # Later releases destroy all that they asked for.
    with patch.object(dist, "new_group", _shared_group):
        parallel_state.initialize_model_parallel(
            tensor, pipeline, context_parallel_size=context, expert_model_parallel_size=expert
        )


def _shared_group(ranks, backend=None, **options):
    """Each division asks for dozens of groups, and each of gloo's keeps a thread that polls."""
    if backend == "gloo":  # Megatron destroys these itself.
        return _new_group(ranks, backend=backend, **options)
    if tuple(ranks) not in _groups:
        _groups[tuple(ranks)] = _new_group(ranks)
    return _groups[tuple(ranks)]


def _dtype_of(options):
    if options.get("fp16"):
        return torch.float16
    return torch.bfloat16 if options.get("bf16") else torch.float32


def _hidden_keys(ends):
    document = torch.bucketize(torch.arange(LENGTH), torch.tensor(ends), right=True)
    seen = (document[:, None] == document).tril()
    return ~seen[None, None]


def _summed(losses):
    total, count = losses.float().sum(), torch.tensor(losses.numel(), device=losses.device)
    return total, count, {"totals": torch.stack([total.detach(), count.float()])}
