"""Devices, each with its stream, its workspace and the plans made so far."""

import ctypes
import math
import os
import threading
import uuid
import weakref
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from attnkit import _abi
from attnkit._library import Handle, call, forward_log, logger, to_bytes, to_text
from attnkit._memory import Memory
from attnkit._struct import Struct
from attnkit.errors import DeviceTimeoutError, InvalidError

_MAX_PLANS = 256
_APIS = {_abi.AK_API_VULKAN: "vulkan", _abi.AK_API_OPENCL: "opencl"}
_KINDS = {
    _abi.AK_DEVICE_DISCRETE: "discrete",
    _abi.AK_DEVICE_INTEGRATED: "integrated",
    _abi.AK_DEVICE_SOFTWARE: "software",
}


@dataclass(frozen=True)
class DeviceInfo:
    """One device as one API shows it."""

    id: str  # a selector, such as "vulkan:1"
    name: str
    api: str  # "vulkan" or "opencl"
    kind: str  # "discrete", "integrated", "software" or "other"
    driver: str
    memory_bytes: int
    unusable_reason: str | None
    choice_reason: str | None  # of an open device


@dataclass(frozen=True)
class DeviceStats:
    program_count: int  # compiled, or loaded from the cache, since the device was opened
    plan_count: int  # made since then
    allocated_bytes: int  # in tensors and the workspace
    peak_allocated_bytes: int  # spare memory included
    spare_bytes: int  # kept for the next calls


class _Plan(NamedTuple):
    handle: Handle
    workspace_bytes: int


def _read_info(info: _abi.ak_device_info) -> DeviceInfo:
    return DeviceInfo(
        id=to_text(info.id),
        name=to_text(info.name),
        api=_APIS[info.api],
        kind=_KINDS.get(info.kind, "other"),
        driver=to_text(info.driver),
        memory_bytes=info.memory_bytes,
        unusable_reason=info.unusable_reason and to_text(info.unusable_reason),
        choice_reason=info.choice_reason and to_text(info.choice_reason),
    )


def _create_context(**params: object) -> Handle:
    given = _abi.ak_context_params(log=forward_log, **params)
    return Handle("ak_context_create", "ak_context_destroy", None, given)


def devices() -> list[DeviceInfo]:
    """Lists every device that a driver reports, unusable and software ones too."""
    context = _create_context()
    count, info = ctypes.c_uint32(), _abi.ak_device_info()
    call("ak_context_count_devices", context.address, count)
    found = []
    for index in range(count.value):
        call("ak_context_get_device_info", context.address, index, info)
        found.append(_read_info(info))
    return found


