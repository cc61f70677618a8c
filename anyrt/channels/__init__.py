"""The chat away from this machine: mirrored to a messenger, or its news sent to targets."""
