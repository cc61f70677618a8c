"""Keeps one core busy until it is stopped."""

if __name__ == "__main__":
    while True:
        pass
