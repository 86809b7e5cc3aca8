"""The C functions that machine code calls, such as `sinf`.

LLVM adds these calls as it generates code, and aborts the process over a name that it cannot find.
So each is read from the object file and found here, before LLVM is given the file.
"""

import ctypes
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

import llvmlite.binding as llvm

_ELF_MAGIC, _ELF_SYMBOL_TABLE = b"\x7fELF", 2
_MACH_O_SYMBOL_TABLE, _MACH_O_UNDEFINED = 2, 1


def resolve_symbols(code: bytes) -> None:
    """Tell LLVM where each function that an object file calls is, or raise LookupError."""
    for name in undefined_symbols(code):
        llvm.add_symbol(name, _address(name))


def undefined_symbols(code: bytes) -> set[str]:
    """Return the C names that a 64-bit object file needs. It is ELF, on Windows too, or Mach-O."""
    is_elf = code.startswith(_ELF_MAGIC)
    starts = _undefined_in_elf(code) if is_elf else _undefined_in_mach_o(code)
    names = (code[start : code.index(0, start)].decode() for start in starts)
    return {name if is_elf else name.removeprefix("_") for name in names if name}


def _undefined_in_elf(code: bytes) -> Iterator[int]:
    """Yield where each name starts."""
    first, size, count = struct.unpack_from("<40xQ10xHH", code)
    sections = [struct.unpack_from("<4xI16xQQI", code, first + i * size) for i in range(count)]
    for kind, start, length, names_section in sections:
        if kind == _ELF_SYMBOL_TABLE:
            for name, section in struct.iter_unpack("<I2xH16x", code[start : start + length]):
                if not section:
                    yield sections[names_section][1] + name


def _undefined_in_mach_o(code: bytes) -> Iterator[int]:
    """Yield where each name starts."""
    place, (commands,) = 32, struct.unpack_from("<16xI", code)
    for _ in range(commands):
        command, size = struct.unpack_from("<II", code, place)
        if command == _MACH_O_SYMBOL_TABLE:
            start, count, names = struct.unpack_from("<8xIII", code, place)
            for name, kind in struct.iter_unpack("<IB11x", code[start : start + 16 * count]):
                if kind == _MACH_O_UNDEFINED:
                    yield names + name
        place += size


@cache
def _address(name: str) -> int:
    for library in ("ucrtbase", "kernel32", "ntdll") if sys.platform == "win32" else (None,):
        with suppress(AttributeError):
            return int(ctypes.cast(ctypes.CDLL(library)[name], ctypes.c_void_p).value or 0)
    raise LookupError(f"this system's C library has no {name}")
