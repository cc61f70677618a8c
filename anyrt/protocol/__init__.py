"""What crosses a boundary: JSON values, wire replies, and frames between host and worker."""
