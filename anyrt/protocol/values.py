"""JSON values and their one encoding."""

from typing import Any, TypeAlias

import msgspec

Json: TypeAlias = Any
Object: TypeAlias = dict[str, Any]

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder().decode
canonical = msgspec.json.Encoder(order="sorted").encode
"""Sorted keys, no spaces, UTF-8 unescaped: the form that is hashed."""
