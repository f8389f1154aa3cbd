"""A device's memory. Allocating takes longer than most kernels run, so calls reuse theirs."""

import contextlib
import threading
import weakref
from typing import NamedTuple

from attnkit import _abi
from attnkit._dtypes import Array
from attnkit._library import Handle
from attnkit.errors import OutOfMemoryError, UnsupportedError

_MOST_SPARE_BUFFERS = 32
_MOST_SPARE_BYTES = 1 << 30
_MOST_SPARE_SHARE = 16  # one part in so many of the device's memory
_LEAST_BORROWED_BYTES = 1 << 16  # a smaller array is copied sooner than a driver takes it
_MOST_BORROWED_SPREAD = 4  # a driver pins the gaps too


class _Spare(NamedTuple):
    size_bytes: int
    handle: Handle


class Lease:
    """A buffer that goes back to its Memory with its last reference."""

    __slots__ = ("_memory", "_spare")

    def __init__(self, memory: "Memory", spare: _Spare) -> None:
        self._memory, self._spare = memory, spare
        memory._leased.add(spare)

    @property
    def address(self) -> int:
        return self._spare.handle.address

    def __del__(self) -> None:
        self._memory._take_back(self._spare)


class Loan:
    """A buffer that is an array's own memory."""

    def __init__(self, handle: Handle, array: Array, addresses: range) -> None:
        self._handle, self._array, self.addresses = handle, array, addresses

    @property
    def address(self) -> int:
        return self._handle.address


Buffer = Handle | Lease | Loan


class Memory:
    """The spare buffers have no lock, because a Lease may end at any moment of any thread. Each
    change is one operation on a collection, and may find that another has come first."""

    def __init__(self, device: Handle, info: _abi.ak_device_info) -> None:
        self._device = device
        self._most_spare_bytes = min(_MOST_SPARE_BYTES, info.memory_bytes // _MOST_SPARE_SHARE)
        self._spares: list[_Spare] = []  # the oldest first
        # Were a Lease the only holder, the collector of cycles would destroy its buffer before
        # the Lease gave it back.
        self._leased: set[_Spare] = set()
        self._is_unified = bool(info.flags & _abi.AK_DEVICE_UNIFIED_MEMORY)
        self._loans: weakref.WeakSet[Loan] = weakref.WeakSet()
        self._loans_lock = threading.Lock()

    @property
    def spare_bytes(self) -> int:
        return sum([spare.size_bytes for spare in self._spares[:]])

    def free_spares(self) -> None:
        self._spares.clear()

    def _create(self, **params: int) -> Handle:
        given = _abi.ak_buffer_params(**params)
        return Handle("ak_buffer_create", "ak_buffer_destroy", self._device, given)

    def allocate(self, size_bytes: int) -> Handle:
        """A buffer that is freed with its last reference."""
        with contextlib.suppress(OutOfMemoryError):
            return self._create(size_bytes=size_bytes)
        self.free_spares()
        return self._create(size_bytes=size_bytes)

    def lease(self, size_bytes: int) -> Handle | Lease:
        """A buffer that may have been used before, and be up to an eighth larger."""
        unit = 1 << max(size_bytes.bit_length() - 4, 8)
        rounded = -(-size_bytes // unit) * unit
        if rounded > self._most_spare_bytes:
            return self.allocate(size_bytes)
        for spare in self._spares[::-1]:
            if spare.size_bytes == rounded:
                try:
                    self._spares.remove(spare)
                except ValueError:
                    continue
                return Lease(self, spare)
        return Lease(self, _Spare(rounded, self.allocate(rounded)))

    def borrow(self, array: Array) -> Loan | None:
        """The array's memory from its first element to its last, if kernels can read it there."""
        if not self._is_unified or array.nbytes < _LEAST_BORROWED_BYTES:
            return None
        start, steps = array.ctypes.data, array.strides
        if start % 16 or steps[-1] != array.itemsize or any(s < 0 or s % steps[-1] for s in steps):
            return None
        reach = array.itemsize + sum((n - 1) * s for n, s in zip(array.shape, steps, strict=True))
        if reach % 4 or reach > _MOST_BORROWED_SPREAD * array.nbytes:
            return None
        wanted = range(start, start + reach)
        with self._loans_lock:
            if any(
                start < one.addresses.stop and one.addresses.start < wanted.stop
                for one in self._loans
            ):
                return None
            try:
                handle = self._create(flags=_abi.AK_BUFFER_BORROWED, size_bytes=reach, data=start)
            except (UnsupportedError, OutOfMemoryError):
                return None
            self._loans.add(loan := Loan(handle, array, wanted))
        return loan

    def _take_back(self, spare: _Spare) -> None:
        self._leased.discard(spare)
        self._spares.append(spare)
        while len(self._spares) > _MOST_SPARE_BUFFERS or self.spare_bytes > self._most_spare_bytes:
            del self._spares[:1]
