"""What runs in the helper process. The daemon imports none of it."""
