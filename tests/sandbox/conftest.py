from anyrt.testing import anyrt, anyrt_sandbox
from tests.support.guest import host, sandbox

__all__ = ["anyrt", "anyrt_sandbox", "host", "sandbox"]
