"""A real model gives stock llama.cpp's results, and attnkit serves all its attention.

lavapipe is slow at ggml's matrix products. So only a few tokens run wholly on it, and for the whole
text the weights are on the CPU, while the caches and attention stay on the device.
"""

import ctypes
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import smollm
from application import DEPS, FOLDER, call
from graph import ggml
from llama_engine import Context, load_model

MODEL = FOLDER / "smollm.gguf"
LAYERS = 30
STEPS = 3  # single tokens, after the prompt
LOADED = "the model is loaded"


def read_texts(context, texts):
    prompt = len(texts[0]) - STEPS
    spans = [(0, prompt)] + [(at, at + 1) for at in range(prompt, prompt + STEPS)]
    parts = [context.logits([text[start:end] for text in texts], start) for start, end in spans]
    context.close()
    return np.concatenate(parts, axis=1)


def save_logits(path, texts, caches, whole, unified):
    """Each cache has a context and a thread of its own."""
    pattern = ctypes.create_string_buffer(b".")
    on_cpu = (ctypes.c_void_p * 4)(ctypes.addressof(pattern), ggml("backend_cpu_buffer_type"))
    model = load_model(str(MODEL), None if whole else ctypes.addressof(on_cpu))
    settings = {"n_seq_max": len(texts), "kv_unified": unified, "op_offload": False}
    contexts = [
        Context(model, cache, 512, n_threads=1, n_threads_batch=1, **settings) for cache in caches
    ]
    print(LOADED, file=sys.stderr, flush=True)
    with ThreadPoolExecutor() as threads:
        np.save(path, list(threads.map(read_texts, contexts, [texts] * len(caches))))


@pytest.fixture(scope="module")
def tokens():
    smollm.convert(MODEL)
    return smollm.tokens(MODEL)


def log_softmax(logits):
    shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def perplexity(logits, texts):
    following = np.array(texts)[:, 1:, None]
    return np.exp(-np.take_along_axis(log_softmax(logits[:, :-1]), following, -1).mean())


def divergence(logits, expected):
    """The mean Kullback-Leibler divergence of the next token."""
    ours, theirs = log_softmax(logits), log_softmax(expected)
    return (np.exp(theirs) * (theirs - ours)).sum(-1).mean()


def run_both(folder, texts, caches, whole=False, unified=False, **variables):
    """Gives the logits of attnkit and of stock, by cache, and their logs. The first is f16."""
    arguments = (texts, caches, whole, unified)
    stock = call(save_logits, str(folder / "stock"), *arguments, mode="0", **variables)
    assert "attnkit:" not in stock.log
    ours = call(save_logits, str(folder / "ours"), *arguments, **variables)
    assert ours.counts() == (len(caches) * LAYERS * (1 + STEPS), 0)
    loading, running = ours.log.split("attnkit: served")[0].split(LOADED)
    assert "attnkit: attention" in loading
    assert "attnkit:" not in running, "a token waited for a plan"

    logits, expected = np.load(folder / "ours.npy"), np.load(folder / "stock.npy")
    assert divergence(logits[0], expected[0]) < 2e-5
    assert np.abs(logits[0] - expected[0]).max() < 0.1
    assert perplexity(logits[0], texts) == pytest.approx(perplexity(expected[0], texts), rel=2e-3)
    return logits, expected, ours.log, stock.log


def test_contexts_with_different_caches_in_threads(tmp_path, tokens):
    logits, expected, *_ = run_both(tmp_path, [tokens], ["f16", "q8_0", "q5_1"])
    assert perplexity(logits[0], [tokens]) < 20, "the model was not converted right"
    # Rounding to a block magnifies any difference, so the measure is what the type itself costs.
    for ours, stock in zip(logits[1:], expected[1:], strict=True):
        assert divergence(ours, expected[0]) < 1.5 * divergence(stock, expected[0])
        assert perplexity(ours, [tokens]) == pytest.approx(perplexity(stock, [tokens]), rel=0.05)


@pytest.mark.parametrize("unified", [False, True])
def test_several_sequences(tmp_path, tokens, unified):
    run_both(tmp_path, [tokens[:24], tokens[30:54], tokens[60:84]], ["f16"], unified=unified)


def test_the_whole_model_on_a_device_gains_no_split(tmp_path, tokens):
    *_, ours, stock = run_both(tmp_path, [tokens[:8]], ["f16"], whole=True)
    assert set(re.findall(r"splits = (\d+)", ours + stock)) == {"2"}


def test_layers_on_two_devices(tmp_path, tokens):
    pattern = "share/vulkan/icd.d/lvp_icd*.json"
    drivers = [str(next(prefix.glob(pattern))) for prefix in (DEPS, Path("/usr"))]
    both = {"VK_DRIVER_FILES": ":".join(drivers), "GGML_VK_VISIBLE_DEVICES": "0,1"}
    *_, ours, _ = run_both(tmp_path, [tokens[:24]], ["f16"], **both)
    assert re.search(r"Vulkan0 KV buffer", ours) and re.search(r"Vulkan1 KV buffer", ours)
