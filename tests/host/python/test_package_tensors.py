"""Devices, tensors that stay on them, and how long both live."""

import gc
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from formulas import attend, expect_close, heads, normal

import attnkit


@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f2", "?", "<i4", ">i8"])
@pytest.mark.parametrize("shape", [(), (5,), (2, 0, 3), (2, 3, 1, 2, 3)])
def test_values_come_back(dtype: str, shape: tuple[int, ...]) -> None:
    values = np.asarray(3 * normal(0, *shape)).astype(dtype).T
    np.testing.assert_array_equal(attnkit.to_device(values).numpy(), values)


def test_bf16_rounds_as_pytorch_does() -> None:
    ties = np.array([0x3F808000, 0x3F818000, 0x7F7FFFFF, 0xFFFFFFFF, 0x7F800001], np.uint32)
    values = np.concatenate([normal(0, 99), ties.view(np.float32)])
    expected = torch.from_numpy(values).bfloat16().float().numpy()
    np.testing.assert_array_equal(attnkit.to_device(values, "bf16").numpy(), expected)


@pytest.mark.parametrize(
    "index", [1, np.s_[:, 1:3], np.s_[..., ::2], np.s_[-1, ..., 2], np.s_[1, 2, 3], np.s_[9:]]
)
def test_views_are_numpys(index: Any) -> None:
    values = normal(0, 3, 4, 5)
    tensor = attnkit.to_device(values)
    expect_close(tensor[index], values[index], 0)
    expect_close(tensor.transpose(1, 0, 2)[index], values.transpose(1, 0, 2)[index], 0)


def test_a_view_shares_memory() -> None:
    tensor = attnkit.zeros((2, 6), "f16")
    tensor[1].reshape(-1, 2)[1:].write([[1, 2], [3, 4]])
    assert tensor.numpy().tolist() == [[0] * 6, [0, 0, 1, 2, 3, 4]]


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda tensor: tensor[2], IndexError, "outside an axis of 2"),
        (lambda tensor: tensor[0, 0, 0], IndexError, "too many"),
        (lambda tensor: tensor[::-1], IndexError, "must be positive"),
        (lambda tensor: tensor[[0]], IndexError, "takes integers"),
        (lambda tensor: tensor.transpose(0, 0), ValueError, "no order"),
        (lambda tensor: tensor[:, :2].reshape(4), ValueError, "dense"),
        (lambda tensor: tensor.write(np.zeros(3)), ValueError, r"shape \(3,\)"),
        (pickle.dumps, TypeError, "cannot be copied or pickled"),
        (lambda _: attnkit.to_device(np.zeros(2)), TypeError, "float64.*astype"),
        (lambda _: attnkit.to_device([2**31]), ValueError, "2147483648"),
        (lambda _: attnkit.empty((2, -1)), ValueError, "negative"),
        (lambda _: attnkit.empty((2, 40), "q8_0"), ValueError, "multiple of 32"),
        (lambda _: attnkit.empty((2**50,)), MemoryError, "largest allocation"),
        (lambda _: attnkit.empty((2**62,)), ValueError, "out of range"),
        (lambda _: attnkit.Device("no such card"), attnkit.NoDeviceError, "no such card"),
    ],
)
def test_misuse_names_its_cause(action: Any, error: type[Exception], message: str) -> None:
    with pytest.raises(error, match=message):
        action(attnkit.zeros((2, 3)))


def test_the_default_device_is_listed() -> None:
    chosen = attnkit.default_device().info
    assert (chosen.id, chosen.name) in [(info.id, info.name) for info in attnkit.devices()]
    assert chosen.choice_reason


def test_running_on_the_cpu_is_said_or_refused(caplog: pytest.LogCaptureFixture) -> None:
    if attnkit.Device().info.kind != "software":
        pytest.skip("this machine has a GPU")
    assert "runs on the CPU" in caplog.text
    with pytest.raises(attnkit.NoDeviceError):
        attnkit.Device(require_gpu=True)


def test_only_an_old_compiler_is_complained_of(caplog: pytest.LogCaptureFixture) -> None:
    a = normal(0, 16, 16).astype(np.float16)
    for info in (
        one for one in attnkit.devices() if one.api == "vulkan" and not one.unusable_reason
    ):
        caplog.clear()
        device, reason = attnkit.Device(info.id), ""
        for rows in (1, 16):
            attnkit.matmul(a[:rows], a, device=device)
        try:
            attnkit.matmul(a, a, device=device, variant="matrix")
        except attnkit.UnsupportedError as error:
            reason = str(error)
        is_the_cause = "too old" in reason and "driver lacks" not in reason
        assert caplog.text.count("micromamba") == is_the_cause


def test_a_devices_file_is_read(tmp_path: Path) -> None:
    (path := tmp_path / "mes périphériques.json").write_text("{")
    with pytest.raises(ValueError, match="périphériques"):
        attnkit.Device(devices_file=path)


def test_memory_lives_as_long_as_its_last_view() -> None:
    device = attnkit.Device("opencl")
    view = attnkit.to_device(np.arange(1000, dtype=np.float32), device=device)[998:]
    attnkit.zeros((5000,), device=device)
    assert device.stats().allocated_bytes == 4000
    with pytest.raises(ValueError, match="mask is on another Device"):
        attnkit.softmax(attnkit.zeros((2,)), mask=view)
    del device
    gc.collect()
    expect_close(attnkit.softmax(view), [1 / (1 + np.e), 1 / (1 + 1 / np.e)])


def test_threads_share_a_device() -> None:
    def run(seed: int) -> None:
        q, k = heads(seed, 1, 2, 1), heads(seed + 100, 1, 2, 300 + seed)
        expect_close(attnkit.attention(q, k, k), attend(q, k, k))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, range(24)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_is_refused_instead_of_hanging() -> None:
    tensor = attnkit.zeros((4,))

    def use() -> None:
        with pytest.raises(NotImplementedError, match="spawn"):
            attnkit.softmax(tensor)
        with pytest.raises(NotImplementedError, match="forked"):
            attnkit.Device(tensor.device.info.api)

    child = multiprocessing.get_context("fork").Process(target=use, daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0
