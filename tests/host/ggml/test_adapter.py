"""What a model on lavapipe does not reach: refusals, failures, long calls and long queues."""

import ctypes
import json
import subprocess
from pathlib import Path

import llama_cpp
import numpy as np
from application import DEPS, FOLDER, call
from graph import Attention, attend_in_layers, ggml

# lavapipe compiles ggml's own kernel for minutes unless the heads are small.
UNEQUAL_HEADS = (2, 1, 32, 8, 1)


def attend(shape, times=1, sparse_keys=0):
    llama_cpp._logger.set_verbose(True)
    attention = Attention(*shape)
    ggml("flash_attn_ext_set_n_kv_max", attention.node, ctypes.c_int32(sparse_keys))
    attention.queue(times)
    attention.finish()


def test_a_call_that_attnkit_refuses_goes_to_ggml_and_is_logged_once():
    outcome = call(attend, UNEQUAL_HEADS, 3)
    assert outcome.counts() == (0, 3)
    assert outcome.log.count("attnkit: left to ggml: K and V differ") == 1
    assert "3 left: K and V differ" in outcome.log


def test_a_sparse_mask_stays_with_ggml():
    assert call(attend, (1, 1, 4096, 8), 1, 64).counts() == (0, 1)


def test_a_failure_to_plan_goes_to_ggml(tmp_path):
    entry = {"name": "none", "match": {"kind": "software"}}
    entry["disable"] = ["matrix", "subgroup", "portable"]
    (tmp_path / "tuning.json").write_text(json.dumps({"schema": 1, "entries": [entry]}))
    outcome = call(attend, (2, 1, 32, 8), ATTNKIT_TUNING_FILE=str(tmp_path / "tuning.json"))
    assert outcome.counts() == (0, 1)


def test_after_a_lack_of_memory_it_plans_again_ever_more_seldom(tmp_path):
    source, library = Path(__file__).with_name("scarce_memory.c"), tmp_path / "scarce_memory.so"
    options = ["-shared", "-fPIC", "-DFAILED_PLANS=3", f"-I{FOLDER}/prefix/include"]
    real = [FOLDER / "prefix/lib/libattnkit.so", f"-Wl,-rpath,{FOLDER}/prefix/lib"]
    subprocess.run(["cc", *options, source, *real, "-o", library], check=True)
    outcome = call(attend, (4, 1, 32, 8), 20, LD_PRELOAD=f"{DEPS}/lib/libstdc++.so.6:{library}")
    assert outcome.log.count("an attempt to plan") == 4  # at calls 0, 1, 3 and 7
    assert outcome.counts() == (13, 7)
    assert "7 left: params.size_bytes" in outcome.log


def attend_under_two_masks():
    early = np.tile(np.arange(1024) < 100, (4, 1))
    masks = [np.where(shown, 0, -np.inf).astype(np.float16) for shown in (early, early[:, ::-1])]
    attend_in_layers(masks, [0, 0, 1, 1, 0, (1, 0), 0, 0])


def test_layers_share_a_survey_only_while_the_mask_is_the_same():
    outcome = call(attend_under_two_masks)
    assert outcome.counts() == (14, 0)
    assert " 6 had the mask of the call before" in outcome.log


def test_only_a_short_call_takes_the_kernel_for_those():
    """lavapipe counts as two compute units."""
    assert " 1 took the kernel for short calls" in call(attend, (2, 1, 200, 32)).log
    for shape in (2, 1, 300, 32), (2, 2, 200, 32):
        outcome = call(attend, shape)
        assert outcome.counts() == (1, 0) and "took the kernel" not in outcome.log


def test_a_long_call_is_cut_into_submissions():
    outcome = call(attend, (8, 1024, 4096, 32))  # many slices long, whatever speed was learnt
    assert outcome.counts() == (1, 0)
    assert "more submissions kept long calls short" in outcome.log


def test_more_calls_are_queued_than_a_stream_holds():
    assert call(attend, (1, 1, 8, 32), 4200).counts() == (4200, 0)


def test_matrix_units_that_ggml_shuns_are_not_used():
    assert ": matrix" in call(attend, (1, 16, 32, 32)).log
    assert ": matrix" not in call(attend, (1, 16, 32, 32), GGML_VK_DISABLE_COOPMAT="1").log


def test_it_is_on_and_silent_by_default():
    assert "attnkit" not in call(attend, (1, 1, 8, 32), mode="").log
    assert "left to ggml" in call(attend, UNEQUAL_HEADS, mode="").log


def test_an_unknown_mode_is_named():
    assert 'GGML_ATTNKIT is "off"' in call(attend, (1, 1, 8, 32), mode="off").log
