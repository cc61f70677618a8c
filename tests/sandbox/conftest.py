from tests.support.guest import host, sandbox

__all__ = ["host", "sandbox"]
