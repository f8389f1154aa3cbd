"""llama.cpp's C interface, through llama-cpp-python, as the benchmark and the tests need it."""

import ctypes
from collections.abc import Sequence

import gguf
import llama_cpp as llama
import numpy as np
from numpy.typing import NDArray


def load_model(path: str, overrides: int | None = None) -> int:
    """With every layer on the GPUs. `overrides` is the address of `tensor_buft_overrides`."""
    llama.llama_backend_init()
    params = llama.llama_model_default_params()
    params.n_gpu_layers = 999
    params.tensor_buft_overrides = overrides
    model = llama.llama_model_load_from_file(path.encode(), params)
    if not model:
        raise RuntimeError(f"llama.cpp cannot load {path}")
    return model


class Context:
    """`cache` is a type such as "q8_0". `settings` are fields of llama_context_params."""

    def __init__(self, model: int, cache: str, length: int, **settings: int) -> None:
        params = llama.llama_context_default_params()
        params.n_ctx = length
        params.type_k = params.type_v = gguf.GGMLQuantizationType[cache.upper()]
        for name, value in settings.items():
            setattr(params, name, value)
        self.handle = llama.llama_init_from_model(model, params)
        if not self.handle:
            raise RuntimeError(f"llama.cpp cannot make a context with a {cache} cache")
        self.memory = llama.llama_get_memory(self.handle)
        self.vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
        self.batch = llama.llama_batch_init(params.n_batch, 0, 1)

    def prepare(self, sequences: Sequence[Sequence[int]], position: int, every: bool) -> None:
        """Fills the batch. It asks for the logits of every token, or of each sequence's last."""
        batch, row = self.batch, 0
        for sequence, tokens in enumerate(sequences):
            for index, token in enumerate(tokens):
                batch.token[row], batch.pos[row] = token, position + index
                batch.n_seq_id[row], batch.seq_id[row][0] = 1, sequence
                batch.logits[row] = every or index == len(tokens) - 1
                row += 1
        batch.n_tokens = row

    def decode(self) -> None:
        if status := llama.llama_decode(self.handle, self.batch):
            raise RuntimeError(f"llama_decode gave {status}")
        llama.llama_synchronize(self.handle)

    def logits(self, sequences: Sequence[Sequence[int]], position: int) -> NDArray[np.float32]:
        """Runs sequences of one length, and gives (sequences, tokens, vocabulary)."""
        self.prepare(sequences, position, every=True)
        self.decode()
        shape = (len(sequences), len(sequences[0]), self.vocabulary)
        start = ctypes.cast(llama.llama_get_logits(self.handle), ctypes.POINTER(ctypes.c_float))
        return np.ctypeslib.as_array(start, shape).copy()

    def close(self) -> None:
        llama.llama_batch_free(self.batch)
        llama.llama_free(self.handle)
