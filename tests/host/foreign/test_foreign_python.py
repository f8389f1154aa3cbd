"""`check --kernel` and `bench --kernel` on Python functions."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from planted import BUGS

HERE = Path(__file__).parent
PLANTED, BACKENDS = HERE / "planted.py", HERE / "backends.py"
EVERYTHING = bool(os.environ.get("ATTNKIT_ALL_KERNELS"))

# The one case that shows a bug. The sweep runs them all.
SHOWN_BY = {
    "edges/kernel-causal": "no_causal sees_next misses_itself",
    "edges/kernel-large-scores": "no_maximum",
    "edges/kernel-negative-scores": "maximum_from_zero",
    "edges/kernel-long-sums": "f16_accumulator",
    "edges/kernel-needles-batch": "first_batch_only",
    "edges/kernel-scores-below*": "finite_causal_mask",
    "edges/kernel-rows-far-apart": "maximum_of_all_rows",
    "edges/kernel-higher-scores-ahead": "maximum_before_mask",
    "edges/kernel-needles-bf16": "f16_scores",
    "guards/transposed-views": "ignores_strides",
    "guards/*-differ": "no_shape_check",
}


@pytest.fixture(autouse=True)
def _surroundings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ATTNKIT_PYTHON", sys.executable)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")


def run(*arguments):
    words = [os.environ["ATTNKIT"], *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, check=False)


def judge(kernel, *options, status=0, command="check"):
    done = run(command, "--kernel", kernel, "--json", "-", *options)
    assert done.returncode == status, done.stderr
    return {case["name"]: case for case in json.loads(done.stdout)["cases"]}


def test_a_square_kernel_passes_and_gets_needles_and_closed_forms():
    cases = judge(f"{PLANTED}:right")
    for name in ("needles-129x255", "needles-17x7-causal", "very-negative-scores", "sum-stalls"):
        assert cases[f"edges/{name}"]["status"] == "pass"
        assert cases[f"edges/{name}"]["note"].startswith("fitted to")
    assert "ValueError: q, k and v must be alike" in cases["edges/kernel-head-32"]["reason"]
    assert cases["backward/plain"]["status"] == "skip"
    assert cases["guards/three-axes"]["note"] == "refused"
    assert not Path("attnkit-failures").exists()


def test_type_head_size_and_length_are_fitted_together():
    case = judge(f"{PLANTED}:picky", "--filter", "edges/needles-33x17")["edges/needles-33x17"]
    assert (case["status"], case["note"]) == ("pass", "fitted to f32 1x2x128x128")


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught_and_named(bug):
    shown_by = [name for name, bugs in SHOWN_BY.items() if bug in bugs.split()]
    options = [] if EVERYTHING else ["--filter", (shown_by or ["edges/kernel-plain"])[0]]
    kinds = [
        case.get("cause_kind") for case in judge(f"{PLANTED}:{bug}", *options, status=1).values()
    ]
    assert not BUGS[bug] or BUGS[bug] in kinds


def test_a_failure_is_shrunk_saved_and_repeated():
    options = ["--filter", "edges/kernel-plain", "--save", "my cases", "--junit", "report.xml"]
    case = judge(f"{PLANTED}:stale_out", *options, status=1)["edges/kernel-plain"]
    assert Path(case["saved"]).stat().st_size < 50_000
    failure = ElementTree.parse("report.xml").find(".//failure").text
    assert "a missing rescale" in failure
    saved_command = shlex.split(failure.split("results: ")[1].splitlines()[0])
    for command in (saved_command, shlex.split(case["reproduce"])):
        again = run(*command[1:])
        assert again.returncode == 1 and "a missing rescale" in again.stdout


def test_a_kernel_that_takes_nothing_gives_status_3():
    cases = judge(f"{PLANTED}:declines", "--filter", "*head-*", status=3)
    assert {case["status"] for case in cases.values()} == {"skip"}


def test_a_crash_a_hang_and_an_exception_cost_one_case_each():
    cases = judge(f"{PLANTED}:unruly", "--filter", "edges/kernel-*", "--timeout", "8", status=4)
    errors = {name: case["reason"] for name, case in cases.items() if case["status"] == "error"}
    assert "SIGABRT" in errors.pop("edges/kernel-ragged")
    assert "no progress" in errors.pop("edges/kernel-one-token")
    assert "KeyError: 'tile' (planted.py:" in errors.pop("edges/kernel-needles-batch")
    assert not errors and cases["edges/kernel-needles-1100"]["status"] == "pass"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--kernel", "absent.py:f"], "there is no file absent.py"),
        (["--kernel", f"{PLANTED}:wrong"], "no function wrong; it has attend, right"),
        (["--kernel", "mine.py:f"], "its parameter tile is unknown"),
        (["--kernel", "broken.py:f"], "No module named 'absent'"),
        (["--kernel", "mine.py"], "FILE.py:NAME"),
        (["--kernel", "sdpa:fast"], "no backend fast; it has math, flash"),
        (["--kernel", "ggml:absent.so"], "absent.so"),
        (["--kernel", "mine.py:f", "--variant", "portable"], "--variant cannot go with --kernel"),
        (["--tensors", "cpu"], "--tensors needs --kernel"),
    ],
)
def test_bad_input_names_its_cause(arguments, words):
    Path("mine.py").write_text("def f(q, k, v, tile): ...")
    Path("broken.py").write_text("import absent")
    for command in ("check", "bench"):
        done = run(command, *arguments)
        assert done.returncode == 2 and words in done.stderr


@pytest.mark.parametrize("backend", ["math", "flash", "heads_last", *(["sdpa"] * EVERYTHING)])
def test_pytorchs_kernels_pass_with_their_gradients(backend):
    # One right kernel meets every case, so that none asks for what a kernel is not told of.
    whole = EVERYTHING or backend == "math"
    kernel = f"{'sdpa' if backend in ('math', 'flash') else BACKENDS}:{backend}"
    cases = judge(kernel, "--tensors", "cpu", *([] if whole else ["--filter", "*/more-*"]))
    assert cases["backward/more-keys"]["status"] == "pass"
    assert (cases["features/more-keys"]["note"] is None) == (backend == "heads_last")


def test_a_scale_folded_into_q_is_no_fault():
    cases = judge(
        f"{BACKENDS}:scales_early", "--tensors", "cpu", "--filter", "*/needles-25?x257-causal"
    )
    assert "q is scaled and rounded to f16" in cases["edges/needles-257x257-causal"]["note"]


def test_an_autograd_function_may_scale_k_on_the_way_back():
    (case,) = judge(
        f"{BACKENDS}:ScalesOnTheWayBack.apply",
        "--tensors",
        "cpu",
        "--filter",
        "backward/very-negative-scores",
    ).values()
    assert "gradients come from scores of 16-bit precision" in case["note"]


def test_sdpa_itself_passes_the_guards():
    cases = judge(f"{BACKENDS}:sdpa", "--suite", "guards", "--tensors", "cpu")
    assert {case["status"] for case in cases.values()} == {"pass"}


def test_a_wrong_gradient_is_named():
    case = judge(f"{BACKENDS}:halves_dk", "--filter", "backward/plain", status=1)["backward/plain"]
    assert "dk is 0.5 times" in case["cause"]


def test_bench_times_only_what_passed_beside_its_rivals():
    options = ["--shape", "1,2,160,64", "--causal", "--repeats", "3"]
    (case,) = judge(f"{PLANTED}:right", *options, "--html", "page.html", command="bench").values()
    rivals = [case["baseline"], *case["peers"]]
    assert [one["name"].split()[0] for one in rivals] == ["materialised", "SDPA", "attnkit"]
    assert all(one["ms"] > 0 for one in [case, *rivals])
    assert case["baseline"]["peak_bytes"] > 2 * 160 * 160 * 4
    assert "SDPA on the CPU" in Path("page.html").read_text()
    (case,) = judge(f"{PLANTED}:stale_sum", *options, command="bench", status=1).values()
    assert (case["status"], case["ms"]) == ("fail", None)


@pytest.mark.parametrize(
    "words", ["cutlassF: no kernel found to launch!", "(*bias): last dimension must be contiguous"]
)
def test_pytorchs_words_for_what_it_cannot_do_decline_a_case(words):
    Path("mine.py").write_text(f"def attend(q, k, v):\n    raise RuntimeError({words!r})\n")
    cases = judge("mine.py:attend", "--filter", "edges/kernel-ragged", status=3)
    assert [case["status"] for case in cases.values()] == ["skip"]


def test_a_function_with_gates_is_judged_as_the_delta_rule():
    cases = judge(f"{HERE / 'delta_kernels.py'}:right")
    assert {name.split("/")[0] for name in cases} == {"delta-rule"}
    assert {case["status"] for case in cases.values()} == {"pass"}
    cases = judge(f"{HERE / 'delta_kernels.py'}:narrow", "--filter", "*/length-96")
    assert cases["delta-rule/length-96"]["note"] == "fitted to f32 1x2x96x64"
    timed = ["--filter", "delta-rule/f16-32x16x512", "--repeats", "3", "--skip", "baseline"]
    cases = judge(f"{HERE / 'delta_kernels.py'}:right", *timed, command="bench")
    assert cases["delta-rule/f16-32x16x512"]["ms"] > 0


def test_a_wrong_delta_rule_is_explained_and_saved():
    kernel = f"{HERE / 'delta_kernels.py'}:transposes"
    done = run("check", "--kernel", kernel, "--filter", "delta-rule/length-7")
    assert done.returncode == 1 and "the state is transposed" in done.stdout + done.stderr
    saved = ["delta-rule", "attnkit-failures/delta-rule-length-7.safetensors", "--layout", "bshd"]
    assert run("verify", *saved, "--normalize").returncode == 1
    assert run("verify", *saved, "--normalize", "--transposed-state").returncode == 0
