"""`urllib.request.urlopen`, over the same session as `requests`."""

import io
from email.message import Message
from typing import Any
from urllib.error import HTTPError, URLError

from anyrt.guest.runtime.web import keywords
from anyrt.guest.runtime.web.errors import EXCEPTIONS, RequestException
from anyrt.guest.runtime.web.headers import Headers
from anyrt.guest.standins import requests
from anyrt.protocol.values import Object

__all__ = ["Request", "urlopen"]


class Request:
    """What `urlopen` is to send."""

    def __init__(
        self, url: str, data: Any = None, headers: Object | None = None, *, method: str = ""
    ) -> None:
        self.full_url, self.data, self.headers, self.method = url, data, Headers(headers), method

    def add_header(self, name: str, value: str) -> None:
        """Set a header."""
        self.headers[name] = value

    def get_method(self) -> str:
        """The method that was given; otherwise POST if there is data, and else GET."""
        return self.method or ("GET" if self.data is None else "POST")


class HTTPResponse(io.BytesIO):
    """A reply's body as a file, with `.status`, `.reason`, `.url` and `.headers`."""

    def __init__(self, reply: requests.Response) -> None:
        super().__init__(reply.content)
        self.status = self.code = reply.status
        self.reason, self.url, self.headers = reply.reason, reply.url, Message()
        for name, value in reply.headers.items():
            self.headers[name] = value
        self.getheader, self.getheaders = self.headers.get, self.headers.items

    def getcode(self) -> int:
        return self.status

    def geturl(self) -> str:
        return self.url

    def info(self) -> Message:
        return self.headers


def urlopen(url: str | Request, data: Any = None, timeout: float | None = None) -> HTTPResponse:
    """Send a request. A status outside 2xx raises HTTPError, and no reply URLError."""
    request = url if isinstance(url, Request) else Request(url)
    request.data = request.data if data is None else data
    implied = {} if request.data is None else {"content-type": keywords.FORM}
    options = {"data": request.data, "headers": implied | request.headers, "timeout": timeout}
    try:
        reply = requests.Session().request(request.get_method(), request.full_url, **options)
    except EXCEPTIONS["Timeout"] as error:
        raise TimeoutError(str(error)) from None
    except RequestException as error:
        raise URLError(str(error)) from None
    response = HTTPResponse(reply)
    if not 200 <= reply.status < 300:
        raise HTTPError(reply.url, reply.status, reply.reason, response.headers, response)
    return response
