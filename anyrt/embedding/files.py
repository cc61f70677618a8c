"""Which files make up a model, and where they are on this machine."""

import platform
from collections.abc import Container
from pathlib import Path

TOKENIZER = "tokenizer.json"
POOLING, LENGTH = "1_Pooling/config.json", "sentence_bert_config.json"  # either may be absent
# As sentence-transformers and Transformers.js name them. The quantised ones are a quarter the size.
_FOR_THIS_CPU = "qint8_arm64" if platform.machine() == "aarch64" else "quint8_avx2"
_WEIGHTS = (
    f"onnx/model_{_FOR_THIS_CPU}.onnx",
    "onnx/model_quantized.onnx",
    "onnx/model.onnx",
    "model.onnx",
)


def is_folder(model: str) -> bool:
    """The settings make a folder's path absolute. Anything else is a name on the model hub."""
    return model.startswith("/")


def weights_among(names: Container[str]) -> str | None:
    return next((name for name in _WEIGHTS if name in names), None)


def weights_in(folder: Path) -> Path | None:
    """None unless the folder holds a whole model."""
    name = weights_among([name for name in _WEIGHTS if (folder / name).is_file()])
    return folder / name if name and (folder / TOKENIZER).is_file() else None


def folder_of(model: str, cache: Path) -> Path:
    return Path(model) if is_folder(model) else cache / model.replace("/", "--")