class Device:
    """An open device. Threads may share it; their calls take turns.

    `selector` is "auto", "vulkan", "opencl", an id such as "vulkan:1", or part of a name. A
    software device is taken when no GPU matches, unless `require_gpu` is set. `timeout` is the
    longest wait for the driver, in seconds. The device closes with its last reference.
    """

    def __init__(
        self,
        selector: str = "auto",
        *,
        require_gpu: bool = False,
        cache_dir: str | os.PathLike[str] | None = None,
        devices_file: str | os.PathLike[str] | None = None,
        disabled_variants: Sequence[str] = (),
        timeout: float | None = None,
    ) -> None:
        names = [disabled_variants] if isinstance(disabled_variants, str) else disabled_variants
        context = _create_context(
            flags=0 if require_gpu else _abi.AK_CONTEXT_ALLOW_SOFTWARE,
            cache_dir=to_bytes("cache_dir", cache_dir),
            devices_file=to_bytes("devices_file", devices_file),
            disabled_variants=to_bytes("disabled_variants", ",".join(names) or None),
            timeout_ms=None if timeout is None else math.ceil(1000 * timeout),
        )
        wanted = to_bytes("selector", selector)
        self._handle = Handle("ak_device_open", "ak_device_close", context, wanted)
        self._stream = Handle("ak_stream_create", "ak_stream_destroy", self._handle, None)
        self._key = uuid.uuid4().hex  # stands for it in a graph of PyTorch's
        _open_devices[self._key] = self
        self._lock = threading.Lock()
        self._plans: OrderedDict[tuple[str, bytes, str | None], _Plan] = OrderedDict()
        self._plan_count = 0
        self._has_advised = False
        self._workspace: Handle | None = None
        self._workspace_bytes = 0

        info = _abi.ak_device_info()
        call("ak_device_get_info", self._handle.address, info)
        self.info = _read_info(info)
        self._memory = Memory(self._handle, info)
        if selector == "auto" and self.info.kind == "software":
            logger.warning("attnkit found no usable GPU, and runs on the CPU: %s", self.info.name)

    def __repr__(self) -> str:
        return f"<attnkit.Device {self.info.id}: {self.info.name}>"

    def stats(self) -> DeviceStats:
        stats = _abi.ak_device_stats()
        call("ak_device_get_stats", self._handle.address, stats)
        spare = self._memory.spare_bytes
        return DeviceStats(
            stats.program_count,
            self._plan_count,
            stats.allocated_bytes - spare,
            stats.peak_allocated_bytes,
            spare,
        )

    def free_spare_memory(self) -> None:
        """Gives the driver what was kept for the next calls, as when another library needs it."""
        self._memory.free_spares()

    def _advise(self, passed_over: str) -> None:
        """Says once that only the build keeps a call from the device's matrix units."""
        if not self._has_advised and "matrix: this build's glslang" in passed_over:
            self._has_advised = True
            logger.warning(
                "attnkit runs slower than it could, until it is installed again: %s", passed_over
            )

    def _find_plan(self, operation: str, desc: Struct, variant: str | None) -> _Plan:
        key = (operation, bytes(desc), variant)
        if key not in self._plans:
            options = _abi.ak_plan_options(variant=to_bytes("variant", variant))
            handle = Handle(f"ak_{operation}_plan", "ak_plan_destroy", self._handle, desc, options)
            info = _abi.ak_plan_info()
            call("ak_plan_get_info", handle.address, info)
            self._advise(to_text(info.passed_over))
            self._plans[key] = _Plan(handle, info.workspace_bytes)
            self._plan_count += 1
            if len(self._plans) > _MAX_PLANS:
                self._plans.popitem(last=False)
        self._plans.move_to_end(key)
        return self._plans[key]

    def _find_workspace(self, size_bytes: int) -> Handle:
        if self._workspace is None or size_bytes > self._workspace_bytes:
            self._workspace = None  # so that the old one and the new are never held together
            self._workspace = self._memory.allocate(size_bytes)
            self._workspace_bytes = size_bytes
        return self._workspace

    def _run(self, operation: str, desc: Struct, args: Struct, variant: str | None) -> None:
        """Runs one call to its end, so that any buffer may be read or freed afterwards."""
        stream = self._stream.address
        with self._lock:
            plan = self._find_plan(operation, desc, variant)
            if plan.workspace_bytes:
                args.workspace = self._find_workspace(plan.workspace_bytes).address
            try:
                call(f"ak_{operation}_run", stream, plan.handle.address, args)
            finally:
                self._finish(stream, args)

    def _finish(self, stream: int, args: Struct) -> None:
        try:
            call("ak_stream_finish", stream)
        except DeviceTimeoutError:
            _unfinished.setdefault(self._key, []).append(args)
            raise
        _unfinished.pop(self._key, None)


# By device, the calls that timed out and may still be running. Their memory must stay theirs.
_unfinished: dict[str, list[Struct]] = {}
_default: Device | None = None
_default_lock = threading.Lock()
_open_devices: weakref.WeakValueDictionary[str, Device] = weakref.WeakValueDictionary()


def _renew_default_lock() -> None:
    """The thread that held it at a fork is not in the child."""
    global _default_lock
    _default_lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_default_lock)


def default_device() -> Device:
    """The device of calls that name none: $ATTNKIT_DEVICE or "auto", opened at first use."""
    global _default
    with _default_lock:
        if _default is None:
            _default = Device(os.environ.get("ATTNKIT_DEVICE") or "auto")
        return _default


def find_device(key: str | None) -> Device:
    """The device with this key, or the default for None."""
    device = default_device() if key is None else _open_devices.get(key)
    if device is None:
        raise InvalidError(
            "this graph was traced with a device= that is not open in this process; "
            "trace it without one, and it runs on the default device"
        )
    return device


def set_default_device(device: Device | str) -> Device:
    """Makes a device, or the one that a selector opens, the default."""
    global _default
    chosen = device if isinstance(device, Device) else Device(device)
    with _default_lock:
        _default = chosen
    return chosen
