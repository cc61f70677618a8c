"""`urllib3`: only its `Retry`, which is how code that uses `requests` asks for retries."""

from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass

from anyrt.guest.stdlib.imports import submodule

__all__ = ["Retry", "util"]

_IDEMPOTENT = frozenset({"DELETE", "GET", "HEAD", "OPTIONS", "PUT", "TRACE"})
_MAY_SAY_WHEN = (413, 429, 503)
_LONGEST_WAIT_S = 21_600


@dataclass
class Retry:
    """When to send a request again, and after how long. Only `allowed_methods` are sent again."""

    __module__ = "urllib3.util.retry"

    total: int | None = 10
    connect: int | None = None
    read: int | None = None
    redirect: int | None = None
    status: int | None = None
    other: int | None = None
    _: KW_ONLY
    allowed_methods: Collection[str] | None = _IDEMPOTENT
    status_forcelist: Collection[int] | None = None
    backoff_factor: float = 0
    backoff_max: float = 120
    backoff_jitter: float = 0
    raise_on_redirect: bool = True
    raise_on_status: bool = True
    respect_retry_after_header: bool = True

    def allows(self, method: str) -> bool:
        return not self.allowed_methods or method in self.allowed_methods

    def is_retry(self, method: str, status_code: int, has_retry_after: bool = False) -> bool:
        told = self.total and self.respect_retry_after_header and has_retry_after
        listed = status_code in (self.status_forcelist or ())
        return self.allows(method) and bool(listed or (told and status_code in _MAY_SAY_WHEN))

    def is_spent(self, failures: list[str]) -> bool:
        """Each failure is "connect", "read" or "status"."""
        limit = getattr(self, failures[-1])
        if limit is not None and failures.count(failures[-1]) > limit:
            return True
        return self.total is not None and len(failures) > self.total

    def wait_s(self, failures: int, retry_after: str) -> float:
        if self.respect_retry_after_header and retry_after.isdecimal() and int(retry_after):
            return min(int(retry_after), _LONGEST_WAIT_S)
        backoff = self.backoff_factor * 2.0 ** min(failures - 1, 64)
        return min(backoff, self.backoff_max) if failures > 1 else 0


util = submodule("urllib3.util", Retry=Retry, retry=submodule("urllib3.util.retry", Retry=Retry))
