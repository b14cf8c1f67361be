"""The kernels as hardware that is not here would build them."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from support import need

HERE = Path(__file__).parent
SHARED_KIB = {75: 64, 90: 227}  # the most that one program may use


@pytest.mark.parametrize("capability", SHARED_KIB)
def test_the_triton_kernels_compile_and_fit_shared_memory(capability):
    need(find_spec("triton"), "Triton is not installed")
    command = [sys.executable, HERE / "compile_for_gpu.py", str(capability)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"TRITON_INTERPRET": "0"})
    assert done.returncode == 0, done.stderr[-3000:]
    kernels = [json.loads(line) for line in done.stdout.splitlines()]
    assert {kernel["name"] for kernel in kernels} == {
        "embed",
        "add_norm",
        "activate",
        "rotate_and_cache",
        "attention",
    }
    for kernel in kernels:
        assert (
            kernel["arch"] == capability
            and kernel["cubin_bytes"]
            and kernel["shared"] <= SHARED_KIB[capability] * 1024
        )
    assert capability < 80 or any(kernel["mma"] for kernel in kernels)


@pytest.mark.parametrize("lanes", [4, 8, 16])
def test_the_simd_kernels_are_right_at_other_vector_widths(lanes):
    float32_only = "cpu and not (fp8 or float16 or dtype2 or two_to)"  # each further type is a compilation
    command = [sys.executable, "-m", "pytest", "-q", HERE / "test_operations.py", "-k", float32_only]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"KVLAB_LANES": str(lanes)}
    )
    assert done.returncode == 0, done.stdout[-3000:]
