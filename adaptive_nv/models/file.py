"""The model file: a zip of JSON metadata, `model.tflite` and plain arrays. Nothing in it is unpickled."""

import dataclasses
import io
import json
import os
import zipfile
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, get_type_hints

import numpy as np
from pydantic import ConfigDict, TypeAdapter, ValidationError

from adaptive_nv.errors import InputError
from adaptive_nv.files import replacing
from adaptive_nv.models.base import Model

FORMAT_VERSION = 1
MAX_BYTES = 64 * 2**20
DEMO_MODEL = Path(__file__).with_name("demo.model")

# Each kind is a dataclass, imported when a file asks for it, so only a graybox loads LiteRT.
KINDS = {
    "whitebox": "adaptive_nv.models.whitebox:Whitebox",
    "lines": "adaptive_nv.models.lines:Lines",
    "graybox": "adaptive_nv.models.graybox:Graybox",
}
_METADATA, _TFLITE = "metadata.json", "model.tflite"
_FIELD_RULES = ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True)


def load_model(path: str | os.PathLike[str]) -> Model:
    """Open a model file. Any fault in it raises one `InputError` that names the file."""
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the model file {path}: {error.strerror}") from None
    return model_from_bytes(content, str(path))


def save_model(model: Model, path: str | os.PathLike[str]) -> None:
    """Write a model file, whole or not at all."""
    with replacing(Path(path)) as scratch:
        scratch.write_bytes(model_to_bytes(model))


def model_to_bytes(model: Any) -> bytes:
    """The file's content. Equal models give equal bytes."""
    kind = {target: kind for kind, target in KINDS.items()}[
        f"{type(model).__module__}:{type(model).__name__}"
    ]
    members, plain = {}, {}
    for field in dataclasses.fields(model):
        value = getattr(model, field.name)
        if isinstance(value, bytes):
            members[_TFLITE] = value
        elif isinstance(value, np.ndarray):
            np.save(array := io.BytesIO(), value, allow_pickle=False)
            members[f"{field.name}.npy"] = array.getvalue()
        else:
            plain[field.name] = value
    metadata = {"format_version": FORMAT_VERSION, "kind": kind, "model": plain}
    members[_METADATA] = json.dumps(metadata, indent=1, allow_nan=False, default=dataclasses.asdict).encode()
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, member in members.items():
            archive.writestr(zipfile.ZipInfo(name), member, zipfile.ZIP_DEFLATED)
    return content.getvalue()


def model_from_bytes(content: bytes, name: str = "the model") -> Model:
    """The model in a file's content; `name` is what messages call it."""
    try:
        return _build(_unpack(content))
    except _TooNew as error:
        raise InputError(f"{name} {error}; upgrade adaptive-nv to open it") from None
    # The zip, JSON, array and TFLite readers each fail in many ways of their own.
    except Exception as error:
        raise InputError(f"{name} is damaged or is not a model file: {_cause(error)}") from None


class _TooNew(Exception):
    """The file is sound, but a later release wrote it."""


def _unpack(content: bytes) -> dict[str, bytes]:
    too_large = ValueError(f"it holds more than {MAX_BYTES // 2**20} MiB")
    if len(content) > MAX_BYTES:
        raise too_large
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise too_large
        return {name: archive.read(name) for name in archive.namelist()}


def _build(members: dict[str, bytes]) -> Model:
    metadata = json.loads(members[_METADATA])
    if (version := metadata["format_version"]) > FORMAT_VERSION:
        raise _TooNew(f"has format version {version}, and this release reads up to {FORMAT_VERSION}")
    if (kind := metadata["kind"]) not in KINDS:
        raise _TooNew(f"holds an unknown kind of model, {kind!r}")
    cls = resolve_name(KINDS[kind])
    hints = get_type_hints(cls)
    values: dict[str, Any] = {}
    for field in dataclasses.fields(cls):
        if hints[field.name] is bytes:
            values[field.name] = members[_TFLITE]
        elif (array := members.get(f"{field.name}.npy")) is not None:
            values[field.name] = _finite_array(field.name, array)
        else:
            values[field.name] = _typed(field.name, hints[field.name], metadata["model"][field.name])
    return cls(**values)


def _finite_array(name: str, content: bytes) -> np.ndarray:
    array = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds a number that is not finite")
    return array


def _typed(name: str, hint: Any, value: Any) -> Any:
    try:
        return TypeAdapter(tuple[hint], config=_FIELD_RULES).validate_python((value,))[0]
    except ValidationError as error:
        raise ValueError(f"{name}: {error.errors()[0]['msg']}") from None


def _cause(error: Exception) -> str:
    return f"{error} is missing" if isinstance(error, KeyError) else str(error).partition("\n")[0]
