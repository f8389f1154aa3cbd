"""attn_implementation="attnkit", and the example that checks a model."""

import copy
from pathlib import Path
from typing import Any
from unittest import mock

import pytest
import torch
import transformers
from formulas import HEAD_SIZE, heads, normal

import attnkit.check_model
import attnkit.transformers

SMALL: dict[str, Any] = {
    "vocab_size": 64,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": HEAD_SIZE,
    "initializer_range": 0.2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": None,
}
TOKENS = torch.randint(1, 64, (2, 20), generator=torch.Generator().manual_seed(0))
PADDING = (torch.arange(20) >= torch.tensor([[0], [6]])).long()


def make_pair(config: Any, other: str, auto: Any = transformers.AutoModelForCausalLM) -> list[Any]:
    models = []
    for implementation in ("attnkit", other):
        torch.manual_seed(0)
        own = copy.deepcopy(config)
        models.append(auto.from_config(own, attn_implementation=implementation).eval())
    return models


@pytest.fixture
def run_example() -> Any:
    yield attnkit.check_model.main
    transformers.AttentionInterface.register("attnkit", attnkit.transformers.attention_forward)


@pytest.mark.parametrize(
    "model", ["distilbert/distilgpt2", "cross-encoder/ms-marco-MiniLM-L6-v2", "random-modernbert"]
)
def test_the_example_passes(run_example: Any, model: str) -> None:
    assert run_example([model]) == 0


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda mask: mask.amax(-2, keepdim=True), id="no window"),
        pytest.param(lambda mask: mask.minimum(mask.roll(1, -2)), id="window short by one"),
        pytest.param(lambda mask: mask[1:], id="no padding"),
    ],
)
def test_the_example_notices_a_wrong_mask(
    run_example: Any, monkeypatch: pytest.MonkeyPatch, spoil: Any
) -> None:
    right = attnkit.transformers._broadcast_attention
    monkeypatch.setattr(
        attnkit.transformers,
        "_broadcast_attention",
        lambda q, k, v, mask, **options: right(q, k, v, spoil(mask), **options),
    )
    assert run_example(["random-modernbert"]) == 1


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("rows", [1, 2], ids=["alone", "padded"])
def test_generation_with_grouped_heads(cache: str, rows: int) -> None:
    found, expected = (
        model.generate(
            TOKENS[:rows],
            attention_mask=PADDING[:rows],
            max_new_tokens=8,
            cache_implementation=cache,
            output_logits=True,
            return_dict_in_generate=True,
        )
        for model in make_pair(transformers.LlamaConfig(**SMALL), "eager")
    )
    torch.testing.assert_close(found.logits, expected.logits, rtol=1e-4, atol=1e-4)


def test_training_with_sinks_and_a_window() -> None:
    config = transformers.GptOssConfig(
        **SMALL, sliding_window=5, num_local_experts=2, num_experts_per_tok=2
    )
    gradients = []
    for model in make_pair(config, "eager"):
        model.train()(TOKENS, labels=TOKENS).loss.backward()
        gradients.append({name: value.grad for name, value in model.named_parameters()})
    assert any(name.endswith("sinks") for name in gradients[0])
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-5)


@torch.no_grad()
def test_a_softcap() -> None:
    config = transformers.Gemma2Config(
        **SMALL, attn_logit_softcapping=1.0, layer_types=["full_attention"] * 2
    )
    found, expected = (model(TOKENS).logits for model in make_pair(config, "eager"))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


CLASSICS: dict[str, tuple[Any, Any]] = {
    "gpt2": (
        transformers.GPT2Config(vocab_size=64, n_embd=2 * HEAD_SIZE, n_head=2, n_layer=1),
        transformers.AutoModelForCausalLM,
    ),
    "bert": (
        transformers.BertConfig(
            vocab_size=64,
            hidden_size=2 * HEAD_SIZE,
            num_hidden_layers=1,
            num_attention_heads=2,
            intermediate_size=32,
        ),
        transformers.AutoModelForMaskedLM,
    ),
    "t5": (
        transformers.T5Config(
            vocab_size=64,
            d_model=32,
            d_kv=HEAD_SIZE,
            d_ff=32,
            num_layers=1,
            num_heads=2,
            decoder_start_token_id=0,
        ),
        transformers.AutoModelForSeq2SeqLM,
    ),
}


