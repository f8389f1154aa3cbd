"""Calls reuse their buffers, and read large arrays in place where memory is unified."""

import gc

import numpy as np
import pytest
from formulas import attend, expect_close, heads, normal, softmax

import attnkit
from attnkit import _device, _memory

X = normal(0, 8, 100)


@pytest.fixture
def device():
    return attnkit.Device("opencl")


def test_a_loop_allocates_once(device):
    attnkit.softmax(X, device=device)
    first = device.stats()
    assert first.spare_bytes >= 2 * X.nbytes and first.allocated_bytes == 0
    for _ in range(3):
        expect_close(attnkit.softmax(X, device=device), softmax(X.astype(float)))
    assert device.stats() == first
    device.free_spare_memory()
    assert (device.stats().spare_bytes, device.stats().allocated_bytes) == (0, 0)


def test_a_result_is_not_reused_while_a_view_of_it_lives(device):
    view = attnkit.softmax(attnkit.to_device(X, device=device))[3]
    for _ in range(3):
        attnkit.softmax(-X, device=device)
    expect_close(view, softmax(X.astype(float))[3])


def test_a_result_that_was_collected_in_a_cycle_leaves_a_live_buffer(device):
    x = attnkit.to_device(X, device=device)
    cycle = [attnkit.softmax(x)]
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert device.stats().spare_bytes >= X.nbytes
    assert device.stats().allocated_bytes == X.nbytes
    expect_close(attnkit.softmax(x), softmax(X.astype(float)))


def test_spare_memory_is_bounded(device):
    device._memory._most_spare_bytes = 3 * X.nbytes
    x = attnkit.to_device(X, device=device)
    results = [attnkit.softmax(x) for _ in range(9)]
    del results
    assert 0 < device.stats().spare_bytes <= 3 * X.nbytes
    assert device.stats().allocated_bytes == X.nbytes


def test_spare_memory_goes_before_an_allocation_fails(device):
    attnkit.softmax(X, device=device)
    with pytest.raises(MemoryError):
        attnkit.empty((2**50,), device=device)
    assert device.stats().spare_bytes == 0


def test_a_call_that_timed_out_keeps_its_buffers(device, monkeypatch):
    def time_out(name, *arguments):
        call(name, *arguments)
        if name == "ak_stream_finish":
            raise attnkit.DeviceTimeoutError("too slow")

    call = _device.call
    with monkeypatch.context() as patch, pytest.raises(TimeoutError):
        patch.setattr(_device, "call", time_out)
        attnkit.softmax(X, device=device)
    assert device.stats().spare_bytes == 0
    attnkit.softmax(X, device=device)
    assert device.stats().allocated_bytes == 0


@pytest.mark.parametrize("api", ["opencl", "vulkan"])
def test_large_arrays_are_read_in_place(api):
    device = attnkit.Device(api)
    if device.info.kind != "software":
        pytest.skip("a GPU's driver may decline")
    q, room = heads(0, 1, 2, 1), heads(1, 2, 1, 2, 3000)
    k, v = room[..., :2000, :]
    expect_close(attnkit.attention(q, k, v, device=device), attend(q, k, v))
    k *= -1
    expect_close(attnkit.attention(q, k, v, device=device), attend(q, k, v))
    assert device.stats().spare_bytes < k.nbytes / 10
    assert not device._memory._loans


@pytest.mark.parametrize(
    "choose",
    [
        pytest.param(lambda a: (a, a), id="twice"),
        pytest.param(lambda a: (a[:, :, ::2], a[:, :, 1::2]), id="interleaved"),
        pytest.param(lambda a: (a[:, :, ::-1], a), id="reversed"),
        pytest.param(lambda a: (a.ravel()[1:-63].reshape(1, 2, -1, 32), a[:, :, 1:]), id="shifted"),
        pytest.param(lambda a: (np.broadcast_to(a[:, :1], a.shape), a.copy()), id="broadcast"),
    ],
)
def test_any_large_view_gives_the_right_result(choose):
    q, (k, v) = heads(0, 1, 2, 1), choose(heads(1, 1, 2, 1000))
    assert k.nbytes >= _memory._LEAST_BORROWED_BYTES
    expect_close(attnkit.attention(q, k, v), attend(q, k, v))
