"""Models on disk: one versioned, checksummed JSON file. Loading one never runs code."""

import hashlib
import json
from dataclasses import MISSING, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from fixguard import tflite
from fixguard.blocks import KINDS, Block, Dense
from fixguard.blocks.base import need
from fixguard.errors import FixguardError
from fixguard.files import write_atomically
from fixguard.model import MAX_MEMBERS, Input, Model, combine

FORMAT = "fixguard-model"
VERSION = 2
MAX_FILE_BYTES = 64 << 20
DEFAULT_MODEL = Path(__file__).with_name("default_model.json")


def _checksum(document: dict[str, Any]) -> str:
    """Over the content, not the bytes, so that re-indenting or other line ends do no harm."""
    content = {key: value for key, value in document.items() if key != "sha256"}
    canonical = json.dumps(content, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()


def _input(item: Input) -> dict[str, Any]:
    values = ((field, getattr(item, field.name)) for field in fields(item))
    return {
        field.name: value for field, value in values if value or field.default in (MISSING, None)
    }


def _block(block: Block) -> dict[str, Any]:
    parameters = {f.name: np.asarray(getattr(block, f.name)).tolist() for f in fields(block)}
    return {"kind": type(block).__name__.lower(), **parameters}


def _linear(weights: Any, bias: Any) -> Dense:
    return Dense(np.arange(len(weights)), np.array([weights]), np.array([bias]))


def _version_1(model: Model) -> dict[str, Any] | None:
    """What was read from version 1 is written as such, and so keeps its checksum."""
    block = model.blocks[0]
    if not isinstance(block, Dense) or block.weights.ndim != 2:
        return None
    weights, bias = block.weights[0].tolist(), int(block.bias[0])
    inputs = tuple(replace(item, optional=False) for item in model.inputs if not item.knots)
    plain: Any = (inputs, (_linear(weights, bias),), 0, None, {}, None)
    if plain != (
        model.inputs,
        model.blocks,
        model.offset,
        model.unit,
        model.limits,
        model.fallback,
    ):
        return None
    if len(weights) != len(inputs):
        return None
    return {
        "version": 1,
        "inputs": [*map(_input, inputs)],
        "classifier": {"family": "linear", "weights": weights, "bias": bias},
        "provenance": model.provenance,
    }


def need_integer(model: Model) -> None:
    if any(isinstance(member.blocks[0], tflite.LiteRt) for member in model.members):
        raise FixguardError("a TFLite model runs as it is: it cannot be stored or turned into C")


def _document(model: Model) -> dict[str, Any]:
    need_integer(model)
    if old := _version_1(model):
        return {"format": FORMAT, **old}
    members = [
        {
            "provenance": member.provenance,
            "limits": member.limits,
            "unit": member.unit,
            "offset": member.offset,
            "inputs": [*map(_input, member.inputs)],
            "blocks": [*map(_block, member.blocks)],
        }
        for member in model.members
    ]
    return {"format": FORMAT, "version": VERSION, "members": members}


def checksum(model: Model) -> str:
    return _checksum(_document(model))


def _text(value: Any, indent: str = "") -> str:
    """JSON with a line for each key, but not for each of a block's thousands of numbers."""
    inner = indent + " "
    if isinstance(value, dict) and value:
        lines = [f"{inner}{json.dumps(key)}: {_text(item, inner)}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return "[" + ", ".join(_text(item, indent) for item in value) + "]"
    return json.dumps(value, separators=(",", ":"))


def save_model(model: Model, path: Path | str) -> None:
    document = json.loads(json.dumps(_document(model)))  # As it will be read: keys become text.
    content = (_text(document | {"sha256": _checksum(document)}) + "\n").encode()
    if len(content) > MAX_FILE_BYTES:
        raise FixguardError(f"{path}: the model is larger than {MAX_FILE_BYTES >> 20} MiB")
    write_atomically(Path(path), content)


def load_model(path: Path | str = DEFAULT_MODEL) -> Model:
    """A fixguard model or a TFLite one, told apart by content."""
    with Path(path).open("rb") as stream:
        content = stream.read(MAX_FILE_BYTES + 1)
    try:
        need(len(content) <= MAX_FILE_BYTES, f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
        if content[4:8] == tflite.MAGIC:
            return tflite.read(content, Path(path))
        return _parse(json.loads(content))
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise FixguardError(f"{path}: not a model file, or a damaged one: {error}") from error
    except KeyError as error:
        raise FixguardError(f"{path}: unusable model: {error} is missing") from error
    except (ValueError, TypeError, OverflowError) as error:
        raise FixguardError(f"{path}: unusable model: {error}") from error


def _parse_block(stored: Any) -> Block:
    parameters = dict(stored)
    kind = parameters.pop("kind")
    need(kind in KINDS, f"its block {kind!r} needs a newer fixguard")
    return KINDS[kind](**parameters)


def _parse(document: Any) -> Model:
    need(
        isinstance(document, dict) and document.get("format") == FORMAT,
        "it is not a fixguard model file",
    )
    version = document["version"]
    need(version in (1, VERSION), f"its format version {version} needs a newer fixguard")
    need(
        document["sha256"] == _checksum(document),
        "its checksum does not match, so it is damaged or was edited",
    )
    if version == 1:
        line = document["classifier"]
        need(line["family"] == "linear", f"its family {line['family']!r} is unknown")
        inputs = tuple(Input(**item) for item in document["inputs"])
        block = _linear(line["weights"], line["bias"])
        need(len(block.reads) == len(inputs), "it needs a weight for each input")
        return Model(inputs, (block,), provenance=dict(document["provenance"]))
    need(0 < len(document["members"]) <= MAX_MEMBERS, f"it needs 1 to {MAX_MEMBERS} members")
    members = [
        Model(
            tuple(Input(**item) for item in member["inputs"]),
            tuple(map(_parse_block, member["blocks"])),
            member["offset"],
            member["unit"],
            dict(member["provenance"]),
            dict(member["limits"]),
        )
        for member in document["members"]
    ]
    return combine(members)
