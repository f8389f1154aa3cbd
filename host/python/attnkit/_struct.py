"""What the structs of _abi.py are made from."""

import ctypes
import operator
from ctypes import c_int32, c_int64, c_uint32, c_uint64
from typing import Any

from attnkit.errors import InvalidError


class Struct(ctypes.Structure):
    """Sets `struct_size`, leaves None at the default, and refuses what ctypes would wrap around."""

    def __init__(self, **values: Any) -> None:
        super().__init__(struct_size=ctypes.sizeof(self))
        kinds = {field[0]: field[1] for field in self._fields_}
        for name, value in values.items():
            if value is None:
                continue
            if kinds[name] in (c_int32, c_int64, c_uint32, c_uint64):
                value = _fit_integer(name, value, kinds[name])
            setattr(self, name, value)


def _fit_integer(name: str, value: Any, kind: Any) -> int:
    try:
        integer = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} is {value!r}; it must be an integer") from None
    if kind(integer).value != integer:
        raise InvalidError(f"{name} is {integer}, which is out of range")
    return integer


def fields(*runs: tuple[Any, str]) -> list[tuple[str, Any]]:
    """Each run is a type and the names of the neighbouring fields that have it."""
    return [(name, kind) for kind, names in runs for name in names.split()]
