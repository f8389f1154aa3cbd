"""What a model on lavapipe does not reach: refusals, failures, long calls and long queues."""

import ctypes
import json

import llama_cpp
from application import call
from graph import Attention, ggml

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
