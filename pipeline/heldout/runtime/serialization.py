"""Records as safetensors files: arrays are tensors, the rest is JSON in the header, and nothing is pickled."""

import json
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from types import UnionType
from typing import Any, ClassVar, TypeVar, get_args, get_origin

import numpy as np
from pydantic import ConfigDict, TypeAdapter, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from .errors import UserError

FORMAT_VERSION = 3
TAG_KEY = "@"
_CLASSES_BY_TAG: dict[str, type] = {}

T = TypeVar("T")


class DamagedFileError(UserError):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name} is missing or damaged.")


class Record:
    """The base of the dataclasses that users' files contain.

    A field is stored under its name, unless `storage_keys` maps that name to a key. A renamed field maps to its old
    key. A class whose instances stand in for a base class needs a `tag`, which is stored with them.
    """

    storage_keys: ClassVar[dict[str, str]] = {}
    storage_tag: ClassVar[str | None] = None
    __pydantic_config__: ClassVar[ConfigDict]

    def __init_subclass__(cls, tag: str | None = None) -> None:
        cls.storage_tag = tag
        cls.__pydantic_config__ = ConfigDict(extra="forbid", alias_generator=partial(get_storage_key, cls))
        if tag:
            _CLASSES_BY_TAG[tag] = cls


class _Branch(dict[str, Any]):
    """The stored fields of one record, as opposed to a field whose value is a dictionary."""


def get_storage_key(record_type: type, field_name: str) -> str:
    for base in record_type.__mro__:
        if key := vars(base).get("storage_keys", {}).get(field_name):
            return str(key)
    return field_name


def to_bytes(record: Any) -> bytes:
    return save(*split_record(record))


def save_record(record: Any, path: Path) -> None:
    write_atomic(path, to_bytes(record))


def load_record(record_type: type[T], path: str | Path) -> T:
    with _open_record(Path(path)) as (file, values):
        validate_format_version(version := values.pop("format"), Path(path).name)
        values.update({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
    return _decode_value(record_type, _unflatten_values(_migrate_format_1(values) if version == 1 else values))


def read_header(path: Path) -> dict[str, Any]:
    """Return a record's fields that are not arrays, by their storage keys."""
    with _open_record(path) as (_, header):
        return header


@contextmanager
def _open_record(path: Path) -> Iterator[tuple[Any, dict[str, Any]]]:
    try:
        with safe_open(path, framework="numpy") as file:
            yield file, json.loads(file.metadata()["heldout"])
    except (SafetensorError, json.JSONDecodeError):
        raise DamagedFileError(path.name) from None


def validate_format_version(version: int, description: str) -> None:
    if version > FORMAT_VERSION:
        raise UserError(
            f"{description} has format {version}, and this heldout reads up to {FORMAT_VERSION}. Upgrade heldout."
        )


def write_atomic(path: Path, content: bytes | str) -> None:
    """Write a temporary file and rename it, so that no crash leaves a partial file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        temporary_path.write_bytes(content.encode() if isinstance(content, str) else content)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def split_record(record: Any) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """Return the tensors and the header of the record's file."""
    leaves = dict(_flatten_record(record, ""))
    arrays = {name: np.ascontiguousarray(leaf) for name, leaf in leaves.items() if isinstance(leaf, np.ndarray)}
    others = {name: leaf for name, leaf in leaves.items() if name not in arrays}
    # A single key, because safetensors writes several in a random order.
    return arrays, {"heldout": json.dumps({"format": FORMAT_VERSION, **others}, default=_encode_as_json)}


def _encode_as_json(record: Any) -> dict[str, Any]:
    """Return the fields that differ from their defaults, which a spectrum's thousand columns would each repeat."""
    values = ((field, getattr(record, field.name)) for field in fields(record))
    return {get_storage_key(type(record), field.name): value for field, value in values if value != field.default}


def _flatten_record(record: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    if tag := getattr(record, "storage_tag", None):
        yield prefix + TAG_KEY, tag
    for key, value in _iterate_fields(record):
        if _is_branch(value):
            yield from _flatten_record(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, value


def _iterate_fields(record: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(record, tuple):
        yield from ((str(index), value) for index, value in enumerate(record))
        return
    for field in fields(record):
        key, value = get_storage_key(type(record), field.name), getattr(record, field.name)
        yield key, field.metadata["to_array"](value) if "to_array" in field.metadata else value


def _is_branch(value: Any) -> bool:
    """Return True if `value` contains an array or a tagged record, and so cannot be stored as JSON."""
    if isinstance(value, tuple):
        return bool(value) and _is_branch(value[0])
    if getattr(value, "storage_tag", None):
        return True
    return is_dataclass(value) and any(
        isinstance(part, np.ndarray) or _is_branch(part) for part in vars(value).values()
    )


def _unflatten_values(values: dict[str, Any]) -> _Branch:
    root = _Branch()
    for key, value in values.items():
        *path, name = key.split(".")
        branch = root
        for part in path:
            branch = branch.setdefault(part, _Branch())
        branch[name] = value
    return root


def _decode_value(value_type: Any, stored: Any) -> Any:
    if isinstance(stored, np.ndarray):
        return stored
    if not isinstance(stored, _Branch):
        if stored == [] and get_origin(value_type) is tuple:
            return ()
        try:
            return _get_adapter(value_type).validate_python(stored)
        except ValidationError as error:
            raise _make_unknown_name_error("field", ".".join(map(str, error.errors()[0]["loc"]))) from error
    if isinstance(value_type, UnionType):
        value_type = get_args(value_type)[0]
    if get_origin(value_type) is tuple:
        return tuple(_decode_value(get_args(value_type)[0], stored[str(index)]) for index in range(len(stored)))
    if TAG_KEY in stored:
        value_type = _find_class(stored.pop(TAG_KEY))
    by_key = {get_storage_key(value_type, field.name): field for field in fields(value_type)}
    if unknown_keys := stored.keys() - by_key.keys():
        raise _make_unknown_name_error("field", min(unknown_keys))
    return value_type(**{by_key[key].name: _decode_value(by_key[key].type, value) for key, value in stored.items()})


_get_adapter = cache(TypeAdapter)


def _find_class(tag: str) -> type:
    import_module(".models", __package__)  # it imports every tagged class
    if tag not in _CLASSES_BY_TAG:
        raise _make_unknown_name_error("class", tag)
    return _CLASSES_BY_TAG[tag]


def _make_unknown_name_error(kind: str, name: str) -> UserError:
    return UserError(f"The file contains the {kind} '{name}', which this heldout does not know. Upgrade heldout.")


def _migrate_format_1(values: dict[str, Any]) -> dict[str, Any]:
    """Return format 2's keys. In format 1 every model was a stack of networks, with its history beside it."""
    renamed = {}
    for key, value in values.items():
        key = re.sub(r"^fits\.(networks|(?=path))\.?", "fits.models.", key)
        key = re.sub(r"^fits\.(?=epochs|stops|losses|curves)", "fits.history.", key)
        key = re.sub(r"^calibration\.network(?=s\.|$)", "calibration.model", key)
        renamed[key] = value
        if key.rpartition(".")[2] == "weights":
            renamed[key.removesuffix("weights") + TAG_KEY] = "models.networks.Networks"
    if "last_known" in renamed:  # the only baseline forecast
        renamed |= {"simple_forecasts": renamed.pop("last_known")[:, None], "baselines": ["the last known value"]}
    if "final.target_scale" in renamed:
        renamed["target_spread"] = renamed["final.target_scale"][0]
    return renamed
