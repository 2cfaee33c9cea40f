"""A `Request` on disk: its IR in `NAME.ll`, and its other fields in `NAME.json`.

The JSON mirrors the dataclasses, so a new field needs no code here. Fields with defaults may be
left out of a file written by hand.
"""

import dataclasses
import json
import os
from collections.abc import Mapping
from enum import Enum
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

from revertase_passes.errors import PassError
from revertase_passes.request import Request

_RETIRED = {("Replay", "printing"), ("Replay", "watched")}  # fields of stored requests


class RequestError(PassError):
    """A description of a request that does not make one."""


def _file(path: str | os.PathLike[str], suffix: str) -> Path:
    given = Path(path)
    return (
        given.with_suffix(suffix) if given.suffix in (".json", ".ll") else Path(f"{given}{suffix}")
    )


def write_request(request: Request, path: str | os.PathLike[str]) -> None:
    """Write both files. `path` is either of them, or their name without a suffix."""
    fields = _encode(request)
    _file(path, ".ll").write_text(fields.pop("ir"), encoding="utf-8")
    _file(path, ".json").write_text(json.dumps(fields, indent=2) + "\n", encoding="utf-8")


def read_request(path: str | os.PathLike[str], ir: str | None = None) -> Request:
    """The inverse of `write_request`. With `ir`, that stands in for the `.ll` file."""
    source = Path(path)
    if source.suffix == ".ll" or not source.is_file():
        source = _file(path, ".json")
    try:
        fields = json.loads(source.read_bytes())
    except (ValueError, RecursionError) as error:
        raise RequestError(f"{source} is not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise RequestError(f"{source} does not hold a JSON object")
    fields["ir"] = _file(path, ".ll").read_text(encoding="utf-8") if ir is None else ir
    request: Request = _decode(Request, fields, f"{source}: request")
    return request


def _encode(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {f.name: _encode(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Mapping):
        return {key: _encode(item) for key, item in value.items()}
    if isinstance(value, tuple | list | frozenset):
        return [
            _encode(item) for item in (sorted(value) if isinstance(value, frozenset) else value)
        ]
    return value


def _decode(hint: Any, data: Any, where: str) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is UnionType:  # only ever `X | None`
        (present,) = (each for each in arguments if each is not NoneType)
        return None if data is None else _decode(present, data, where)
    if dataclasses.is_dataclass(hint):
        return _decode_record(hint, _checked(data, dict, where), where)
    if origin in (Mapping, dict):
        pairs = _checked(data, dict, where).items()
        return {key: _decode(arguments[1], item, f"{where}[{key!r}]") for key, item in pairs}
    if origin in (tuple, list, frozenset):
        count = len(_checked(data, list, where))
        if origin is not tuple or arguments[-1] is ...:
            arguments = arguments[:1] * count
        if len(arguments) != count:
            raise RequestError(f"{where} must have {len(arguments)} items, not {count}")
        return origin(_decode(each, data[i], f"{where}[{i}]") for i, each in enumerate(arguments))
    if issubclass(hint, Enum):
        choices = [member.value for member in hint]
        if data not in choices:
            raise RequestError(f"{where} must be one of {choices}, not {data!r}")
        return hint(data)
    return _checked(data, hint, where)


def _decode_record(kind: Any, data: dict[str, Any], where: str) -> Any:
    hints = get_type_hints(kind)
    data = {key: item for key, item in data.items() if (kind.__name__, key) not in _RETIRED}
    for name in data:
        if name not in hints:
            raise RequestError(f"{where} has no field {name!r}")
    for field in dataclasses.fields(kind):
        has_no_default = field.default is field.default_factory is dataclasses.MISSING
        if has_no_default and field.name not in data:
            raise RequestError(f"{where} lacks the field {field.name!r}")
    return kind(**{key: _decode(hints[key], item, f"{where}.{key}") for key, item in data.items()})


def _checked(data: Any, kind: type, where: str) -> Any:
    if type(data) is not kind:
        raise RequestError(f"{where} must be of type {kind.__name__}, not {type(data).__name__}")
    return data
