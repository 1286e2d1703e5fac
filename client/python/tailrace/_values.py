"""Conversions that the native module leaves to Python's own library."""

import json
import os
from datetime import datetime, timedelta, timezone
from typing import Any

from .errors import Invalid

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_MICROSECOND = timedelta(microseconds=1)
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))

Path = str | os.PathLike[str]


def dumps(value: object) -> str:
    try:
        return _ENCODER.encode(value)
    except ValueError as error:
        raise Invalid(f"that cannot be stored as JSON: {error}") from None


def loads(data: bytes) -> Any:
    try:
        return json.loads(data)
    except ValueError as error:
        raise Invalid(f"the row is not JSON, so take its bytes from `raw`: {error}") from None


def microseconds_of(moment: object) -> int:
    if not isinstance(moment, datetime):
        raise TypeError(f"expected a datetime, not {type(moment).__name__}")
    if moment.utcoffset() is None:
        raise Invalid("the datetime has no time zone: give it one, such as timezone.utc")
    return (moment - _EPOCH) // _MICROSECOND


def datetime_of(microseconds: int) -> datetime:
    return _EPOCH + microseconds * _MICROSECOND


def options_of(timeout: float | timedelta | None, **given: object) -> list[tuple[str, str]]:
    """The arguments of `connect`, as the client takes them."""
    if timeout is not None:
        seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        given["timeout_ms"] = round(seconds * 1000)
    return [(name, _text_of(name, value)) for name, value in given.items() if value is not None]


def _text_of(name: str, value: object) -> str:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if not isinstance(value, str | int):
        raise TypeError(f"{name} cannot be of the type {type(value).__name__}")
    return str(value)
