"""ggml's own tests of the operation, against its CPU. ATTNKIT_ALL_GGML=1 runs every one."""

import os
import re

from application import FOLDER, run

# Small cases with every type and feature, chosen by their parameters.
SAMPLE = [
    r"^hsk=64,hsv=64,nh=4,nr23=\[4,3\],kv=512,nb=3,mask=1,sinks=1,max_bias=8",
    r"^hsk=64,hsv=64,nh=4,nr23=\[1,1\],kv=512,nb=32,mask=1,sinks=0,max_bias=0.*type_K=f16",
    r"^hsk=128,.*nr23=\[1,1\],kv=113,nb=1,mask=0,sinks=0,.*softcap=10.*prec=f32",
    r"^hsk=65,.*mask=1",
    r"^hsk=64,.*nb=2,.*type_K=f8_e4m3,type_V=f16",
    r"sinks=1.*mask_ne23",
]


def test_they_are_served_and_pass():
    chosen = [] if os.environ.get("ATTNKIT_ALL_GGML") else ["-p", "|".join(SAMPLE)]
    command = [str(FOLDER / "test-backend-ops"), "test", "-b", "Vulkan0", "-o", "FLASH_ATTN_EXT"]
    outcome = run(command + chosen, TEST_ARG_HARDWARE_CONCURRENCY="1")
    cases = re.findall(r"FLASH_ATTN_EXT\((.*)\): (.*)", outcome.output)
    for pattern in SAMPLE:
        assert any(re.search(pattern, parameters) for parameters, _ in cases), pattern
    served, left = outcome.counts()
    assert sum("OK" in verdict for _, verdict in cases) == served + left
    assert served >= 0.98 * len(cases)
