"""Writing fields that depend on what a record says at that moment."""

from anyrt.wire.dataset import Dataset

amend = Dataset.update
