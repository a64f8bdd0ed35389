"""Keeps a command from writing over a file that it reads."""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path

import roost
from roost import _core
from roost._cli import input_files


def refuse(flag: str, args: argparse.Namespace, model: Path, session: roost.Session) -> None:
    """Raises an Error if that option names such a file, by any path or link."""
    target = vars(args)[flag.removeprefix("--")]
    if not target or not os.path.exists(target):
        return
    for role, path in _files_read(args, model, session):
        if path.exists() and path.samefile(target):
            raise roost.Error(
                f'{flag} {target} would overwrite {role}, "{path}": name another file'
            )


def _files_read(
    args: argparse.Namespace, model: Path, session: roost.Session
) -> Iterator[tuple[str, Path]]:
    yield "the model", model
    declared = {info.name: info for info in session.inputs}
    for argument in args.input:
        yield from (("an input", path) for path in input_files.paths(argument, declared))
    locations: list[str] = []
    _core.visit_external_files(os.fsencode(model), locations.append)
    yield from (("the model's external data", model.parent / location) for location in locations)
