from anyrt.testing import anyrt, anyrt_sandbox
from tests.support.postgres import postgres

__all__ = ["anyrt", "anyrt_sandbox", "postgres"]
