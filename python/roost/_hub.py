"""Models on the Hugging Face hub, kept in its usual cache."""

import contextlib
import json
import os
import posixpath
import re
from collections.abc import Iterable
from pathlib import Path

from roost import _core, _packages
from roost._errors import Error

SCHEME = "hf://"
_ADDRESS = re.compile(r"hf://(?P<repo>[^/@]+/[^/@]+)(?:@(?P<revision>[^/]+))?(?:/(?P<path>.*))?")
_CONFIGS = ("genai_config.json", "config.json")
_TEXT_FILES = (
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
)
_USUAL_MODELS = (
    "model.onnx",
    "onnx/model.onnx",
    "decoder_model_merged.onnx",
    "onnx/decoder_model_merged.onnx",
)


class _Snapshot:
    """The files of one commit, since a branch might move between two downloads."""

    def __init__(self, address: re.Match[str]) -> None:
        self._address = address
        self._revision: str | None = address["revision"]
        self._hub = _packages.require("huggingface_hub")

    def fetch(self, file: str) -> Path:
        repo = self._address["repo"]
        try:
            path = Path(self._hub.hf_hub_download(repo, file, revision=self._revision))
        except Exception as error:  # Its errors, and its HTTP client's, have no common base.
            cause = " ".join(str(error).split())
            raise Error(f'cannot get "{file}" from {repo}: {cause}') from error
        # The cache names a snapshot's folder by its commit.
        self._revision = path.parents[file.count("/")].name
        return path

    def first_of(self, folder: str, names: Iterable[str]) -> str | None:
        """Fetches the first of these files that there is, and gives its path in the repository."""
        for file in (posixpath.join(folder, name) for name in names):
            try:
                self.fetch(file)
                return file
            except Error as error:
                if not isinstance(error.__cause__, self._hub.errors.EntryNotFoundError):
                    raise
        return None

    def fetch_model(self, file: str) -> Path:
        model, folder = self.fetch(file), posixpath.dirname(file)
        try:
            _core.visit_external_files(
                os.fsencode(model),
                lambda location: self.fetch(posixpath.normpath(posixpath.join(folder, location))),
            )
        except Error as error:
            raise Error(f'cannot load "{self._address[0]}": {error}') from None
        return model


def download(address: str) -> Path:
    """The local path of hf://owner/repo[@revision]/file, with its external data files beside it."""
    parts = _ADDRESS.fullmatch(address)
    if parts is None or not parts["path"] or parts["path"].endswith("/"):
        raise Error(f'"{address}" is not like hf://owner/repo/file.onnx')
    return _Snapshot(parts).fetch_model(parts["path"])


def download_language_model(address: str) -> Path:
    """The same for a repository, or a folder or an ONNX file in it, with its configuration."""
    parts = _ADDRESS.fullmatch(address)
    if parts is None:
        raise Error(f'"{address}" is not like hf://owner/repo or hf://owner/repo/folder')
    snapshot, path = _Snapshot(parts), (parts["path"] or "").strip("/")
    file = path if path.endswith(".onnx") else None
    folder = posixpath.dirname(file) if file else path
    config = snapshot.first_of(folder, _CONFIGS)
    if not config and file and folder:
        config = snapshot.first_of(folder := posixpath.dirname(folder), _CONFIGS)
    if not config:
        raise Error(f'cannot find {" or ".join(_CONFIGS)} at "{address}"')
    for name in _TEXT_FILES:
        snapshot.first_of(folder, [name])
    if file:
        return snapshot.fetch_model(file)
    local = snapshot.fetch(config)
    if not (file := snapshot.first_of(folder, _model_names(local))):
        raise Error(f'cannot find a model.onnx at "{address}": name the ONNX file')
    snapshot.fetch_model(file)
    return local.parent


def _model_names(config: Path) -> Iterable[str]:
    # Loading says what is wrong with a configuration.
    with contextlib.suppress(ValueError, LookupError, TypeError):
        name = posixpath.normpath(json.loads(config.read_bytes())["model"]["decoder"]["filename"])
        if not name.startswith(("/", "..")):
            return [name]
    return _USUAL_MODELS
