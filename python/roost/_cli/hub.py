"""Models on the Hugging Face hub, kept in its usual cache."""

import os
import posixpath
import re
from pathlib import Path

import roost
from roost import _core
from roost._cli import packages

SCHEME = "hf://"
_ADDRESS = re.compile(r"hf://(?P<repo>[^/@]+/[^/@]+)(?:@(?P<revision>[^/]+))?/(?P<file>.*[^/])")


def download(address: str) -> Path:
    """The local path of hf://owner/repo[@revision]/file, with its external data files beside it."""
    parts = _ADDRESS.fullmatch(address)
    if parts is None:
        raise roost.Error(f'"{address}" is not like hf://owner/repo/file.onnx')
    hub = packages.require("huggingface_hub")

    def fetch(file: str, revision: str | None) -> Path:
        try:
            return Path(hub.hf_hub_download(parts["repo"], file, revision=revision))
        except Exception as error:  # Its errors, and its HTTP client's, have no common base.
            cause = " ".join(str(error).split())
            raise roost.Error(f'cannot get "{file}" from {parts["repo"]}: {cause}') from None

    model = fetch(parts["file"], parts["revision"])
    # The cache names a snapshot's folder by its commit. A branch might move between two downloads.
    commit = model.parents[parts["file"].count("/")].name
    folder = posixpath.dirname(parts["file"])
    try:
        _core.visit_external_files(
            os.fsencode(model),
            lambda location: fetch(posixpath.normpath(posixpath.join(folder, location)), commit),
        )
    except roost.Error as error:
        raise roost.Error(f'cannot load "{address}": {error}') from None
    return model
