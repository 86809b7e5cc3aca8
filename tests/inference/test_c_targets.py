"""Exported C on other processors. `scripts/c-targets` says what these tests need."""

import re
import shlex
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from tests.c_programs import STRICT, export_c, needs, run, trained
from tests.models.test_memory import MODELS, with_model
from tests.test_docs import blocks

pytestmark = pytest.mark.slow

CORTEX_M4 = "arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"
WASM = "clang", "--target=wasm32-wasi", "-nostartfiles", "-Wl,--no-entry,--export=__heap_base"
NUMBERS, SCREEN = spaces.Box(-1, 1, (8,)), spaces.Box(0, 255, (10, 10, 2), np.uint8)
MIXED = spaces.Dict(screen=SCREEN, gear=spaces.Discrete(3), action_mask=spaces.Box(1, 1, (4,)))
POLICIES = {
    "[64, 64]": (NUMBERS, spaces.Box(-1, 1, (2,)), {"env.normalize_obs": True}),
    "a screen, a mask and an LSTM": (MIXED, spaces.Discrete(4), with_model(MODELS["lstm"])),
    "attention": (NUMBERS, NUMBERS, with_model(MODELS["attention, shared, all inputs"])),
}

# All the firmware that QEMU's board needs. It ends the emulation by a semihosting call.
START = """
#include "policy.h"
static policy_memory memory;
void _start(void) {
    *(volatile uint32_t *)0xE000ED88 |= 15 << 20; /* turns the floating-point unit on */
    const uint32_t ending = policy_self_test(&memory) ? 0x20023 : 0x20026; /* an error, or none */
    __asm__ volatile("mov r1, %0; movs r0, #0x18; bkpt 0xab" : : "r"(ending) : "r0", "r1");
}
__attribute__((section(".vectors"))) void *const vectors[] = {(void *)0x20010000, _start};
"""
BOARD = "qemu-system-arm", "-M", "mps2-an386", "-display", "none", "-semihosting", "-kernel"


@pytest.fixture(scope="module", params=POLICIES)
def exported(request, tmp_path_factory):
    with chdir(directory := tmp_path_factory.mktemp("exported")):
        trained(*POLICIES[request.param])
        export_c()
    return request.param, directory


@pytest.fixture
def name(exported):
    """That of each policy, whose C is in the working directory."""
    for path in exported[1].glob("policy.*"):
        shutil.copy(path, ".")
    return exported[0]


@needs(CORTEX_M4[0], BOARD[0])
def test_on_a_cortex_m4_with_no_heap(name):
    Path("start.c").write_text(START)
    run(*CORTEX_M4, "-std=c99", *STRICT, "-Os", "-c", "policy.c")
    bare = "-nostartfiles", "-Wl,--section-start=.vectors=0"
    run(*CORTEX_M4, "-Os", *bare, "start.c", "policy.o", "-lm", "-o", "policy.elf")
    assert not re.search("alloc|sbrk", run("arm-none-eabi-nm", "policy.elf"))
    run(*BOARD, "policy.elf")
    if name == "[64, 64]":
        sizes = run("arm-none-eabi-size", "-A", "policy.elf")
        assert int(re.search(r"\.text +(\d+)", sizes)[1]) < 4000


@needs("clang", "wasm-ld", "node")
def test_as_webassembly_with_no_imports(name):
    exported = "-Wl,--export=policy_self_test"
    run(*WASM, exported, "-std=c99", *STRICT, "-O2", "policy.c", "-o", "policy.wasm")
    script = """
        const bytes = require("fs").readFileSync("policy.wasm");
        const { exports } = new WebAssembly.Instance(new WebAssembly.Module(bytes));
        exports.memory.grow(2);
        console.log(exports.policy_self_test(exports.__heap_base.value));
    """
    assert run("node", "-e", script) == "0\n"


@needs(CORTEX_M4[0], "clang", "wasm-ld", "node")
def test_the_manuals_commands():
    policy = trained(spaces.Box(-2, 2, (2,)), spaces.Box(-1, 1, (1,)))
    export_c("parking.c")
    for block in blocks("docs/deploying.md", "sh"):
        if block.startswith((CORTEX_M4[0], "clang")):
            run(*shlex.split(block))
    assert Path("parking.o").exists()
    printed = run("node", "-e", blocks("docs/deploying.md", "js")[0])
    assert float(printed) == pytest.approx(policy.act([1.5, 0])[0], abs=1e-5)
