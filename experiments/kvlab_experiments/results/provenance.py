"""A sentence that says where a run's numbers come from."""

from typing import Any

_KERNELS = {"cpu": "SIMD kernels", "triton": "Triton kernels", "reference": "reference kernels"}
_GRAPHS = {"cuda": "inside CUDA graphs", "replay": "with CPU replay", "off": "with graphs off"}


def provenance(about: dict[str, Any]) -> str:
    """`about` is the run's run.json. Empty until the engine has started."""
    if not (setup := about.get("setup")):
        return ""
    config = setup["config"]
    pool = f"{config['num_blocks']:,} blocks of {config['block_size']} tokens, {config['kv_cache_dtype']}."
    if about["mode"] == "simulated":
        return f"Simulated for {setup['device_name']}. No model ran. {pool}"
    threads = config["num_threads"]
    return (
        f"Measured on {setup['device_name']}: {_KERNELS.get(config['backend'])} {_GRAPHS[setup['graphs']]}"
        + (f", {threads} thread{'s' if threads != 1 else ''}" if config["backend"] == "cpu" else "")
        + f". {pool}"
    )
