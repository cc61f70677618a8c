"""Which files make up a model, and where they are on this machine."""

import platform
from collections.abc import Container
from functools import cache
from pathlib import Path

TOKENIZER = "tokenizer.json"
POOLING, LENGTH = "1_Pooling/config.json", "sentence_bert_config.json"  # either may be absent


@cache
def _weights() -> tuple[str, ...]:
    """Best first, as sentence-transformers and Transformers.js name them."""
    if platform.machine() == "aarch64":
        quantised = ["qint8_arm64"]
    else:  # signed weights are a third faster with VNNI, and lose accuracy without it
        has_vnni = "avx512_vnni" in Path("/proc/cpuinfo").read_text()
        quantised = ["qint8_avx512_vnni"] * has_vnni + ["quint8_avx2"]
    small = [f"onnx/model_{kind}.onnx" for kind in (*quantised, "quantized")]
    return (*small, "onnx/model.onnx", "model.onnx")


def is_folder(model: str) -> bool:
    """The settings make a folder's path absolute. Anything else is a name on the model hub."""
    return model.startswith("/")


def weights_among(names: Container[str]) -> str | None:
    return next((name for name in _weights() if name in names), None)


def weights_in(folder: Path) -> Path | None:
    """None unless the folder holds a whole model."""
    name = weights_among([name for name in _weights() if (folder / name).is_file()])
    return folder / name if name and (folder / TOKENIZER).is_file() else None


def folder_of(model: str, models: Path) -> Path:
    return Path(model) if is_folder(model) else models / model.replace("/", "--")
