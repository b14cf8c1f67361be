"""Compile, with no GPU, every Triton kernel that a forward pass launches, with its real arguments.

Usage: compile_for_gpu.py CAPABILITY. Prints a JSON object for each kernel. It needs a process of its own,
because the other tests have switched Triton to its interpreter.
"""

import json
import sys
from dataclasses import replace

import triton
from triton.backends.compiler import GPUTarget

from kvlab import Engine
from kvlab.models.source import ModelSource, read_config
from kvlab.runner import placement
from kvlab_kernels.gpu import TritonBackend

CAPABILITY = int(sys.argv[1])
HALF = "bfloat16" if CAPABILITY >= 80 else "float16"
CASES = [
    ("smollm2-135m", {"dtype": HALF}),
    ("qwen3-0.6b", {"dtype": HALF, "kv_cache_dtype": "fp8", "kv_layout": "packed"}),
    ("gemma-3-1b", {"dtype": HALF}),
    ("tiny-mla", {"dtype": "float32"}),
    ("deepseek-v3", {"dtype": HALF}),
    ("deepseek-v3", {"dtype": "float32"}),
]


class AbsentGpu:
    def get_current_target(self):
        return GPUTarget("cuda", CAPABILITY, 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def main():
    compiled, run = {}, triton.JITFunction.run

    def compile_only(self, *args, warmup, **options):
        kernel = run(self, *args, warmup=True, **options)
        compiled[kernel.hash] = kernel

    triton.runtime.driver.set_active(AbsentGpu())
    triton.JITFunction.run = compile_only
    TritonBackend.linear = lambda *args: None  # it is torch's
    placement._obstacle = lambda *args: None
    for name, options in CASES:
        config = read_config(name)
        small = {"vocab_size": 256, "intermediate_size": 512, "num_heads": min(16, config.num_heads)}
        config = replace(config, layers=config.layers[:1], max_model_len=4096, **small)
        Engine(
            ModelSource(name, config, None, frozenset(), None),
            device="cpu",
            backend="triton",
            num_blocks=64,
            max_num_batched_tokens=64,
            **options,
        )
    for kernel in compiled.values():
        facts = {
            "cubin_bytes": len(kernel.asm["cubin"]),
            "shared": kernel.metadata.shared,
            "mma": "mma" in kernel.asm["ptx"],
        }
        print(json.dumps({"name": kernel.name, "arch": kernel.metadata.target.arch, **facts}))


main()
