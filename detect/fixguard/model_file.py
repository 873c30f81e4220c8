"""Models on disk: one versioned, checksummed JSON file. Loading one never runs code."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fixguard.errors import FixguardError
from fixguard.files import write_atomically
from fixguard.model import Input, Linear, Model

FORMAT = "fixguard-model"
VERSION = 1
MAX_FILE_BYTES = 64 << 20
DEFAULT_MODEL = Path(__file__).with_name("default_model.json")


def _checksum(document: dict[str, Any]) -> str:
    """Over the content, not the bytes, so that re-indenting or other line ends do no harm."""
    content = {key: value for key, value in document.items() if key != "sha256"}
    canonical = json.dumps(content, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()


def _document(model: Model) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "version": VERSION,
        "inputs": [asdict(item) for item in model.inputs],
        "classifier": {"family": "linear", **asdict(model.classifier)},
        "provenance": model.provenance,
    }


def checksum(model: Model) -> str:
    return _checksum(_document(model))


def save_model(model: Model, path: Path) -> None:
    document = _document(model) | {"sha256": checksum(model)}
    write_atomically(path, (json.dumps(document, indent=1) + "\n").encode())


def load_model(path: Path = DEFAULT_MODEL) -> Model:
    with path.open("rb") as stream:
        content = stream.read(MAX_FILE_BYTES + 1)
    try:
        if len(content) > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
        return _parse(json.loads(content))
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise FixguardError(f"{path}: not a model file, or a damaged one: {error}") from error
    except KeyError as error:
        raise FixguardError(f"{path}: unusable model: {error} is missing") from error
    except (ValueError, TypeError, OverflowError) as error:
        raise FixguardError(f"{path}: unusable model: {error}") from error


def _parse(document: Any) -> Model:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError("it is not a fixguard model file")
    if document["version"] != VERSION:
        raise ValueError(f"its format version {document['version']} needs a newer fixguard")
    if document["sha256"] != _checksum(document):
        raise ValueError("its checksum does not match, so it is damaged or was edited")
    classifier = document["classifier"]
    if classifier["family"] != "linear":
        raise ValueError(f"its family {classifier['family']!r} needs a newer fixguard")
    return Model(
        tuple(Input(**item) for item in document["inputs"]),
        Linear(tuple(classifier["weights"]), classifier["bias"]),
        dict(document["provenance"]),
    )
