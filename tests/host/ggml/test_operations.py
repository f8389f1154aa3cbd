"""ggml's own tests of the operations, against its CPU. ATTNKIT_ALL_GGML=1 runs every one."""

import os
import re

from application import FOLDER, run

# Small cases with every type and feature, chosen by their parameters.
ATTENTION_SAMPLE = [
    r"^hsk=64,hsv=64,nh=4,nr23=\[4,3\],kv=512,nb=3,mask=1,sinks=1,max_bias=8",
    r"^hsk=64,hsv=64,nh=4,nr23=\[1,1\],kv=512,nb=32,mask=1,sinks=0,max_bias=0.*type_K=f16",
    r"^hsk=128,.*nr23=\[1,1\],kv=113,nb=1,mask=0,sinks=0,.*softcap=10.*prec=f32",
    r"^hsk=65,.*mask=1",
    r"^hsk=64,.*nb=2,.*type_K=f8_e4m3,type_V=f16",
    r"sinks=1.*mask_ne23",
]
# Saved states, a gate for each channel, shared heads and several sequences. The last takes the scan.
DELTA_SAMPLE = [
    r"head_count=16,head_size=32,n_seq_tokens=37,",
    r"head_size=64,n_seq_tokens=127,n_seqs=2,",
    r"head_size=128,n_seq_tokens=65,n_seqs=2,v_repeat=2,permuted=1,kda=1",
    r"head_size=16,n_seq_tokens=2,",
]


def run_cases(operation, sample):
    """Gives the outcome and the number of cases. All that the device supports have passed."""
    chosen = [] if os.environ.get("ATTNKIT_ALL_GGML") else ["-p", "|".join(sample)]
    command = [str(FOLDER / "test-backend-ops"), "test", "-b", "Vulkan0", "-o", operation]
    outcome = run(command + chosen, TEST_ARG_HARDWARE_CONCURRENCY="1")
    cases = re.findall(operation + r"\((.*)\): (.*)", outcome.output)
    for pattern in sample:
        assert any(re.search(pattern, parameters) for parameters, _ in cases), pattern
    assert sum("OK" in verdict for _, verdict in cases) == sum(outcome.counts())
    return outcome, len(cases)


def test_attention_is_served_and_passes():
    outcome, count = run_cases("FLASH_ATTN_EXT", ATTENTION_SAMPLE)
    assert outcome.counts()[0] >= 0.98 * count


def test_the_delta_rule_is_served_and_passes():
    outcome, _ = run_cases("GATED_DELTA_NET", DELTA_SAMPLE)
    served, left = outcome.counts()
    assert served >= len(DELTA_SAMPLE)
    assert left == 0 or f" {left} left: ggml has matrix units" in outcome.log
