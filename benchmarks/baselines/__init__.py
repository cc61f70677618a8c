"""What anyrt is measured against."""
