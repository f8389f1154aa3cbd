"""Prints what an environment has installed, and a known answer from the package in it."""

from importlib import metadata

import numpy as np

import attnkit

assert attnkit.__version__ == metadata.version("attnkit")
q = np.zeros((1, 1, 2, 32), np.float32)
v = np.broadcast_to(np.arange(5, dtype=np.float32)[:, None], (1, 1, 5, 32))
means = attnkit.attention(q, v, v, causal=True)[0, 0, :, 0]
names = sorted(distribution.name for distribution in metadata.distributions())
print(f"{' '.join(names)}: {means.round(5).tolist()}")
