"""The exceptions of `requests`, with the ancestry that they have there."""

import json
from typing import Any


class RequestException(OSError):
    """A request got no usable reply."""

    def __init__(self, *args: object, response: Any = None, request: Any = None) -> None:
        super().__init__(*args)
        self.response, self.request = response, request or getattr(response, "request", None)


class JSONDecodeError(json.JSONDecodeError, RequestException):
    """The body is not JSON."""

    response = request = None


EXCEPTIONS: dict[str, Any] = {
    "RequestException": RequestException,
    "JSONDecodeError": JSONDecodeError,
}


def _define(names: str, *bases: type) -> None:
    EXCEPTIONS.update({name: type(name, bases, {}) for name in names.split()})


_define("ConnectionError HTTPError Timeout TooManyRedirects URLRequired", RequestException)
_define("ChunkedEncodingError ContentDecodingError InvalidJSONError RetryError", RequestException)
_define("InvalidHeader InvalidSchema InvalidURL MissingSchema", RequestException, ValueError)
_define("ProxyError SSLError", EXCEPTIONS["ConnectionError"])
_define("ReadTimeout", EXCEPTIONS["Timeout"])
_define("ConnectTimeout", EXCEPTIONS["ConnectionError"], EXCEPTIONS["Timeout"])

for _exception in EXCEPTIONS.values():
    _exception.__module__ = "requests.exceptions"
