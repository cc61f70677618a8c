"""Programs and skills: read from a folder, checked, written to a space, and found by name."""
