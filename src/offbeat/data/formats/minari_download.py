"""Fetching a Minari dataset by its id, with Minari's own client."""

import importlib.util
import logging
import re
import shutil
import sys
import warnings
from contextlib import redirect_stdout, suppress
from pathlib import Path

from offbeat.base.errors import InputError
from offbeat.data.formats import minari

logger = logging.getLogger(__name__)

ID = re.compile(r"([-\w]+/)*[-\w]+-v[0-9]+", re.ASCII)
# A path keeps only one of the two slashes.
HOSTED = re.compile(rf"hf://?(?P<owner>[-\w.]+)/(?P<id>{ID.pattern})", re.ASCII)


def mark_of(dataset_id: str) -> Path:
    """A file that is there while the download is unfinished, also after a kill."""
    folder = minari.root() / dataset_id
    return folder.with_name(f".{folder.name}.downloading")


def download(dataset_id: str, remote: str = "") -> Path:
    """`remote` is an owner on Hugging Face, as hf://OWNER/. By default it is Minari's own."""
    folder, mark = minari.root() / dataset_id, mark_of(dataset_id)
    absent = f"{dataset_id}: no such file or folder, and no Minari dataset with that id in "
    absent += str(minari.root())
    if not all(map(importlib.util.find_spec, ("minari", "huggingface_hub"))):
        raise InputError(
            f"{absent}. Check the path. To download it, install offbeat's minari extra, or run: "
            'pip install "minari[hf]" pillow'
        )
    if folder.exists() and not mark.exists():
        raise InputError(
            f"{folder} is not a whole Minari dataset. Remove it, to download it again."
        )
    logger.warning(f"{dataset_id} is not on this machine. Downloading it to {folder}.")
    made = [parent for parent in folder.parents if not parent.exists()]
    try:
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()
        with redirect_stdout(sys.stderr), warnings.catch_warnings(action="ignore"):
            # Forced, because offbeat reads the layouts of Minari versions that Minari has dropped.
            client = importlib.import_module("minari")
            client.download_dataset(remote + dataset_id, force_download=True)
        if not minari.data_folder(folder):
            raise ValueError("the server has no such dataset")
    except BaseException as error:
        shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):
            mark.unlink()
        for parent in made:
            with suppress(OSError):
                parent.rmdir()
        if not isinstance(error, Exception):
            raise
        reason = str(error).partition("\n")[0].rstrip(".")
        raise InputError(
            f"{absent}. Downloading failed: {reason}. Check the id and the network."
        ) from error
    mark.unlink()
    return folder
