"""Attention with its projections: the first block of a transformer's layer."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from compat._base.exporting import unflattened
from compat._ops._checks.settings import check_choice, whole_number
from compat._ops._checks.tensors import check_floats
from compat.transformer_engine.pytorch._parameters import Device, Initializer, resolve_device
from compat.transformer_engine.pytorch.attention._positions import (
    rotate_after_cache,
    rotate_packed,
    rotate_share,
)
from compat.transformer_engine.pytorch.attention._settings import (
    TOKEN_AXES,
    Policies,
    TensorOrPair,
    Window,
    given_or,
)
from compat.transformer_engine.pytorch.attention.dot_product_attention import DotProductAttention
from compat.transformer_engine.pytorch.attention.inference import InferenceParams
from compat.transformer_engine.pytorch.attention.rope import apply_rotary_pos_emb
from compat.transformer_engine.pytorch.constants import CPLoadBalancingStrategy
from compat.transformer_engine.pytorch.module import LayerNorm, LayerNormLinear, Linear, RMSNorm
from compat.transformer_engine.pytorch.module.base import TransformerEngineBaseModule
from compat.transformer_engine.pytorch.ops import L2Normalization

__all__ = ["MultiheadAttention"]

_QK_NORMS = {"RMSNorm": RMSNorm, "LayerNorm": LayerNorm}


class MultiheadAttention(nn.Module):
    """A layer that projects its input to heads, attends, and projects the heads back.

    Self-attention's first projection is `qkv`, or with `input_layernorm` `layernorm_qkv`. Cross
    attention's are `query_layer`, or `layernorm_query`, and `key_value`. Then come `core_attention`
    and `proj`. The projections are in FP8 under `autocast`.

    Arguments that are not listed here are those of `DotProductAttention` and `LayerNormLinear`.
    `seq_length`, `micro_batch_size` and every `ub_*` argument are accepted and ignored.

    Args:
        hidden_size: The size of the last axis of both input and output.
        num_attention_heads: The heads of the queries, over all ranks together.
        kv_channels: The depth of a head, by default `hidden_size // num_attention_heads`.
        layernorm_epsilon: What the input's norm adds under its square root.
        init_method: A function that fills the weights of queries, keys and values in place.
        output_layer_init_method: The same for the weight of `proj`.
        return_bias: Whether `forward` returns the bias of `proj`, instead of adding it.
        return_layernorm_output: Whether `forward` also returns the normalised input, if any.
        input_layernorm: Whether the input is normalised first.
        attention_type: `"self"`, or `"cross"`, whose keys and values come from `encoder_output`.
        set_parallel_mode: Whether the heads are split among the ranks, as several ranks require.
        fuse_qkv_params: Whether a projection has one `weight`, instead of `query_weight`,
            `key_weight` and `value_weight`. The same holds for the biases.
        qkv_weight_interleaved: Whether a fused weight's rows go group by group, each with its
            queries, key and value. Otherwise all queries come first, then all keys.
        rotary_pos_interleaved: Whether rotary embedding pairs neighbouring channels.
        qkv_format: `"sbhd"` for `[tokens, batch, hidden_size]`, `"bshd"` for
            `[batch, tokens, hidden_size]`, or `"thd"` for packed `[tokens, hidden_size]`.
        qk_norm_type: `"L2Normalization"`, `"RMSNorm"` or `"LayerNorm"`, to normalise each head of
            the queries with `q_norm` and of the keys with `k_norm`. With several ranks, their
            parameters' gradients cover this rank's heads alone.
        qk_norm_eps: What those norms add under their square root.
        qk_norm_before_rope: Whether those norms come before rotary embedding, instead of after.
    """

    def __init__(
        self,
        hidden_size: int,
        num_attention_heads: int,
        kv_channels: int | None = None,
        attention_dropout: float = 0.1,
        layernorm_epsilon: float = 1e-5,
        init_method: Initializer | None = None,
        output_layer_init_method: Initializer | None = None,
        layer_number: int | None = None,
        attn_mask_type: str = "causal",
        window_size: Window | None = None,
        bottom_right_diagonal: bool | None = None,
        softcap: float = 0.0,
        tp_group: Any = None,
        tp_size: int = 1,
        num_gqa_groups: int | None = None,
        fuse_wgrad_accumulation: bool = False,
        get_rng_state_tracker: Callable[[], Any] | None = None,
        sequence_parallel: bool = False,
        params_dtype: torch.dtype | None = None,
        return_bias: bool = False,
        return_layernorm_output: bool = False,
        input_layernorm: bool = False,
        attention_type: str = "self",
        set_parallel_mode: bool = False,
        fuse_qkv_params: bool = False,
        zero_centered_gamma: bool = False,
        qkv_weight_interleaved: bool = True,
        rotary_pos_interleaved: bool = False,
        ub_overlap_ag: bool = False,
        ub_overlap_rs: bool = False,
        ub_overlap_rs_dgrad: bool = False,
        ub_bulk_dgrad: bool = False,
        ub_bulk_wgrad: bool = False,
        bias: bool = True,
        normalization: str = "LayerNorm",
        device: Device = "cuda",
        qkv_format: str = "sbhd",
        name: str | None = None,
        qk_norm_type: str | None = None,
        qk_norm_eps: float = 1e-6,
        qk_norm_before_rope: bool = False,
        seq_length: int | None = None,
        micro_batch_size: int | None = None,
        softmax_type: str = "vanilla",
    ) -> None:
        super().__init__()
        heads = whole_number("num_attention_heads", num_attention_heads)
        depth = whole_number("kv_channels", kv_channels or hidden_size // heads)
        self.layer_number = whole_number("layer_number", given_or(layer_number, 1))
        core_attention = DotProductAttention(
            heads,
            depth,
            num_gqa_groups,
            attention_dropout,
            qkv_format,
            sequence_parallel=sequence_parallel,
            tp_size=tp_size,
            get_rng_state_tracker=get_rng_state_tracker,
            tp_group=tp_group,
            layer_number=self.layer_number,
            attention_type=attention_type,
            softmax_type=softmax_type,
            name=name and f"{name}.core_attention",
        )
        self.tp_group, self.tp_size = tp_group, core_attention.tp_size
        if self.tp_size > 1 and not set_parallel_mode:
            raise ValueError(f"splitting heads among {self.tp_size} ranks needs set_parallel_mode")
        self.sequence_parallel = core_attention.sequence_parallel
        self.num_attention_heads, self.num_gqa_groups = heads, core_attention.num_gqa_groups
        self.num_attention_heads_per_partition = heads // self.tp_size
        self.num_gqa_groups_per_partition = core_attention.num_gqa_groups_per_partition
        self.hidden_size_per_attention_head = depth
        self.hidden_size_q, self.hidden_size_kv = heads * depth, self.num_gqa_groups * depth
        self.name, self.qkv_format, self.attention_type = name, qkv_format, attention_type
        self.attn_mask_type, self.window_size = attn_mask_type, window_size
        self.bottom_right_diagonal, self.softcap = bottom_right_diagonal, softcap
        self.input_layernorm, self.return_bias = input_layernorm, return_bias
        self.return_layernorm_output = return_layernorm_output
        self.qkv_weight_interleaved = qkv_weight_interleaved and fuse_qkv_params
        self.rotary_pos_interleaved = rotary_pos_interleaved
        self.qk_norm_before_rope, self.softmax_type = qk_norm_before_rope, softmax_type
        self.get_rng_state_tracker = get_rng_state_tracker
        self.params_dtype = params_dtype or torch.get_default_dtype()

        # An optimiser's saved state follows the order in which the parts are registered.
        self.q_norm, self.k_norm = _qk_norms(qk_norm_type, depth, qk_norm_eps, device, params_dtype)
        every_linear: dict[str, Any] = {
            "bias": bias,
            "tp_group": tp_group,
            "tp_size": tp_size,
            "sequence_parallel": sequence_parallel,
            "get_rng_state_tracker": get_rng_state_tracker,
            "fuse_wgrad_accumulation": fuse_wgrad_accumulation,
            "params_dtype": params_dtype,
            "device": device,
        }
        column, row = ("column", "row") if set_parallel_mode else (None, None)
        normed = partial(
            LayerNormLinear,
            eps=layernorm_epsilon,
            normalization=normalization,
            zero_centered_gamma=zero_centered_gamma,
            return_layernorm_output=return_layernorm_output,
        )
        rows = {"query": self.hidden_size_q, "key": self.hidden_size_kv}
        rows["value"] = rows["key"]

        def project(kind: Callable[..., Any], parts: str, label: str, split: bool = True) -> Any:
            sizes = {part: rows[part] for part in parts.split()}
            return kind(
                hidden_size,
                sum(sizes.values()),
                init_method=init_method,
                parallel_mode=column,
                parameters_split=sizes if split and not fuse_qkv_params else None,
                name=name and f"{name}.{label}",
                **every_linear,
            )

        if attention_type == "self" and input_layernorm:
            self.layernorm_qkv = project(normed, "query key value", "layernorm_linear_qkv")
        elif attention_type == "self":
            self.qkv = project(Linear, "query key value", "linear_qkv")
        elif input_layernorm:
            self.layernorm_query = project(normed, "query", "layernorm_linear_q")
        else:
            self.query_layer = project(Linear, "query", "linear_q", split=False)
        if attention_type == "cross":
            self.key_value = project(Linear, "key value", "linear_kv")
        place = resolve_device(device)
        self.core_attention = core_attention if place.type == "meta" else core_attention.to(place)
        self.proj = Linear(
            self.hidden_size_q,
            hidden_size,
            init_method=output_layer_init_method,
            return_bias=return_bias,
            parallel_mode=row,
            name=name and f"{name}.proj",
            **every_linear,
        )

    def set_tensor_parallel_group(self, tp_group: Any) -> None:
        """Give every part its process group, after the layer was built with only a `tp_size`.

        Args:
            tp_group: A group of `tp_size` processes. `None` means the default group.
        """
        self.tp_group = tp_group
        for part in self.modules():
            if isinstance(part, TransformerEngineBaseModule):
                part.set_tensor_parallel_group(tp_group)

    def set_context_parallel_group(
        self,
        cp_group: Any,
        cp_global_ranks: list[int] | None,
        cp_stream: Any,
        cp_comm_type: str = "p2p",
        load_balancing_strategy: CPLoadBalancingStrategy = CPLoadBalancingStrategy.DUAL_CHUNK_SWAP,
    ) -> None:
        """Share each sequence among ranks, as `DotProductAttention`'s method of this name does."""
        self.core_attention.set_context_parallel_group(
            cp_group, cp_global_ranks, cp_stream, cp_comm_type, load_balancing_strategy
        )

    def forward(
        self,
        hidden_states: Tensor,
        attention_mask: TensorOrPair | None = None,
        encoder_output: Tensor | None = None,
        attn_mask_type: str | None = None,
        window_size: Window | None = None,
        bottom_right_diagonal: bool | None = None,
        is_first_microbatch: bool | None = None,
        checkpoint_core_attention: bool = False,
        inference_params: InferenceParams | None = None,
        rotary_pos_emb: TensorOrPair | None = None,
        core_attention_bias_type: str = "no_bias",
        core_attention_bias: Tensor | None = None,
        alibi_slopes: Tensor | None = None,
        cu_seqlens_q: Tensor | None = None,
        cu_seqlens_kv: Tensor | None = None,
        cu_seqlens_q_padded: Tensor | None = None,
        cu_seqlens_kv_padded: Tensor | None = None,
        max_seqlen_q: int | None = None,
        max_seqlen_kv: int | None = None,
        fast_zero_fill: bool = True,
        pad_between_seqs: bool | None = None,
        thd_attention_policies: Policies | None = None,
        thd_attention_policy_dispatch: str = "auto",
        softcap: float | None = None,
    ) -> Any:
        """Project the input to queries, keys and values, attend, and project the result.

        Arguments that are not listed here are those of `DotProductAttention.forward`. A setting
        that is `None` has the constructor's value.

        Args:
            hidden_states: The input, laid out as `qkv_format` says, or this rank's share of axis 0
                under `sequence_parallel`.
            encoder_output: What cross attention reads, in the same format.
            is_first_microbatch: With `fuse_wgrad_accumulation`, whether backward overwrites
                `main_grad` instead of adding to it.
            rotary_pos_emb: The angles, `[positions, 1, 1, width]`, or a pair for the queries
                and the keys. Each sequence starts at 0, or where it stands in `inference_params`.

        Returns:
            The output, in the input's shape. If they were asked for, it is a tuple in which the
                bias, not yet added, and then the normalised input follow the output.
        """
        q, k, v, extras = self._project(hidden_states, encoder_output, is_first_microbatch)
        if self.qk_norm_before_rope:
            q, k = self._normalize(q, k)
        if rotary_pos_emb is not None:
            is_pair = isinstance(rotary_pos_emb, (tuple, list))
            query_angles, key_angles = rotary_pos_emb if is_pair else (rotary_pos_emb,) * 2
            rotate = partial(self._rotate, inference_params)
            q = rotate(q, query_angles, "_q", cu_seqlens_q, cu_seqlens_q_padded)
            k = rotate(k, key_angles, "_kv", cu_seqlens_kv, cu_seqlens_kv_padded)
        if not self.qk_norm_before_rope:
            q, k = self._normalize(q, k)
        if thd_attention_policies is None:
            attn_mask_type = given_or(attn_mask_type, self.attn_mask_type)
            window_size = given_or(window_size, self.window_size)
        context = self.core_attention(
            q,
            k,
            v,
            attention_mask=attention_mask,
            qkv_format=self.qkv_format,
            cu_seqlens_q=cu_seqlens_q,
            cu_seqlens_kv=cu_seqlens_kv,
            cu_seqlens_q_padded=cu_seqlens_q_padded,
            cu_seqlens_kv_padded=cu_seqlens_kv_padded,
            attn_mask_type=attn_mask_type,
            window_size=window_size,
            bottom_right_diagonal=given_or(bottom_right_diagonal, self.bottom_right_diagonal),
            softcap=given_or(softcap, self.softcap),
            checkpoint_core_attention=checkpoint_core_attention,
            core_attention_bias_type=core_attention_bias_type,
            core_attention_bias=core_attention_bias,
            alibi_slopes=alibi_slopes,
            inference_params=inference_params,
            thd_attention_policies=thd_attention_policies,
            thd_attention_policy_dispatch=thd_attention_policy_dispatch,
        )
        output = self.proj(context, is_first_microbatch=is_first_microbatch)
        results = (*output, *extras) if self.return_bias else (output, *extras)
        return results if len(results) > 1 else results[0]

    def _project(
        self, x: Tensor, encoder_output: Tensor | None, is_first_microbatch: bool | None
    ) -> tuple[Tensor, Tensor, Tensor, list[Tensor]]:
        """Return the queries, keys and values by head, and the normalised input if it is wanted."""
        axes = *TOKEN_AXES[self.qkv_format], "hidden_size"
        check_floats("hidden_states", x, *axes)
        if self.attention_type == "self":
            first = self.layernorm_qkv if self.input_layernorm else self.qkv
        else:
            first = self.layernorm_query if self.input_layernorm else self.query_layer
        results = first(x, is_first_microbatch=is_first_microbatch)
        features, *extras = results if isinstance(results, tuple) else (results,)
        queries_in_a_group = self.num_attention_heads // self.num_gqa_groups
        if self.attention_type == "self":
            q, k, v = self._heads(features, [queries_in_a_group, 1, 1])
            return q, k, v, extras
        if encoder_output is None:
            raise ValueError("cross attention needs encoder_output")
        check_floats("encoder_output", encoder_output, *axes)
        (q,) = self._heads(features, [queries_in_a_group])
        features = self.key_value(encoder_output, is_first_microbatch=is_first_microbatch)
        k, v = self._heads(features, [1, 1])
        return q, k, v, extras

    def _heads(self, features: Tensor, counts: list[int]) -> list[Tensor]:
        """Split a projection into parts `[..., heads, depth]`, with `counts` heads in a group."""
        groups = self.num_gqa_groups_per_partition
        depth = self.hidden_size_per_attention_head
        if self.qkv_weight_interleaved:
            parts = unflattened(features, -1, (groups, sum(counts), depth)).split(counts, -2)
        else:
            parts = unflattened(features, -1, (sum(counts), groups, depth)).split(counts, -3)
        return [part.flatten(-3, -2) for part in parts]

    def _normalize(self, q: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
        if self.q_norm is None or self.k_norm is None:
            return q, k
        return self.q_norm(q), self.k_norm(k)

    def _rotate(
        self,
        cache: InferenceParams | None,
        x: Tensor,
        angles: Any,
        side: str,
        bounds: Tensor | None,
        padded: Tensor | None,
    ) -> Tensor:
        """Apply rotary embedding. If `x` is packed, `cu_seqlens<side>` has given its `bounds`."""
        interleaved = self.rotary_pos_interleaved
        if cache is not None:
            return rotate_after_cache(x, angles, interleaved, self.qkv_format, cache)
        ranks = self.core_attention._ranks()
        if self.qkv_format != "thd":
            rotate = partial(apply_rotary_pos_emb, cp_size=ranks.size, cp_rank=ranks.rank)
            return rotate(x, angles, self.qkv_format, interleaved=interleaved)
        if not ranks.groups:
            return rotate_packed(side, x, angles, interleaved, bounds, padded)
        shares = self.core_attention._shares(side, x, bounds, padded)
        return rotate_share(x, angles, interleaved, shares, ranks.rank)


def _qk_norms(
    kind: str | None, depth: int, eps: float, device: Device, dtype: torch.dtype | None
) -> tuple[nn.Module | None, nn.Module | None]:
    """Return the norm of the queries and that of the keys."""
    check_choice("qk_norm_type", kind, (None, "L2Normalization", *_QK_NORMS))
    if kind is None:
        return None, None
    if kind == "L2Normalization":
        shared = L2Normalization(eps=eps)
        return shared, shared
    build = partial(_QK_NORMS[kind], depth, eps, params_dtype=dtype, device=device)
    return build(), build()
