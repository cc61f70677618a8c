from anyrt.testing import anyrt, anyrt_sandbox

__all__ = ["anyrt", "anyrt_sandbox"]
