"""matplotlib would take an attachment's address for a URL."""

from functools import wraps
from typing import Any

from matplotlib import image

from anyrt.guest.installed.files import as_file

_imread = image.imread


@wraps(_imread)
def imread(fname: Any, *args: Any, **options: Any) -> Any:
    return _imread(as_file(fname), *args, **options)


def adapt() -> None:
    image.imread = imread
