"""The files in a model's folder."""

import json
from pathlib import Path
from typing import Any

from kvlab.errors import KvlabError

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"


def read_json(path: Path, optional: bool = False) -> dict[str, Any]:
    if optional and not path.exists():
        return {}
    try:
        content = json.loads(path.read_bytes())  # from bytes, json tells UTF-8 from UTF-16 and skips a BOM
    except OSError as error:
        raise KvlabError(f"{path} cannot be read: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise KvlabError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(content, dict):
        raise KvlabError(f"{path} should hold one JSON object.")
    return content


def weight_files(folder: Path) -> list[str]:
    """The safetensors files that the folder should have: the shards of its index, or else one."""
    if (folder / WEIGHTS).exists() or not (folder / INDEX).exists():
        return [WEIGHTS]
    shards = read_json(folder / INDEX).get("weight_map")
    if not isinstance(shards, dict) or any(Path(str(name)).name != name for name in shards.values()):
        raise KvlabError(f"{folder / INDEX} must have a weight_map that names files in its own folder.")
    return sorted(set(shards.values()))
