"""The C functions that compiled code calls, on this system and in the object files of others."""

import ctypes
import math

import llvmlite.binding as llvm
import pytest

from rlkit.execution.native import jit
from rlkit.execution.native.symbols import undefined_symbols

CALLS = """
declare double @{}(double)
define double @KERNEL(double %x) nounwind {{
  %y = call double @{}(double %x)
  %z = frem double %y, 1.5
  ret double %z
}}
"""


def calling(name):
    return CALLS.format(name, name)


@pytest.mark.parametrize(
    "triple",
    [
        "x86_64-unknown-linux-gnu",
        "aarch64-unknown-linux-gnu",
        "x86_64-pc-windows-msvc-elf",
        "x86_64-apple-darwin",
        "arm64-apple-darwin",
    ],
)
def test_the_calls_that_llvm_adds_are_found_in_every_systems_object_files(triple):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(codemodel="large", jit=True)
    code = machine.emit_object(llvm.parse_assembly(calling("_own_name")))
    assert undefined_symbols(code) == {"_own_name", "fmod"}


def test_a_missing_function_is_an_error_and_the_compiler_goes_on():
    with pytest.raises(LookupError, match="has no no_such_function"):
        jit.addresses([calling("cbrt"), calling("no_such_function")])
    function = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(*jit.addresses([calling("cbrt")]))
    assert function(8.0) == pytest.approx(math.fmod(2, 1.5))


def test_a_kernel_may_need_more_than_a_page_of_stack():
    """On Windows it then calls a function that commits the pages in order."""
    text = """define i64 @KERNEL(i64 %index) nounwind {
      %array = alloca [20000 x i64]
      %place = getelementptr i64, ptr %array, i64 %index
      store volatile i64 7, ptr %place
      %value = load volatile i64, ptr %place
      ret i64 %value
    }"""
    assert ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(*jit.addresses([text]))(0) == 7
