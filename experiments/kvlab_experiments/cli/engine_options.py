"""Turns the fields of EngineConfig into flags, so that the two cannot drift apart."""

import inspect
from collections.abc import Callable
from dataclasses import fields
from typing import Annotated, Any

import typer

from kvlab import EngineConfig
from kvlab_experiments.sizing import parse_bytes

_BYTES = "kv_cache_memory_bytes"  # on the command line it may have a unit


def with_engine_options(command: Callable[..., None]) -> Callable[..., None]:
    """Typer then passes a flag for each option to the command's `**options`."""
    signature = inspect.signature(command)
    parameters = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
    for option in fields(EngineConfig):
        choices = option.metadata["choices"]
        flag = typer.Option(
            help=option.metadata["help"] + (f" One of: {', '.join(choices)}." if choices else "")
        )
        annotation = Annotated[str | None if option.name == _BYTES else option.type, flag]  # type: ignore[valid-type]
        kind = inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter(option.name, kind, default=option.default, annotation=annotation))
    command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def engine_config(options: dict[str, Any]) -> EngineConfig:
    memory = options[_BYTES]
    return EngineConfig(**{**options, _BYTES: None if memory is None else parse_bytes(memory)})
