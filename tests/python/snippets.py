"""The code blocks of the README and the docs. As a script, it runs one page's Python blocks."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import roost

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
DEFAULT_SERVER = "127.0.0.1:8000"
SKIPPED = "skipped: "


@dataclass(frozen=True)
class Snippet:
    page: Path
    line: int
    code: str


def snippets(page, language):
    text = page.read_text()
    blocks = re.finditer(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return [Snippet(page, text.count("\n", 0, block.start(1)) + 1, block[1]) for block in blocks]


def given_names():
    """What a page may take for granted, as the reader's own."""
    array = np.ones((64, 64), np.float32)
    ids = np.ones((1, 4), np.int64)
    names = {"np": np, "roost": roost, "array": array, "weight": array, "ids": ids, "mask": ids}
    feed = {"x": np.ones((3, 2), np.float32)}
    session = roost.Session("square.onnx")
    return names | {"feed": feed, "session": session, "other_session": session}


def run_page(page, server):
    """The blocks share their names, as in a notebook. `server` stands in for `roost serve`."""
    names = {"__name__": "__main__", **given_names()}
    for snippet in snippets(page, "python"):
        code = "\n" * (snippet.line - 1) + snippet.code.replace(DEFAULT_SERVER, server)
        try:
            exec(compile(code, page, "exec"), names)
        except ImportError as error:
            missing = error.__cause__ or error
            if not isinstance(missing, ModuleNotFoundError) or missing.name.startswith("roost"):
                raise
            print(f"\n{SKIPPED}{page.name} needs {missing.name} from line {snippet.line} on")
            return


if __name__ == "__main__":
    run_page(Path(sys.argv[1]), sys.argv[2])
