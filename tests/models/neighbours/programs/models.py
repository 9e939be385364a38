"""transformers' and diffusers' models give with flash_attn and xformers what they give without.

Its arguments name the checks to make. It prints the backends that ran the attention.
"""

import copy
import sys
from functools import partial

import start  # noqa: F401
import torch
import transformers
from torch.testing import assert_close

import compat

FLASH = "flash_attention_2"
SMALL = {
    "vocab_size": 50,
    "hidden_size": 64,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "pad_token_id": 0,
    "initializer_range": 0.2,
}
backends = set()


def with_ours(action):
    with compat.trace() as trace:
        result = action()
    used = {call.backend for call in trace.calls if call.op == "attention"}
    assert used, "our attention was not called"
    backends.update(used)
    return result


def both(config, implementation=FLASH):
    build = transformers.AutoModelForCausalLM.from_config
    eager = build(copy.deepcopy(config), attn_implementation="eager")
    flash = build(config, attn_implementation=implementation)
    flash.load_state_dict(eager.state_dict())
    return eager.cuda(), flash.cuda()


def same_logits_and_gradients(config, implementation=FLASH):
    eager, flash = both(config, implementation)
    tokens, mask = torch.randint(1, 50, (2, 13)).cuda(), torch.ones(2, 13).long().cuda()
    for padding in (0, 5):
        mask[0, :padding] = 0

        def step(model):
            logits = model(tokens, attention_mask=mask).logits[mask.bool()]
            return logits, torch.autograd.grad(logits.sin().mean(), [*model.parameters()])

        assert_close(with_ours(lambda: step(flash)), step(eager), atol=1e-4, rtol=1e-4)


def window():
    same_logits_and_gradients(transformers.MistralConfig(sliding_window=4, **SMALL))


def cap():
    options = {"attn_logit_softcapping": 0.7, "sliding_window": 4, "query_pre_attn_scalar": 9}
    same_logits_and_gradients(transformers.Gemma2Config(**options, **SMALL))


def release_3():
    config = transformers.MistralConfig(sliding_window=4, **SMALL)
    same_logits_and_gradients(config, "flash_attention_3")


def packed():
    eager, flash = both(transformers.LlamaConfig(**SMALL))
    tokens, lengths = torch.randint(1, 50, (1, 12)).cuda(), [5, 1, 6]
    places = torch.cat([torch.arange(length) for length in lengths])[None].cuda()
    logits = with_ours(lambda: flash(tokens, position_ids=places, use_cache=False).logits)
    apart = [eager(part).logits for part in tokens.split(lengths, 1)]
    assert_close(logits, torch.cat(apart, 1), atol=1e-4, rtol=1e-4)


def pretrained():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    prompts = ["The capital of France is", "One, two, three, four, five, six, seven,", "Hello"]
    batch = tokenizer(prompts, padding=True, return_tensors="pt").to("cuda")
    model = transformers.AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32, attn_implementation=FLASH
    ).cuda()
    tokens = with_ours(lambda: model.generate(**batch, max_new_tokens=8, do_sample=False))
    assert "Paris" in tokenizer.decode(tokens[0])
    model.set_attn_implementation("eager")
    assert tokens.tolist() == model.generate(**batch, max_new_tokens=8, do_sample=False).tolist()
    model.set_attn_implementation(FLASH)


def continuous_batching():
    """It turns to flash attention by itself, if it finds that and the model has 16 bits."""
    eager, _ = both(transformers.LlamaConfig(**SMALL))
    prompts, model = [[5, 6, 7], [8, 9, 10, 11, 12]], eager.half().eval()
    options = transformers.GenerationConfig(max_new_tokens=4, do_sample=False, eos_token_id=-1)
    expected = [model.generate(torch.tensor([each]).cuda(), options)[0, -4:] for each in prompts]
    sizes = transformers.ContinuousBatchingConfig(num_blocks=8, max_batch_tokens=16)
    results = with_ours(lambda: model.generate_batch(prompts, options, sizes, progress_bar=False))
    assert [each.generated_tokens for each in results.values()] == [x.tolist() for x in expected]


def same_after(switch, model, *inputs, **options):
    def step():
        out = model(*inputs, **options).sample
        return out, torch.autograd.grad(out.sin().mean(), [*model.parameters()], allow_unused=True)

    expected = step()
    switch()
    assert_close(with_ours(step), expected, atol=1e-4, rtol=1e-4)


def diffusion():
    import diffusers

    assert diffusers.utils.is_xformers_available()
    unet = diffusers.UNet2DConditionModel(
        block_out_channels=[8],
        down_block_types=["CrossAttnDownBlock2D"],
        up_block_types=["CrossAttnUpBlock2D"],
        layers_per_block=1,
        norm_num_groups=2,
        cross_attention_dim=6,
        attention_head_dim=2,
    )
    mask, text = torch.tensor([[1, 1, 0], [1, 1, 1]]), torch.randn(2, 3, 6)
    switch = unet.enable_xformers_memory_efficient_attention
    same_after(switch, unet, torch.randn(2, 4, 4, 4), 3, text, encoder_attention_mask=mask)

    sizes = {"text_dim": 6, "freq_dim": 8, "ffn_dim": 8, "num_layers": 1}
    wan = diffusers.WanTransformer3DModel(num_attention_heads=2, attention_head_dim=12, **sizes)
    inputs = torch.randn(2, 16, 2, 4, 4), torch.tensor([3, 5]), text
    same_after(wan.enable_xformers_memory_efficient_attention, wan, *inputs)
    for name in ("flash", "flash_varlen"):
        wan.set_attention_backend("native")
        same_after(partial(wan.set_attention_backend, name), wan, *inputs)


torch.manual_seed(0)
for check in sys.argv[1:]:
    globals()[check]()
print(*sorted(backends))
