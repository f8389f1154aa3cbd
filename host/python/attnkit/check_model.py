"""Checks a Hugging Face model before use: its logits under attnkit against those under eager.

The batch is one short text and one long one, so that padding is tested too. MODEL is a name on the
hub, a folder, or "random-modernbert" for a small untrained model with a sliding window.
The exit status is 0 when every model passes, 1 when one does not, and 2 when one cannot be run.
"""

import argparse
import sys
from typing import Any
from unittest import mock

import torch
import transformers

import attnkit.transformers

LIMIT = 0.1
TEXTS = [
    "A short text.",
    "The ferry left before dawn, and by the time the fog had lifted the passengers could see the "
    "whole coast: the lighthouse, the fishing boats coming home, and behind them the hills, still "
    "dark. Nobody spoke until the cook came up with a pot of coffee and asked who had taken the "
    "last of the bread, and then everybody spoke at once.",
]

Batch = dict[str, torch.Tensor]


def make_modernbert(implementation: str, dtype: torch.dtype) -> tuple[Any, Batch]:
    """Its tokens are bytes. Its weights are large enough for a wrong window to move the logits."""
    config = transformers.ModernBertConfig(
        vocab_size=256,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=3,
        num_attention_heads=2,
        local_attention=16,
        initializer_range=0.2,
        pad_token_id=0,
        bos_token_id=0,
        eos_token_id=0,
        cls_token_id=0,
        sep_token_id=0,
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForMaskedLM.from_config(
        config, attn_implementation=implementation, dtype=dtype
    )
    rows = [torch.tensor(list(text.encode())) for text in TEXTS]
    tokens = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
    return model, {"input_ids": tokens, "attention_mask": (tokens != 0).long()}


def load(name: str, implementation: str, dtype: torch.dtype) -> tuple[Any, Batch]:
    if name == "random-modernbert":
        return make_modernbert(implementation, dtype)
    architectures = transformers.AutoConfig.from_pretrained(name).architectures or [""]
    if not hasattr(transformers, architectures[0]):
        raise ValueError("its configuration names no architecture that transformers has")
    model = getattr(transformers, architectures[0]).from_pretrained(
        name, attn_implementation=implementation, dtype=dtype
    )
    # Padding on the left, as generation has it, leaves a causal model rows that see no key.
    side = "left" if model.can_generate() else "right"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side=side)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    batch = dict(tokenizer(TEXTS, padding=True, return_tensors="pt"))
    if model.config.is_encoder_decoder:
        batch["decoder_input_ids"] = batch["input_ids"]
    return model, batch


@torch.no_grad()
def find_logits(name: str, implementation: str, dtype: torch.dtype) -> tuple[torch.Tensor, Batch]:
    model, batch = load(name, implementation, dtype)
    logits = getattr(model.eval()(**batch), "logits", None)
    if logits is None:
        raise ValueError(f"{type(model).__name__} gives no logits")
    return logits.float(), batch


def largest_difference(first: torch.Tensor, second: torch.Tensor, batch: Batch) -> float:
    """Leaves out the logits at padding, which mean nothing."""
    differences = (first - second).abs()
    if differences.dim() == 3:
        differences = differences[batch["attention_mask"].bool()]
    return float(differences.max())


def check(name: str, dtype: torch.dtype) -> bool:
    expected, batch = find_logits(name, "eager", dtype)
    counted = mock.Mock(wraps=attnkit.transformers.attention_forward)
    transformers.AttentionInterface.register("attnkit", counted)
    logits, _ = find_logits(name, "attnkit", dtype)

    worst, is_finite = largest_difference(logits, expected, batch), bool(logits.isfinite().all())
    passed = counted.call_count > 0 and is_finite and worst <= LIMIT
    print(
        f"{'pass' if passed else 'FAIL'}  {name}: {counted.call_count} attention calls, "
        f"logits {'finite' if is_finite else 'NOT finite'}, "
        f"largest difference {worst:.2g} (limit {LIMIT})"
    )
    if not passed and dtype != torch.float32:
        noise = largest_difference(expected, find_logits(name, "eager", torch.float32)[0], batch)
        print(f"      for scale: eager in this type is {noise:.2g} from eager in float32")
    return passed


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", metavar="MODEL", nargs="+")
    parser.add_argument("--dtype", choices=["float32", "float16", "bfloat16"], default="float32")
    options = parser.parse_args(arguments)
    status = 0
    for name in options.models:
        try:
            status = max(status, 0 if check(name, getattr(torch, options.dtype)) else 1)
        except (OSError, ValueError, attnkit.Error) as error:
            print(f"{name} cannot be checked: {error}", file=sys.stderr)
            status = 2
    return status


if __name__ == "__main__":
    sys.exit(main())
