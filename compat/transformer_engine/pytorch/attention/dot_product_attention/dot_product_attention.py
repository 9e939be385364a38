"""The layer that attends to given queries, keys and values."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
import torch.utils.checkpoint
from torch import Tensor

from compat._base.compiling import hidden_from_dynamo
from compat._ops._checks.settings import check_choice, int_pair, whole_number
from compat._ops._checks.tensors import check_floating, check_same_device
from compat._ops.attention import dot_product, scores
from compat._ops.attention import sequence_tables as tables
from compat._ops.attention.context_parallel import Context, Ranks
from compat._ops.attention.shares import Shares
from compat._ops.transformer.collectives import rank_in, share_of
from compat.dispatch import autocast_inputs
from compat.transformer_engine._missing import refuse
from compat.transformer_engine.pytorch._parameters import new_parameter
from compat.transformer_engine.pytorch.attention import _operands
from compat.transformer_engine.pytorch.attention._context import ranks_of, shares_of
from compat.transformer_engine.pytorch.attention._operands import Operands, Side
from compat.transformer_engine.pytorch.attention._settings import (
    TOKEN_AXES,
    Policies,
    TensorOrPair,
    Visibility,
    Window,
    batch_first,
    given_or,
    policy_visibility,
    visibility,
)
from compat.transformer_engine.pytorch.attention.inference import InferenceParams
from compat.transformer_engine.pytorch.constants import CPLoadBalancingStrategy
from compat.transformer_engine.pytorch.module.base import TransformerEngineBaseModule

__all__ = ["DotProductAttention"]

_BIAS_TYPES = ("no_bias", "pre_scale_bias", "post_scale_bias", "alibi")


class DotProductAttention(TransformerEngineBaseModule):
    """A layer that computes `softmax(scale * q @ k.T + bias) @ v` for each head.

    It works in its inputs' dtype, also under FP8's `autocast`. A query that is padding, or that
    sees no key, gives zeros.

    Args:
        num_attention_heads: The heads of the queries, over all ranks together.
        kv_channels: The depth of a head, or a pair of the keys' depth and the values'.
        num_gqa_groups: The heads of the keys and values over all ranks, by default as many as the
            queries have. Neighbouring heads of the queries share one.
        attention_dropout: The probability, under 1, that training drops an attention weight.
        qkv_format: `"sbhd"` for `[tokens, batch, heads, depth]`, `"bshd"` for
            `[batch, tokens, heads, depth]`, or `"thd"` for packed `[tokens, heads, depth]`.
        attn_mask_type: `"no_mask"`, `"padding"`, `"causal"`, `"padding_causal"`,
            `"causal_bottom_right"`, `"padding_causal_bottom_right"` or `"arbitrary"`. A causal mask
            aligns the first query and key, or with `bottom_right` the last query and key.
        window_size: How many keys a query sees before and after its own place. `None`, `(-1, -1)`
            and `(-1, 0)` all set no window.
        bottom_right_diagonal: Whether the window and ALiBi align the last query with the last key,
            which is the default, or the first with the first. A causal mask type overrides it.
        softcap: If not 0, a scaled product `x` becomes `softcap * tanh(x / softcap)`.
        sequence_parallel: Whether dropout is to leave `get_rng_state_tracker` alone.
        tp_size: The number of ranks among which the heads are split, if there is no `tp_group`.
        get_rng_state_tracker: A function that returns an object in whose `fork()` dropout draws.
        tp_group: The process group among which the heads are split.
        layer_number: The layer's number in a key-value cache, by default 1.
        attention_type: `"self"`, or `"cross"`, whose queries and keys each have their own padding.
        cp_group: The ranks that share each sequence. See `set_context_parallel_group`.
        cp_global_ranks: Accepted and ignored.
        cp_stream: Accepted and ignored.
        cp_comm_type: How those ranks exchange their tokens.
        softmax_scale: The factor of the dot products, by default `depth ** -0.5` of the keys.
        softmax_type: `"vanilla"`; `"off-by-one"`, which adds 1 to the softmax's denominator; or
            `"learnable"`, which adds `exp(softmax_offset)`, a parameter `[heads]` that starts at 0.
        return_max_logit: Whether `forward` also returns each head's largest score.
        name: A label, which changes nothing.
    """

    softmax_offset: Tensor | None

    def __init__(
        self,
        num_attention_heads: int,
        kv_channels: int | tuple[int, int],
        num_gqa_groups: int | None = None,
        attention_dropout: float = 0.0,
        qkv_format: str = "sbhd",
        attn_mask_type: str = "causal",
        window_size: Window | None = None,
        bottom_right_diagonal: bool | None = None,
        softcap: float = 0.0,
        sequence_parallel: bool = False,
        tp_size: int = 1,
        get_rng_state_tracker: Callable[[], Any] | None = None,
        tp_group: Any = None,
        layer_number: int | None = None,
        attention_type: str = "self",
        cp_group: Any = None,
        cp_global_ranks: list[int] | None = None,
        cp_stream: Any = None,
        cp_comm_type: str = "p2p",
        softmax_scale: float | None = None,
        softmax_type: str = "vanilla",
        return_max_logit: bool | None = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            0,
            name=name,
            device=None,
            params_dtype=None,
            bias=False,
            return_bias=False,
            tp_group=tp_group,
            tp_size=tp_size,
            sequence_parallel=sequence_parallel,
            fuse_wgrad_accumulation=False,
            get_rng_state_tracker=get_rng_state_tracker,
        )
        check_choice("qkv_format", qkv_format, TOKEN_AXES)
        check_choice("attention_type", attention_type, ("self", "cross"))
        check_choice("softmax_type", softmax_type, ("vanilla", "off-by-one", "learnable"))
        if not 0 <= attention_dropout < 1:
            raise ValueError(
                f"attention_dropout must be from 0 to under 1, not {attention_dropout}"
            )
        heads = whole_number("num_attention_heads", num_attention_heads)
        groups = whole_number("num_gqa_groups", given_or(num_gqa_groups, heads))
        if heads % groups:
            raise ValueError(f"num_gqa_groups, {groups}, must divide num_attention_heads, {heads}")
        self.num_attention_heads, self.num_gqa_groups = heads, groups
        self.num_gqa_groups_per_partition = share_of("num_gqa_groups", groups, self.tp_size)
        key_depth, value_depth = int_pair("kv_channels", kv_channels)
        self.hidden_size_per_attention_head_k = key_depth
        self.hidden_size_per_attention_head_v = value_depth
        self.qkv_format, self.attention_type = qkv_format, attention_type
        self.attn_mask_type, self.window_size, _ = visibility(attn_mask_type, window_size, None)
        self.bottom_right_diagonal, self.softcap = bottom_right_diagonal, softcap
        self.attention_dropout, self.return_max_logit = attention_dropout, return_max_logit
        self.layer_number = given_or(layer_number, 1)
        self.softmax_scale = given_or(softmax_scale, key_depth**-0.5)
        self.softmax_type = softmax_type
        self._forks_dropout = not sequence_parallel
        self.set_context_parallel_group(cp_group, cp_global_ranks, cp_stream, cp_comm_type)
        self.softmax_offset = None
        if softmax_type != "vanilla":
            offset = new_parameter(None, None, num_attention_heads=heads // self.tp_size)
            self.softmax_offset = offset if softmax_type == "learnable" else offset.detach().zero_()
            self._bias_names.append("softmax_offset")
            self.reset_parameters()

    def set_context_parallel_group(
        self,
        cp_group: Any,
        cp_global_ranks: list[int] | None,
        cp_stream: Any,
        cp_comm_type: str = "p2p",
        load_balancing_strategy: CPLoadBalancingStrategy = CPLoadBalancingStrategy.DUAL_CHUNK_SWAP,
    ) -> None:
        """Share each sequence among ranks, whose calls then take and give their own tokens.

        Args:
            cp_group: The process group, or `None` for no sharing. `"a2a+p2p"` takes a list of two,
                one for each way.
            cp_global_ranks: Accepted and ignored.
            cp_stream: Accepted and ignored.
            cp_comm_type: `"p2p"` passes the keys round a ring, `"all_gather"` gathers them, `"a2a"`
                trades tokens for heads, and `"a2a+p2p"` does that inside a ring.
            load_balancing_strategy: Which tokens each rank holds.
        """
        ranks_of(cp_group, cp_comm_type)
        self.cp_group, self.cp_global_ranks = cp_group, cp_global_ranks
        self.cp_stream, self.cp_comm_type = cp_stream, cp_comm_type
        self.load_balancing_strategy = load_balancing_strategy

    def forward(
        self,
        query_layer: Tensor | None = None,
        key_layer: Tensor | None = None,
        value_layer: Tensor | None = None,
        attention_mask: TensorOrPair | None = None,
        qkv_format: str | None = None,
        cu_seqlens_q: Tensor | None = None,
        cu_seqlens_kv: Tensor | None = None,
        cu_seqlens_q_padded: Tensor | None = None,
        cu_seqlens_kv_padded: Tensor | None = None,
        max_seqlen_q: int | None = None,
        max_seqlen_kv: int | None = None,
        attn_mask_type: str | None = None,
        window_size: Window | None = None,
        bottom_right_diagonal: bool | None = None,
        softcap: float | None = None,
        checkpoint_core_attention: bool = False,
        core_attention_bias_type: str = "no_bias",
        core_attention_bias: Tensor | None = None,
        alibi_slopes: Tensor | None = None,
        fast_zero_fill: bool = True,
        inference_params: InferenceParams | None = None,
        pad_between_seqs: bool | None = None,
        fp8_output: bool | None = False,
        bf16_backward: bool | None = False,
        num_splits: int | None = 1,
        score_mod: Callable[..., Any] | None = None,
        score_mod_bprop: Callable[..., Any] | None = None,
        score_mod_tensors: dict[str, Tensor] | None = None,
        score_mod_bprop_tensors: dict[str, Tensor] | None = None,
        qkv_layer: Tensor | None = None,
        kv_layer: Tensor | None = None,
        qkv_interleave_dim: int = -3,
        thd_attention_policies: Policies | None = None,
        thd_attention_policy_dispatch: str = "auto",
    ) -> Any:
        """Attend to the keys and values.

        A setting that the constructor also takes has its value from there if it is `None`.
        `max_seqlen_q`, `max_seqlen_kv`, `fast_zero_fill`, `pad_between_seqs`, `num_splits` and
        `thd_attention_policy_dispatch` only guide the original's kernels, and are ignored. So are
        `fp8_output` and `bf16_backward`, which act only on FP8 attention.

        Args:
            query_layer: The queries of this rank's heads, laid out as `qkv_format` says.
            key_layer: The keys, in the same format.
            value_layer: The values, in the keys' shape but for their depth.
            attention_mask: Booleans that are `True` where a token is hidden. A type with padding
                takes `[batch, 1, 1, tokens]`, or a pair of those for the queries and the keys.
                `"arbitrary"` takes what broadcasts to `[batch, heads, queries, keys]`. Other types,
                the format `"thd"` and a call with a cache do not read it.
            cu_seqlens_q: The running totals of the queries' lengths, `[sequences + 1]`. The format
                `"thd"` requires them. In another, a type with padding takes them before the mask.
            cu_seqlens_kv: The same for the keys.
            cu_seqlens_q_padded: For `"thd"`, the running totals of the rows that the sequences of
                queries have, if padding follows each.
            cu_seqlens_kv_padded: The same for the keys.
            checkpoint_core_attention: Whether backward repeats the attention, to save memory.
            core_attention_bias_type: `"no_bias"`, `"pre_scale_bias"`, `"post_scale_bias"` or
                `"alibi"`.
            core_attention_bias: For the second and third of those, what is added to the products
                before or after scaling. It broadcasts to `[sequences, heads, queries, keys]`.
            alibi_slopes: For `"alibi"`, `[heads]` or `[sequences, heads]`. By default they are this
                rank's share of ALiBi's standard slopes.
            inference_params: A cache, which stores the keys and values and gives all lengths.
                `"padding_causal"` then aligns the last query with the last key.
            qkv_layer: The queries, keys and values in one tensor, in place of all three.
            kv_layer: The keys and values in one tensor, in place of both.
            qkv_interleave_dim: The axis, -3 or -2, along which those two stack their parts.
            thd_attention_policies: For `"thd"`, dicts that each give some sequences their own mask.
                The keys are `sequence_ids`, a tensor, `mask_type`, `window_size`, and optionally
                `bottom_right_diagonal`.

        Returns:
            The output in the queries' format, with its heads joined into one last axis. With
                `return_max_logit`, a pair of that and the largest scores, `[heads]`, which have no
                gradient.

        Raises:
            NotImplementedError: For any `score_mod` argument, and for `"pre_scale_bias"` together
                with `softcap`.
        """
        modifiers = score_mod, score_mod_bprop, score_mod_tensors, score_mod_bprop_tensors
        if any(modifier is not None for modifier in modifiers):
            refuse("score_mod and its kin, which build a cuDNN graph")
        check_choice(
            "thd_attention_policy_dispatch", thd_attention_policy_dispatch, ("auto", "grouped")
        )
        qkv_format = given_or(qkv_format, self.qkv_format)
        corner = given_or(bottom_right_diagonal, self.bottom_right_diagonal)
        fused = qkv_layer, kv_layer, qkv_interleave_dim
        q, k, v = _operands.apart(query_layer, key_layer, value_layer, *fused)
        operands = self._checked(q, k, v, qkv_format)

        if thd_attention_policies is None:
            mask_type = given_or(attn_mask_type, self.attn_mask_type)
            if window_size is None and self.window_size != (-1, 0):  # That is a causal default.
                window_size = self.window_size
            views = [visibility(mask_type, window_size, corner)]
        else:
            others = attn_mask_type, window_size, attention_mask, inference_params
            if qkv_format != "thd" or any(other is not None for other in others):
                raise ValueError(
                    "thd_attention_policies needs qkv_format='thd', and cannot go with "
                    "attn_mask_type, window_size, attention_mask or inference_params"
                )
            views = [policy_visibility(policy, corner) for policy in thd_attention_policies]
            if not views:
                raise ValueError("thd_attention_policies must not be empty")
        needs_padding = qkv_format == "thd" or inference_params is not None
        for view in views:
            if needs_padding and not view.is_padded:
                raise ValueError(
                    "qkv_format='thd' and inference_params need an attn_mask_type with padding, "
                    f"such as 'padding_causal', not {view.mask_type!r}"
                )

        score = self._score_terms(
            operands.q, softcap, core_attention_bias_type, core_attention_bias, alibi_slopes
        )
        if self._ranks().groups:
            if inference_params is not None or thd_attention_policies is not None:
                refuse("context parallelism with inference_params or thd_attention_policies")
            totals = (cu_seqlens_q, cu_seqlens_q_padded), (cu_seqlens_kv, cu_seqlens_kv_padded)
            output, largest = self._attend_across_ranks(
                operands, views[0], score, checkpoint_core_attention, *totals
            )
            return self._result(output, largest, qkv_format)
        if inference_params is not None:
            operands, score["bias"] = self._step_cache(operands, score["bias"], inference_params)
            if views[0].mask_type == "padding_causal":
                views = [views[0]._replace(bottom_right=True)]
        elif qkv_format == "thd":
            operands = _operands.with_packing(
                operands, cu_seqlens_q, cu_seqlens_kv, cu_seqlens_q_padded, cu_seqlens_kv_padded
            )
        elif views[0].is_padded:
            is_cross = self.attention_type == "cross"
            operands = _operands.with_padding(
                operands, attention_mask, cu_seqlens_q, cu_seqlens_kv, is_cross
            )
        elif views[0].mask_type == "arbitrary" and attention_mask is not None:
            operands = _operands.with_mask(operands, attention_mask)

        parts = _operands.by_policy(operands, thd_attention_policies)
        calls = list(zip(parts, views, strict=True))
        # Each call leaves zeros in the sequences of the others.
        output, *rest = (self._attend(*call, score, checkpoint_core_attention) for call in calls)
        largest = [
            scores.largest_scores(part.q, part.k, part.queries.real, **score, **part.visible(view))
            for part, view in calls
            if self.return_max_logit
        ]
        return self._result(sum(rest, output), largest, qkv_format)

    def _result(self, output: Tensor, largest: list[Tensor], qkv_format: str) -> Any:
        """Return the output in the caller's format, and the largest of any `largest` scores."""
        output = (output.transpose(0, 1) if qkv_format == "sbhd" else output).flatten(-2)
        if not largest:
            return output.contiguous()
        return output.contiguous(), torch.stack(largest).amax(0).to(output.dtype)

    def _checked(self, q: Tensor, k: Tensor, v: Tensor, qkv_format: str) -> Operands:
        """Return the tensors with any batch axis first, in the dtype that autocast gives them."""
        groups, depth = self.num_gqa_groups_per_partition, self.hidden_size_per_attention_head_k
        q = batch_first("query_layer", q, qkv_format, "heads", depth)
        k = batch_first("key_layer", k, qkv_format, groups, depth)
        v = batch_first("value_layer", v, qkv_format, groups, self.hidden_size_per_attention_head_v)
        check_same_device(query_layer=q, key_layer=k, value_layer=v)
        if q.shape[:-3] != k.shape[:-3] or k.shape[:-1] != v.shape[:-1]:
            raise ValueError(
                "query_layer, key_layer and value_layer must have one batch size, and the last two "
                f"one length, when read as {qkv_format!r}"
            )
        q, k, v = autocast_inputs(q.device.type, (q, k, v))
        if not q.dtype == k.dtype == v.dtype:
            raise TypeError(
                "query_layer, key_layer and value_layer must have one dtype, not "
                f"{q.dtype}, {k.dtype} and {v.dtype}"
            )
        return Operands(q, k, v, Side(), Side())

    def _score_terms(
        self,
        q: Tensor,
        softcap: float | None,
        bias_type: str,
        bias: Tensor | None,
        slopes: Tensor | None,
    ) -> dict[str, Any]:
        """Return the arguments of `attention` that turn a dot product into a score."""
        check_choice("core_attention_bias_type", bias_type, _BIAS_TYPES)
        softcap = given_or(softcap, self.softcap)
        if bias_type.endswith("scale_bias") != (bias is not None):
            raise ValueError(
                f"core_attention_bias must {'be given' if bias is None else 'be None'} when "
                f"core_attention_bias_type is {bias_type!r}"
            )
        if slopes is not None and bias_type != "alibi":
            raise ValueError("alibi_slopes needs core_attention_bias_type='alibi'")
        if bias is not None:
            check_floating("core_attention_bias", bias)
        if bias is not None and bias_type == "pre_scale_bias":
            if softcap:
                refuse("softcap together with pre_scale_bias")
            bias = scores.scaled_bias(bias, self.softmax_scale)
        if slopes is None and bias_type == "alibi":
            slopes = self._standard_slopes(q)
        return {
            "scale": self.softmax_scale,
            "softcap": softcap,
            "bias": bias,
            "alibi_slopes": slopes,
        }

    def _standard_slopes(self, q: Tensor) -> Tensor:
        """Return the ALiBi slopes that this rank's heads would have in an unsplit layer."""
        heads = q.shape[-2]
        rank = rank_in(self._parallel("column").group) if self.tp_size > 1 else 0
        slopes = scores.standard_alibi_slopes(heads * self.tp_size, q)
        return slopes[rank * heads : (rank + 1) * heads]

    @hidden_from_dynamo  # Each step's lengths would be compiled anew.
    def _step_cache(
        self, new: Operands, bias: Tensor | None, cache: InferenceParams
    ) -> tuple[Operands, Tensor | None]:
        """Store the new keys and values, and return all that the queries see, and its bias."""
        if new.q.shape[:-2] != new.k.shape[:-2]:
            raise ValueError("with inference_params, query_layer and key_layer need equal tokens")
        cache._claim(self.layer_number, self)
        qkv_format = "thd" if new.q.dim() == 3 else "bshd"
        keys, values, *bounds, _, _ = cache.step(self.layer_number, new.k, new.v, qkv_format)
        batch = cache.batch_size if qkv_format == "thd" else len(new.q)
        added, whole = (tables.host_lengths(each)[:batch] for each in bounds)
        page_table = cache.cache_manager.page_table if cache.is_paged else None
        seen = _operands.from_cache(
            new.q, (keys, values), page_table, added, whole, bias is not None
        )
        # A bias may have a column for each place in the cache.
        return seen, None if bias is None else bias[..., : max(whole, default=0)]

    def _attend(
        self, operands: Operands, view: Visibility, score: dict[str, Any], recompute: bool
    ) -> Tensor:
        """Return the output in the form of the queries, which keeps its heads apart."""
        call = partial(dot_product.attention, **score, **operands.visible(view))
        output, _ = self._run(call, operands, recompute)
        return tables.zero_unless(operands.queries.real, output)

    def _ranks(self) -> Ranks:
        return ranks_of(self.cp_group, self.cp_comm_type)

    def _shares(self, side: str, x: Tensor, bounds: Tensor | None, padded: Tensor | None) -> Shares:
        balanced = self.load_balancing_strategy is not CPLoadBalancingStrategy.NO_LOAD_BALANCE
        return shares_of(side, x, bounds, padded, self._ranks().size, balanced)

    @hidden_from_dynamo  # It reads the lengths on the host, and waits for other ranks.
    def _attend_across_ranks(
        self,
        operands: Operands,
        view: Visibility,
        score: dict[str, Any],
        recompute: bool,
        of_queries: tuple[Tensor | None, Tensor | None],
        of_keys: tuple[Tensor | None, Tensor | None],
    ) -> tuple[Tensor, list[Tensor]]:
        """Return this rank's output, and the largest scores if they are wanted."""
        q, k = operands.q, operands.k
        if view.mask_type == "arbitrary" or (view.is_padded and q.dim() == 4):
            refuse(
                f"context parallelism with attn_mask_type={view.mask_type!r}; only the format "
                "'thd' may have padding"
            )
        sides = self._shares("_q", q, *of_queries), self._shares("_kv", k, *of_keys)
        context = Context(*sides, self._ranks())
        options = {**score, "window": view.window}
        output = self._run(partial(context.attention, **options), operands, recompute)
        return output, [context.largest_scores(q, k, **options)] if self.return_max_logit else []

    def _run(self, attend: Callable[..., Any], operands: Operands, recompute: bool) -> Any:
        """Call `attend` on the operands, with the layer's dropout and its softmax's offset."""
        dropout = self.attention_dropout if self.training else 0.0
        sinks = None if self.softmax_offset is None else self.softmax_offset.to(operands.q.device)
        call: Callable[..., Any] = partial(attend, dropout=dropout, sinks=sinks)
        if recompute and torch.is_grad_enabled():
            call = partial(torch.utils.checkpoint.checkpoint, call, use_reentrant=False)
        # A checkpoint inside the fork keeps the tracker's state, so it repeats the same dropout.
        with self._dropout_generator() if dropout else nullcontext():
            return call(operands.q, operands.k, operands.v)

    def _dropout_generator(self) -> AbstractContextManager[object]:
        if self.get_rng_state_tracker is None or not self._forks_dropout:
            return nullcontext()
        fork: AbstractContextManager[object] = self.get_rng_state_tracker().fork()
        return fork

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        """Load as usual, without the FP8 state that releases 1.6 and 1.7 kept in a submodule."""
        state_dict.pop(f"{prefix}fused_attention._extra_state", None)
        super()._load_from_state_dict(state_dict, prefix, *args)
