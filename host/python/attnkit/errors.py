"""The library's failures. Each is also the built-in exception that fits it."""


class Error(Exception):
    """Any failure that attnkit reports."""


class InvalidError(Error, ValueError):
    """An argument breaks a rule. Unless it is an OutOfRangeError, nothing was written."""


class OutOfRangeError(InvalidError):
    """A kernel met a length, page number, position or target that is out of range.

    The rest of the call was carried out, and the device stays usable.
    """


class UnsupportedError(Error, NotImplementedError):
    """A valid request that attnkit, this device or this variant cannot serve."""


class OutOfMemoryError(Error, MemoryError):
    """The device or the host has no room."""


class CompileError(Error, RuntimeError):
    """A kernel failed to build, or failed its self-test."""


class NoDeviceError(Error, RuntimeError):
    """No usable device matches the selector."""


class DeviceTimeoutError(Error, TimeoutError):
    """The device did not answer in time."""


class DeviceLostError(Error, RuntimeError):
    """The driver failed; open the device again."""


class FileError(Error, OSError):
    """A file could not be read or written."""