def fine_tune(model: Any, steps: int) -> list[float]:
    optimiser, losses = torch.optim.SGD(model.parameters(), lr=0.1), []
    for _ in range(steps):
        optimiser.zero_grad()
        loss = model(input_ids=TOKENS, attention_mask=PADDING, labels=TOKENS).loss
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


@pytest.mark.parametrize("name", CLASSICS)
def test_training_matches_eager_with_dropout_off(name: str) -> None:
    config, auto = CLASSICS[name]
    models = make_pair(config, "eager", auto)
    torch.testing.assert_close(*(fine_tune(one, 4) for one in models), rtol=1e-4, atol=1e-4)
    gradients = [{key: value.grad for key, value in one.named_parameters()} for one in models]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", CLASSICS)
def test_a_model_fine_tunes_with_its_own_dropout(name: str) -> None:
    config, auto = CLASSICS[name]
    model, _ = make_pair(config, "eager", auto)
    real = attnkit.transformers._broadcast_attention
    with mock.patch.object(attnkit.transformers, real.__name__, wraps=real) as spy:
        losses = fine_tune(model.train(), 12)
    assert {call.kwargs["dropout_p"] for call in spy.call_args_list} == {0.1}
    assert max(losses[-3:]) < min(losses[:3])


@torch.no_grad()
def test_dropout_is_off_for_inference_whatever_the_model_passes() -> None:
    q = torch.from_numpy(heads(0, 1, 2, 20))
    out, _ = attnkit.transformers.attention_forward(torch.nn.Module().eval(), q, q, q, None, 0.5)
    expected = torch.nn.functional.scaled_dot_product_attention(q, q, q)
    torch.testing.assert_close(out, expected.transpose(1, 2))


def test_attention_weights_are_refused() -> None:
    model, _ = make_pair(transformers.LlamaConfig(**SMALL), "eager")
    with pytest.raises(NotImplementedError, match="output_attentions"):
        model(TOKENS, output_attentions=True)


@torch.no_grad()
def test_an_unpadded_prompt_sends_no_mask() -> None:
    model, _ = make_pair(transformers.LlamaConfig(**SMALL), "eager")
    real = attnkit.transformers._broadcast_attention
    with mock.patch.object(attnkit.transformers, real.__name__, wraps=real) as spy:
        model(TOKENS)
    assert [call.args[3] for call in spy.call_args_list] == [None, None]


@torch.no_grad()
def test_a_model_compiles_as_one_graph_and_exports() -> None:
    model, eager = make_pair(transformers.LlamaConfig(**SMALL, use_cache=False), "eager")
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    exported = torch.export.export(model, (TOKENS,), {"attention_mask": PADDING**0}).module()
    expected = eager(TOKENS, attention_mask=PADDING).logits
    for one in (compiled, exported):
        found = one(TOKENS, attention_mask=PADDING).logits
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_a_built_model_switches() -> None:
    _, model = make_pair(transformers.LlamaConfig(**SMALL), "eager")
    model.set_attn_implementation("attnkit")
    with pytest.raises(NotImplementedError, match="attnkit keeps no attention weights"):
        model(TOKENS, output_attentions=True)


def test_a_part_that_never_attends_is_no_reason_to_refuse() -> None:
    backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1])
    sizes: Any = dict.fromkeys(["encoder_layers", "decoder_layers", "num_queries"], 1)
    config = transformers.DetrConfig(backbone_config=backbone, encoder_attention_heads=8, **sizes)
    models = make_pair(config, "eager", transformers.AutoModel)
    image = torch.from_numpy(normal(0, 1, 3, 32, 32))
    found, expected = (model(image).last_hidden_state for model in models)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    with pytest.raises(NotImplementedError, match="DetrModel"):
        transformers.AutoModel.from_config(
            config, attn_implementation={"": "eager", "backbone_config": "attnkit"}
        )


def test_a_saved_model_that_attends_by_itself_is_refused(tmp_path: Path) -> None:
    config = transformers.BloomConfig(vocab_size=64, hidden_size=32, n_layer=1)
    transformers.BloomModel(config).save_pretrained(tmp_path)
    with pytest.raises(NotImplementedError, match="BloomModel"):
        transformers.AutoModel.from_pretrained(tmp_path, attn_implementation="attnkit")
