"""Fetching a model from the hub, once."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from anyrt.embedding import files

Progress = Callable[[int, int], None]


def fetch(model: str, cache: str, progress: Progress) -> Path:
    """The model's folder. One that is there already is used with no request to the hub."""
    folder = files.folder_of(model, Path(cache))
    if not files.weights_in(folder):
        if files.is_folder(model):
            raise ValueError(f"{folder} needs a {files.TOKENIZER} and an onnx/model.onnx")
        progress(0, 0)
        try:
            _download(model, folder, progress)
        except Exception as error:
            raise ValueError(f"cannot download {model}: {error}") from None
    return folder


def _download(model: str, folder: Path, progress: Progress) -> None:
    from huggingface_hub import hf_hub_download, model_info
    from tqdm import tqdm

    class Reporting(tqdm):  # type: ignore[misc]
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"disable": False, "mininterval": 0, "miniters": 1})

        def display(self, *_: object, **__: object) -> None:
            progress(int(self.n), int(self.total or 0))

    info = model_info(model, timeout=30)
    names = [file.rfilename for file in info.siblings or ()]
    if not (weights := files.weights_among(names)):
        raise ValueError("the hub has no ONNX file of it")
    # The weights come last, since a folder that has them counts as whole.
    extras = [name for name in (files.POOLING, files.LENGTH, f"{weights}_data") if name in names]
    for name in (files.TOKENIZER, *extras, weights):
        shown = Reporting if name.startswith(weights) else None
        hf_hub_download(model, name, revision=info.sha, local_dir=folder, tqdm_class=shown)
