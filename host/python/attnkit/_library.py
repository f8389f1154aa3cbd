"""Loads libattnkit, turns its statuses into exceptions, and owns its handles."""

import ctypes
import functools
import logging
import os
import sys
import threading
import weakref
from pathlib import Path
from typing import Any

from attnkit import _abi, errors

logger = logging.getLogger("attnkit")

_LIBRARY_FILES = {"win32": "bin/attnkit.dll", "darwin": "lib/libattnkit.0.dylib"}

_ERRORS: dict[int, type[errors.Error]] = {
    _abi.AK_ERROR_INVALID: errors.InvalidError,
    _abi.AK_ERROR_UNSUPPORTED: errors.UnsupportedError,
    _abi.AK_ERROR_OUT_OF_MEMORY: errors.OutOfMemoryError,
    _abi.AK_ERROR_COMPILE: errors.CompileError,
    _abi.AK_ERROR_SELF_TEST: errors.CompileError,
    _abi.AK_ERROR_NO_DEVICE: errors.NoDeviceError,
    _abi.AK_ERROR_TIMEOUT: errors.DeviceTimeoutError,
    _abi.AK_ERROR_DEVICE_LOST: errors.DeviceLostError,
    _abi.AK_ERROR_IO: errors.FileError,
    _abi.AK_ERROR_OUT_OF_RANGE: errors.OutOfRangeError,
}

_LOG_LEVELS = {
    _abi.AK_LOG_ERROR: logging.ERROR,
    _abi.AK_LOG_WARNING: logging.WARNING,
    _abi.AK_LOG_INFO: logging.INFO,
}


def find_native(relative_path: str) -> Path:
    """Finds a file of the C build. An editable install keeps those in a second folder."""
    for folder in sys.modules["attnkit"].__path__:
        if (path := Path(folder, "_native", relative_path)).is_file():
            return path
    raise ImportError(
        f"the attnkit package in {Path(__file__).parent} has no {relative_path}. "
        "Install it with pip, which builds the C library."
    )


def _load_newest_cxx_runtime() -> None:
    """A process gets one libstdc++, the first that is asked for. A conda environment's packages
    need its own, and the system's drivers need the system's; the newer one serves both."""

    def read_version(path: Path) -> list[int]:
        return [int(part) for part in path.resolve().name.split(".") if part.isdigit()]

    own = Path(sys.base_prefix, "lib/libstdc++.so.6")
    folders = ("lib", "lib64", "lib/*-linux-gnu")
    system = (path for one in folders for path in Path("/usr").glob(f"{one}/{own.name}"))
    if own.exists() and all(read_version(own) >= read_version(path) for path in system):
        ctypes.CDLL(str(own))


def _load() -> ctypes.CDLL:
    path = os.environ.get("ATTNKIT_LIBRARY") or find_native(
        _LIBRARY_FILES.get(sys.platform, "lib/libattnkit.so.0")
    )
    try:
        _load_newest_cxx_runtime()
        loaded = ctypes.CDLL(str(path))
        for name, (result, *parameters) in _abi.FUNCTIONS.items():
            function = getattr(loaded, name)
            function.restype, function.argtypes = result, parameters
    except (OSError, AttributeError) as error:
        raise ImportError(f"attnkit's C library, {path}, cannot be used: {error}") from error
    return loaded


library = _load()


def to_text(value: bytes) -> str:
    return value.decode(errors="replace")


def to_bytes(name: str, value: str | os.PathLike[str] | None) -> bytes | None:
    if value is None:
        return None
    encoded = os.fsencode(value)
    if b"\0" in encoded:
        raise errors.InvalidError(f"{name} is {value!r}; it must not hold a zero byte")
    return encoded


@_abi.ak_log_callback
def forward_log(_user: int | None, level: int, message: bytes) -> None:
    logger.log(_LOG_LEVELS.get(level, logging.DEBUG), "%s", to_text(message))


class _Thread(threading.local):
    # A list while the thread is in the library. The garbage collector may then run in the log
    # callback, which must not call the library, so what it releases waits here.
    postponed: list[functools.partial[None]] | None = None


_thread = _Thread()


def call(name: str, *arguments: Any) -> None:
    """Calls a function that returns a status. Other Python threads run meanwhile."""
    postponed = _thread.postponed = []
    try:
        if status := getattr(library, name)(*arguments):
            raise _ERRORS.get(status, errors.Error)(to_text(library.ak_last_error()))
    finally:
        _thread.postponed = None
        for release in postponed:
            release()


def _release(destroy: str, address: int, process: int, parent: "Handle | None") -> None:
    if _thread.postponed is not None:
        _thread.postponed.append(functools.partial(_release, destroy, address, process, parent))
    elif process == os.getpid():
        getattr(library, destroy)(address)


class Handle:
    """An object of the library. It is destroyed with its last reference, and before its parent."""

    def __init__(self, create: str, destroy: str, parent: "Handle | None", *arguments: Any) -> None:
        created = ctypes.c_void_p()
        call(create, *([parent.address] if parent else []), *arguments, created)
        self._address = created.value or 0
        self._process = os.getpid()
        release = functools.partial(_release, destroy, self._address, self._process, parent)
        finalizer: Any = weakref.finalize(self, release)
        # Exit handlers and daemon threads may still be using it.
        finalizer.atexit = False

    @property
    def address(self) -> int:
        if self._process != os.getpid():
            raise errors.UnsupportedError(
                "the device was opened before this process was forked, and drivers do not survive "
                'that; use multiprocessing\'s "spawn" method'
            )
        return self._address

    def __reduce__(self) -> Any:
        raise TypeError("a device or a tensor on it cannot be copied or pickled; use .numpy()")
