"""A whole layer of a transformer: attention, perhaps cross attention, and a feed-forward block."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from compat._ops._checks.settings import check_choice
from compat._ops._checks.tensors import check_floating
from compat._ops.transformer.residual import add_and_drop, drop_slices
from compat.dispatch import autocast_dtype
from compat.transformer_engine._missing import refuse
from compat.transformer_engine.pytorch._extra_state import ExtraStateModule
from compat.transformer_engine.pytorch._parameters import Device, Initializer
from compat.transformer_engine.pytorch.attention import InferenceParams, MultiheadAttention
from compat.transformer_engine.pytorch.attention._settings import (
    Policies,
    TensorOrPair,
    Window,
    check_probability,
    given_or,
    visibility,
)
from compat.transformer_engine.pytorch.constants import CPLoadBalancingStrategy
from compat.transformer_engine.pytorch.module import LayerNorm, LayerNormMLP, RMSNorm

__all__ = ["DropPath", "TransformerLayer"]


class DropPath(nn.Module):
    """A layer that in training zeroes whole slices along axis 0, and scales up the others.

    Args:
        drop_prob: The probability that a slice is zeroed.
    """

    def __init__(self, drop_prob: float = 0.0) -> None:
        super().__init__()
        check_probability("drop_prob", drop_prob)
        self.drop_prob = drop_prob

    def forward(self, hidden_state: Tensor) -> Tensor:
        """Return a tensor of the shape and dtype of `hidden_state`, `[slices, ...]`."""
        if self.training and self.drop_prob:
            return drop_slices(hidden_state, self.drop_prob)
        return hidden_state


class TransformerLayer(nn.Module):
    """A layer of attention and a feed-forward block, each with its norm and residual connection.

    Its parts are `self_attention`, for a decoder `inter_attention`, then `layernorm_mlp`, and with
    `output_layernorm` also `layernorm`. Their linear layers are in FP8 under `autocast`.

    Arguments that are not listed here are those of `MultiheadAttention` and `LayerNormMLP`.
    `micro_batch_size` and every `ub_*` argument are accepted and ignored.

    Args:
        hidden_size: The size of the last axis of both input and output.
        ffn_hidden_size: The features that go into the feed-forward block's second linear layer.
        num_attention_heads: The heads of the queries, over all ranks together.
        hidden_dropout: The probability of dropout on each block's output.
        self_attn_mask_type: The `attn_mask_type` of self-attention.
        enc_dec_attn_mask_type: The `attn_mask_type` of a decoder's cross attention.
        enc_dec_bottom_right_diagonal: Its `bottom_right_diagonal`.
        enc_dec_window_size: Its `window_size`.
        seq_length: The length of a whole sequence, against which `sequence_parallel` checks the
            input.
        apply_residual_connection_post_layernorm: Whether a block's output is added to its
            normalised input, instead of to its input.
        output_layernorm: Whether the norm before self-attention moves to the layer's end, as in
            BERT.
        parallel_attention_mlp: Whether both blocks read the layer's input, as in Falcon.
        layer_type: `"encoder"`, or `"decoder"`, which adds cross attention.
        drop_path_rate: The probability that self-attention's or the feed-forward block's output is
            dropped for a whole slice along axis 0. That is a sample only in the format `"bshd"`.
        attn_input_format: `"sbhd"` for `[tokens, batch, hidden_size]`, `"bshd"` for
            `[batch, tokens, hidden_size]`, or `"thd"` for packed `[tokens, hidden_size]`.

    Raises:
        ValueError: If `parallel_attention_mlp` meets a decoder or either option that moves a norm,
            or `fuse_wgrad_accumulation` comes without `fuse_qkv_params`.
    """

    def __init__(
        self,
        hidden_size: int,
        ffn_hidden_size: int,
        num_attention_heads: int,
        num_gqa_groups: int | None = None,
        layernorm_epsilon: float = 1e-5,
        hidden_dropout: float = 0.1,
        attention_dropout: float = 0.1,
        init_method: Initializer | None = None,
        output_layer_init_method: Initializer | None = None,
        layer_number: int | None = None,
        kv_channels: int | None = None,
        self_attn_mask_type: str = "causal",
        window_size: Window | None = None,
        bottom_right_diagonal: bool | None = None,
        softcap: float = 0.0,
        enc_dec_attn_mask_type: str = "no_mask",
        enc_dec_bottom_right_diagonal: bool | None = None,
        enc_dec_window_size: Window | None = None,
        tp_group: Any = None,
        tp_size: int = 1,
        params_dtype: torch.dtype | None = None,
        get_rng_state_tracker: Callable[[], Any] | None = None,
        fuse_wgrad_accumulation: bool = False,
        seq_length: int | None = None,
        micro_batch_size: int | None = None,
        sequence_parallel: bool = False,
        apply_residual_connection_post_layernorm: bool = False,
        output_layernorm: bool = False,
        parallel_attention_mlp: bool = False,
        layer_type: str = "encoder",
        drop_path_rate: float = 0.0,
        set_parallel_mode: bool = False,
        fuse_qkv_params: bool = False,
        rotary_pos_interleaved: bool = False,
        zero_centered_gamma: bool = False,
        qkv_weight_interleaved: bool = True,
        ub_tp_comm_overlap: bool = False,
        ub_overlap_ag: bool = True,
        ub_overlap_rs: bool = True,
        ub_overlap_rs_dgrad: bool = False,
        ub_bulk_dgrad: bool = True,
        ub_bulk_wgrad: bool = True,
        bias: bool = True,
        activation: str = "gelu",
        activation_params: dict[str, Any] | None = None,
        normalization: str = "LayerNorm",
        device: Device = "cuda",
        attn_input_format: str = "sbhd",
        name: str | None = None,
        qk_norm_type: str | None = None,
        qk_norm_eps: float = 1e-6,
        qk_norm_before_rope: bool = False,
        softmax_type: str = "vanilla",
    ) -> None:
        super().__init__()
        check_choice("layer_type", layer_type, ("encoder", "decoder"))
        check_probability("hidden_dropout", hidden_dropout)
        check_probability("drop_path_rate", drop_path_rate)
        moves_a_norm = apply_residual_connection_post_layernorm or output_layernorm
        if parallel_attention_mlp and (moves_a_norm or layer_type == "decoder"):
            raise ValueError(
                "parallel_attention_mlp cannot go with layer_type='decoder', output_layernorm or "
                "apply_residual_connection_post_layernorm"
            )
        if fuse_wgrad_accumulation and not fuse_qkv_params:
            raise ValueError("fuse_wgrad_accumulation needs fuse_qkv_params=True")
        self.name, self.layer_type, self.layer_number = name, layer_type, layer_number
        self.self_attn_mask_type, self.window_size = self_attn_mask_type, window_size
        self.bottom_right_diagonal, self.softcap = bottom_right_diagonal, softcap
        self.enc_dec_attn_mask_type = enc_dec_attn_mask_type
        self.enc_dec_window_size = enc_dec_window_size
        self.enc_dec_bottom_right_diagonal = enc_dec_bottom_right_diagonal
        self.apply_residual_connection_post_layernorm = apply_residual_connection_post_layernorm
        self.output_layernorm = output_layernorm
        self.parallel_attention_mlp = parallel_attention_mlp
        self.hidden_dropout, self.seq_length = hidden_dropout, seq_length
        self.attn_input_format, self.softmax_type = attn_input_format, softmax_type
        self.get_rng_state_tracker = get_rng_state_tracker

        every_block: dict[str, Any] = {
            "init_method": init_method,
            "output_layer_init_method": output_layer_init_method,
            "tp_group": tp_group,
            "tp_size": tp_size,
            "set_parallel_mode": set_parallel_mode,
            "sequence_parallel": sequence_parallel,
            "get_rng_state_tracker": get_rng_state_tracker,
            "fuse_wgrad_accumulation": fuse_wgrad_accumulation,
            "params_dtype": params_dtype,
            "device": device,
            "bias": bias,
            "return_bias": not parallel_attention_mlp,
            "normalization": normalization,
            "zero_centered_gamma": zero_centered_gamma,
            "return_layernorm_output": apply_residual_connection_post_layernorm,
        }
        new_attention = partial(
            MultiheadAttention,
            hidden_size,
            num_attention_heads,
            kv_channels,
            attention_dropout,
            layernorm_epsilon,
            layer_number=layer_number,
            num_gqa_groups=num_gqa_groups,
            fuse_qkv_params=fuse_qkv_params,
            qkv_weight_interleaved=qkv_weight_interleaved,
            rotary_pos_interleaved=rotary_pos_interleaved,
            qkv_format=attn_input_format,
            qk_norm_type=qk_norm_type,
            qk_norm_eps=qk_norm_eps,
            qk_norm_before_rope=qk_norm_before_rope,
            softmax_type=softmax_type,
            **every_block,
        )
        self.self_attention = new_attention(
            input_layernorm=not output_layernorm, name=name and f"{name}.self_attention"
        )
        self.tp_size = self.self_attention.tp_size
        self.sequence_parallel = self.self_attention.sequence_parallel
        self.kv_channels = self.self_attention.hidden_size_per_attention_head
        if layer_type == "decoder":
            self.inter_attention = new_attention(
                attn_mask_type=enc_dec_attn_mask_type,
                input_layernorm=True,
                attention_type="cross",
                name=name and f"{name}.inter_attention",
            )
        self.layernorm_mlp = LayerNormMLP(
            hidden_size,
            ffn_hidden_size,
            layernorm_epsilon,
            activation=activation,
            activation_params=activation_params,
            name=name and f"{name}.layernorm_mlp",
            **every_block,
        )
        self.drop_path = DropPath(drop_path_rate) if drop_path_rate else None
        if output_layernorm:
            self.layernorm = (LayerNorm if normalization == "LayerNorm" else RMSNorm)(
                hidden_size,
                layernorm_epsilon,
                self.sequence_parallel,
                params_dtype,
                zero_centered_gamma,
                device=device,
            )

    def set_tensor_parallel_group(self, tp_group: Any) -> None:
        """Give every part its process group, after the layer was built with only a `tp_size`.

        Args:
            tp_group: A group of `tp_size` processes. `None` means the default group.
        """
        for block in self._attention_blocks():
            block.set_tensor_parallel_group(tp_group)
        self.layernorm_mlp.set_tensor_parallel_group(tp_group)

    def set_context_parallel_group(
        self,
        cp_group: Any,
        cp_global_ranks: list[int] | None,
        cp_stream: Any,
        cp_comm_type: str = "p2p",
        load_balancing_strategy: CPLoadBalancingStrategy = CPLoadBalancingStrategy.DUAL_CHUNK_SWAP,
    ) -> None:
        """Pass the settings to `DotProductAttention`, which refuses a group of several ranks."""
        for block in self._attention_blocks():
            block.set_context_parallel_group(
                cp_group, cp_global_ranks, cp_stream, cp_comm_type, load_balancing_strategy
            )

    def reset_fp8_meta_tensors(self) -> None:
        """Start every linear layer's history of delayed scaling afresh."""
        for part in self.modules():
            if isinstance(part, ExtraStateModule):
                part.set_extra_state(None)

    def forward(
        self,
        hidden_states: Tensor,
        attention_mask: Tensor | None = None,
        self_attn_mask_type: str | None = None,
        window_size: Window | None = None,
        bottom_right_diagonal: bool | None = None,
        encoder_output: Tensor | None = None,
        enc_dec_attn_mask: TensorOrPair | None = None,
        enc_dec_attn_mask_type: str | None = None,
        enc_dec_window_size: Window | None = None,
        enc_dec_bottom_right_diagonal: bool | None = None,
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
    ) -> Tensor:
        """Apply the blocks in turn.

        Arguments that are not listed here are those of `MultiheadAttention.forward`. A setting
        that is `None` has the constructor's value. Rotary embedding, the bias and `softcap` apply
        to a decoder's cross attention too.

        Args:
            hidden_states: The input, laid out as `attn_input_format` says, or this rank's share of
                axis 0 under `sequence_parallel`.
            attention_mask: The mask of self-attention.
            encoder_output: What a decoder's cross attention reads, in the same format.
            enc_dec_attn_mask: The mask of that cross attention.
            inference_params: The cache of self-attention. Cross attention caches nothing.
            cu_seqlens_q: The bounds of the input's sequences.
            cu_seqlens_kv: The bounds of the sequences of `encoder_output`.

        Returns:
            A tensor of the input's shape.

        Raises:
            NotImplementedError: If a decoder has a cache, and its cross attention depends on the
                positions of the queries.
        """
        hidden_states = self._checked(hidden_states)
        if thd_attention_policies is None:
            self_attn_mask_type = given_or(self_attn_mask_type, self.self_attn_mask_type)
            window_size = given_or(window_size, self.window_size)
        both_attentions: dict[str, Any] = {
            "is_first_microbatch": is_first_microbatch,
            "checkpoint_core_attention": checkpoint_core_attention,
            "rotary_pos_emb": rotary_pos_emb,
            "core_attention_bias_type": core_attention_bias_type,
            "core_attention_bias": core_attention_bias,
            "alibi_slopes": alibi_slopes,
            "softcap": given_or(softcap, self.softcap),
            "cu_seqlens_q": cu_seqlens_q,
            "cu_seqlens_q_padded": cu_seqlens_q_padded,
        }
        attended = self.self_attention(
            hidden_states,
            attention_mask=attention_mask,
            attn_mask_type=self_attn_mask_type,
            window_size=window_size,
            bottom_right_diagonal=given_or(bottom_right_diagonal, self.bottom_right_diagonal),
            inference_params=inference_params,
            cu_seqlens_kv=cu_seqlens_q,
            cu_seqlens_kv_padded=cu_seqlens_q_padded,
            thd_attention_policies=thd_attention_policies,
            thd_attention_policy_dispatch=thd_attention_policy_dispatch,
            **both_attentions,
        )
        if self.parallel_attention_mlp:
            fed = self.layernorm_mlp(hidden_states, is_first_microbatch=is_first_microbatch)
            return self._join(hidden_states, (attended, fed), self.drop_path)
        hidden_states = self._join(hidden_states, attended, self.drop_path)

        if self.layer_type == "decoder":
            mask_type = given_or(enc_dec_attn_mask_type, self.enc_dec_attn_mask_type)
            window = given_or(enc_dec_window_size, self.enc_dec_window_size)
            corner = given_or(enc_dec_bottom_right_diagonal, self.enc_dec_bottom_right_diagonal)
            if inference_params is not None and (
                visibility(mask_type, window, corner).window != (-1, -1)
                or rotary_pos_emb is not None
                or core_attention_bias_type == "alibi"
            ):
                refuse(
                    "inference_params in a decoder whose cross attention has rotary_pos_emb, "
                    "ALiBi, a causal mask or a window"
                )
            attended = self.inter_attention(
                hidden_states,
                attention_mask=enc_dec_attn_mask,
                encoder_output=encoder_output,
                attn_mask_type=mask_type,
                window_size=window,
                bottom_right_diagonal=corner,
                cu_seqlens_kv=cu_seqlens_kv,
                cu_seqlens_kv_padded=cu_seqlens_kv_padded,
                **both_attentions,
            )
            hidden_states = self._join(hidden_states, attended, None)

        fed = self.layernorm_mlp(hidden_states, is_first_microbatch=is_first_microbatch)
        output = self._join(hidden_states, fed, self.drop_path)
        return self.layernorm(output) if self.output_layernorm else output

    def _attention_blocks(self) -> list[MultiheadAttention]:
        is_decoder = self.layer_type == "decoder"
        return [self.self_attention, self.inter_attention] if is_decoder else [self.self_attention]

    def _checked(self, hidden_states: Tensor) -> Tensor:
        """Return the input in the residual stream's dtype, once it is known to be usable."""
        check_floating("hidden_states", hidden_states)
        if self.sequence_parallel and self.seq_length is not None:
            share = self.seq_length // self.tp_size
            if len(hidden_states) != share:
                raise ValueError(
                    f"under sequence_parallel, hidden_states must hold this rank's {share} of "
                    f"seq_length's {self.seq_length} tokens along axis 0, not {len(hidden_states)}"
                )
        return hidden_states.to(autocast_dtype(hidden_states.device.type, hidden_states.dtype))

    def _join(
        self, block_input: Tensor, results: tuple[Tensor, ...], drop_path: DropPath | None
    ) -> Tensor:
        """Add a block's output and bias to its normalised input if it gave that, or its input."""
        output, bias, *normalized = results
        change = add_and_drop(output, bias, self.hidden_dropout, self.training)
        if drop_path is not None:
            change = drop_path(change)
        return (normalized[0] if normalized else block_input) + change
