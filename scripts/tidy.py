"""Runs clang-tidy on a finished build, in parallel: python tidy.py JOBS [PATH...].

A clean result is remembered by the content of the file and of the project's headers that it
includes, so a run costs only what has changed, in any checkout.
"""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "roost-tidy"
FOLDERS = {"include", "src", "python", "tests", "examples"}
DATABASE = BUILD / "tidy"
# Version 22 skips the system's headers, which makes it three times as quick.
TIDY = "clang-tidy-22" if shutil.which("clang-tidy-22") else "clang-tidy-14"
# The build's flags are GCC's, and clang does not know them all.
COMMAND = [TIDY, "--quiet", "-p", str(DATABASE), "--extra-arg=-Wno-unknown-warning-option"]


def write_database() -> None:
    """The build's commands without GCC's precompiled header, which clang cannot read."""
    commands = (BUILD / "compile_commands.json").read_text()
    DATABASE.mkdir(exist_ok=True)
    plain = re.sub(r" -include \S+cmake_pch\.hxx| -fpch-preprocess", "", commands)
    (DATABASE / "compile_commands.json").write_text(plain)


def is_ours(path: Path) -> bool:
    return path.is_relative_to(ROOT) and path.relative_to(ROOT).parts[0] in FOLDERS


def sources_with_headers() -> dict[Path, list[Path]]:
    """From Ninja's log, where each object lists its source and then the headers."""
    log = subprocess.check_output(["ninja", "-C", BUILD, "-t", "deps"], text=True)
    commands = json.loads((BUILD / "compile_commands.json").read_text())
    compiled = {Path(command["file"]) for command in commands}
    sources = {}
    for entry in log.strip().split("\n\n"):
        files = [Path(os.path.normpath(BUILD / line.strip())) for line in entry.splitlines()[1:]]
        if files and files[0] in compiled and is_ours(files[0]):
            sources[files[0]] = sorted(set(filter(is_ours, files)))
    if unbuilt := set(filter(is_ours, compiled)) - set(sources):
        sys.exit(f"{min(unbuilt)} has not been built: run `make build` first")
    return sources


def is_clean(source: Path, files: list[Path]) -> bool:
    digest = hashlib.sha256(TIDY.encode())
    for path in (ROOT / ".clang-tidy", *files):
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    record = CACHE / digest.hexdigest()
    if record.exists():
        return True
    result = subprocess.run([*COMMAND, source], capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    record.touch()
    return True


def main() -> int:
    jobs, *paths = sys.argv[1:]
    chosen = [Path(path).resolve() for path in paths] or [ROOT]
    sources = {
        source: files
        for source, files in sources_with_headers().items()
        if any(map(source.is_relative_to, chosen))
    }
    write_database()
    CACHE.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(int(jobs)) as pool:
        clean = sum(pool.map(is_clean, sources, sources.values()))
    print(f"clang-tidy: {clean} of {len(sources)} files are clean")
    return int(clean < len(sources))


if __name__ == "__main__":
    sys.exit(main())
