"""Records, and the spaces, types and datasets that hold them."""
