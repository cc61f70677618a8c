"""What a program gets of a server's reply: secrets masked, and bytes as blobs."""

import base64
import binascii
from collections.abc import Iterator

from anyrt.effects.base import EffectError
from anyrt.effects.blobs import put_blob
from anyrt.effects.http.mask import Mask
from anyrt.protocol.values import Json, Object, encode
from anyrt.traces.blobs import Blobs


def masked(value: Json, mask: Mask, *, is_error: bool = False) -> Json:
    def walk(part: Json) -> Json:
        if isinstance(part, dict):
            return {walk(key): walk(item) for key, item in part.items()}
        if isinstance(part, list):
            return list(map(walk, part))
        data = part.encode() if isinstance(part, str) else encode(part)
        shown = mask.data(data, about_request=is_error)
        return part if shown == data else shown.decode(errors="replace")

    whole = encode(value)
    return value if mask.data(whole, about_request=is_error) == whole else walk(value)


def holders_of_bytes(result: Object) -> Iterator[tuple[Object, str]]:
    """Each image, sound and resource in a result, with the key of its content."""
    blocks = [*_objects(result.get("content"))]
    blocks += _objects([message.get("content") for message in _objects(result.get("messages"))])
    resources = [*_objects(result.get("contents"))]
    resources += _objects([each.get("resource") for each in blocks])
    for block in blocks:
        if block.get("type") in ("image", "audio") and isinstance(block.get("data"), str):
            yield block, "data"
    for resource in resources:
        if key := next((k for k in ("blob", "text") if isinstance(resource.get(k), str)), None):
            yield resource, key


def store_bytes(result: Object, mask: Mask, blobs: Blobs) -> None:
    """Give each of `holders_of_bytes` a `blob`. A resource that is text keeps its text too."""
    for holder, key in list(holders_of_bytes(result)):
        is_text = key == "text"
        try:
            data = holder[key].encode() if is_text else base64.b64decode(holder.pop(key))
        except (binascii.Error, ValueError):
            raise EffectError("mcp_error", "the server sent bytes that are not base64") from None
        mime = holder.get("mimeType") or ("text/plain" if is_text else "application/octet-stream")
        holder["blob"] = put_blob(blobs, mask.data(data, about_request=False), str(mime)[:256])


def _objects(listed: Json) -> Iterator[Object]:
    return (each for each in (listed if isinstance(listed, list) else ()) if isinstance(each, dict))
