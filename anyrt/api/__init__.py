"""HTTP in: the control routes, the store's routes, and who may call them."""
