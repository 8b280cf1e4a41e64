"""Write a model's folder atomically, and never over a folder that the user did not mean."""

import shutil
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from guardrail.detectors.detector import Detector
from guardrail.model import Model


def check_destination(folder: Path, source: Path | None) -> None:
    """Raise `ValueError` unless `folder` is new, empty, or `source`, the folder that training starts from."""
    if folder.resolve().is_relative_to(Path(str(files("guardrail_trained"))).resolve()):
        raise ValueError(f"{folder} belongs to the shipped model, which is never overwritten; choose another folder")
    if folder.is_file():
        raise ValueError(f"{folder} is a file, and a model is a folder; choose a new one")
    if folder.exists() and any(folder.iterdir()) and not (source and folder.samefile(source)):
        raise ValueError(f"{folder} is not empty; choose a new folder, or train the model in it further with --model")
    if Path.cwd().is_relative_to(folder.resolve()):  # the folder is replaced, and would be pulled from under the shell
        raise ValueError(f"{folder} is or holds the working folder; name a folder in it, or run this from elsewhere")


def save_atomically(model: Model[Detector], folder: Path) -> None:
    """Save a model beside `folder`, then rename it into place. Other files in the folder are kept."""
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f".{folder.name}-", dir=folder.parent) as scratch:
        new, old = Path(scratch, "new"), Path(scratch, "old")
        if folder.exists():
            shutil.copytree(folder, new)
        model.save(new)
        try:
            if folder.exists():
                folder.rename(old)
            new.rename(folder)
        except BaseException:
            if old.exists() and not folder.exists():
                old.rename(folder)
            raise
