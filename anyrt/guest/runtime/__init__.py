"""What stands behind a program's globals."""
