"""What a worker asks of the host over its socket: effects, blobs and the code of programs."""
