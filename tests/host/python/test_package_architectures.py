"""Every architecture of transformers gives `eager`'s result under attnkit, or is refused.

A seeded sample runs by default. ATTNKIT_ALL_ARCHITECTURES=1 runs them all.
"""

import os
import random
from typing import Any
from unittest import mock

import pytest
import tiny_models
import torch

import attnkit.transformers

pytestmark = pytest.mark.filterwarnings("ignore")

LIMIT = 1e-5  # of an output's largest element, or of 1
ARCHITECTURES = tiny_models.list_architectures()
# These must work: they edit their masks, or their layers' `is_causal` is not what they do.
WORKING = ["splinter", "pegasus_x", "deepseek_v4", "nemotron_asr_streaming_encoder"]
# These must be refused: they attend by themselves, pick their layers from a table, or never attend.
REFUSED = ["deberta-v2", "gpt_neo", "mamba", "resnet"]
OTHERS = sorted(ARCHITECTURES.keys() - {*WORKING, *REFUSED})
if not os.environ.get("ATTNKIT_ALL_ARCHITECTURES"):
    OTHERS = random.Random(0).sample(OTHERS, 80)


def find_reference(model_type: str) -> tuple[Any, dict[str, Any]]:
    """`eager`, unless its outputs are NaN, which leaves `sdpa` to judge."""
    model, cases = tiny_models.find_reference(ARCHITECTURES[model_type])
    if model._supports_sdpa and any(one.isnan().any() for _, out in cases.values() for one in out):
        model.set_attn_implementation("sdpa")
        cases = {name: (one, tiny_models.run(model, one)) for name, (one, _) in cases.items()}
    return model, cases


def compare(eager: Any, cases: dict[str, Any]) -> None:
    model = tiny_models.build(type(eager), eager.config, "attnkit")
    model.load_state_dict(eager.state_dict())
    real = attnkit.transformers._broadcast_attention
    for name, (batch, expected) in cases.items():
        with mock.patch.object(attnkit.transformers, real.__name__, wraps=real) as counted:
            found = tiny_models.run(model, batch)
        assert counted.called, f"{name}: accepted, but attnkit was never called"
        assert expected, f"{name}: there is nothing to compare"
        for ours, theirs in zip(found, expected, strict=True):
            sizes = theirs[theirs.abs() < 1e30].abs()
            limit = LIMIT * max([1, *([sizes.max().item()] if sizes.numel() else [])])
            torch.testing.assert_close(
                ours, theirs, rtol=0, atol=limit, equal_nan=True, msg=f"{name}: {{}}".format
            )


@pytest.mark.parametrize("model_type", WORKING)
def test_it_gives_eagers_result(model_type: str) -> None:
    eager, cases = find_reference(model_type)
    assert cases.keys() >= {"unpadded", "left", "right"}
    assert all(one.isfinite().all() for _, outputs in cases.values() for one in outputs)
    compare(eager, cases)


@pytest.mark.parametrize("model_type", REFUSED)
def test_it_is_refused(model_type: str) -> None:
    eager, _ = find_reference(model_type)
    with pytest.raises(attnkit.UnsupportedError, match="AttentionInterface"):
        tiny_models.build(type(eager), eager.config, "attnkit")
    with pytest.raises(attnkit.UnsupportedError, match=type(eager).__name__):
        eager.set_attn_implementation("attnkit")
    assert eager.config._attn_implementation == "eager"


@pytest.mark.parametrize("model_type", OTHERS)
def test_it_gives_eagers_result_or_is_refused(model_type: str, record_property: Any) -> None:
    try:
        reference = find_reference(model_type)
    except LookupError as error:
        pytest.skip(f"no tiny {model_type} runs under eager: {error}")
    try:
        compare(*reference)
    except attnkit.UnsupportedError as error:
        record_property("refused", str(error))
