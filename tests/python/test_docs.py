"""The README and the docs: their Python and C++ runs, and their links lead somewhere.

A page finds a "model.onnx" that takes "x" to "y", both [n, 2], a tiny language model in "smollm2",
and snippets.given_names().
"""

import contextlib
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import roost
import snippets
from generation_support import write_chat_model
from snippets import PAGES, ROOT
from support import make_model, node, normal, run_python

ROWS = (np.float32, ("n", 2))
SQUARE = make_model([node("MatMul", "x w", "y")], {"x": ROWS}, {"y": ROWS}, {"w": normal((2, 2))})
# The README's first example feeds a text model.
TEXT = make_model(
    [
        node("Mul", "input_ids attention_mask", "kept"),
        node("Gather", "table kept", "logits"),
        node("Flatten", "logits", "hidden", axis=2),
    ],
    dict.fromkeys(["input_ids", "attention_mask"], (np.int64, ("n", "length"))),
    {"logits": np.float32, "hidden": np.float32},
    {"table": normal((10, 2))},
)
# A C++ block that starts by naming a file quotes it. The others are statements.
QUOTED_FILE = re.compile(r"// (\S+/\S+\.(?:cpp|h))\n")
CPP = [snippet for page in PAGES for snippet in snippets.snippets(page, "cpp")]


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("square.onnx").write_bytes(SQUARE)
    Path("model.onnx").write_bytes(SQUARE)
    write_chat_model(Path("smollm2"))


@contextlib.contextmanager
def server_for(page):
    if not any(snippets.DEFAULT_SERVER in s.code for s in snippets.snippets(page, "python")):
        yield ""
        return
    from serving_support import served  # This skips the test if the extra is missing.

    pytest.importorskip("tokenizers")
    with served(
        {"model": roost.Session(SQUARE), "smollm2": roost.LanguageModel("smollm2", max_streams=1)}
    ) as server:
        yield f"127.0.0.1:{server.port}"


@pytest.mark.parametrize(
    "page", [page for page in PAGES if snippets.snippets(page, "python")], ids=lambda p: p.name
)
def test_python_runs(page):
    if page.name == "README.md":
        Path("model.onnx").write_bytes(TEXT)
    with server_for(page) as address:
        finished = run_python(snippets.__file__, page, address, timeout=600)
    assert finished.returncode == 0, finished.stderr
    if reason := finished.stdout.partition(snippets.SKIPPED)[2]:
        pytest.skip(reason.strip())


def test_cpp_runs():
    library = ROOT / "build" / "libroost.so"
    if not library.exists() or not shutil.which("c++"):
        pytest.skip("it needs a compiler, and a build folder")
    source = ["#include <roost/roost.h>", "#include <iostream>", "int main() {"]
    for page in PAGES:
        blocks = [s for s in CPP if s.page == page and not QUOTED_FILE.match(s.code)]
        source += ["{", *(f'#line {s.line} "{page}"\n{s.code}' for s in blocks), "}"]
    Path("docs.cpp").write_text("\n".join([*source, "}\n"]))
    flags = ["-std=c++20", f"-I{ROOT / 'include'}", f"-Wl,-rpath,{library.parent}"]
    subprocess.run(["c++", "docs.cpp", library, *flags, "-Wl,--allow-shlib-undefined"], check=True)
    subprocess.run(["./a.out"], check=True)


@pytest.fixture
def checkout():
    if not (ROOT / "src").exists():
        pytest.skip("it needs the whole checkout")


def test_quotations_are_still_in_their_files(checkout):
    quotations = [(named, s) for s in CPP if (named := QUOTED_FILE.match(s.code))]
    assert quotations
    for named, snippet in quotations:
        source = " ".join((ROOT / named[1]).read_text().split())
        for part in snippet.code[named.end() :].split("...\n"):
            assert " ".join(part.split()) in source, f"{snippet.page}:{snippet.line}"


def test_links_lead_to_files_and_the_readme_to_every_page(checkout):
    targets = {
        page: [page.parent / to for to in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text())]
        for page in PAGES
    }
    assert not [path for paths in targets.values() for path in paths if not path.exists()]
    assert set(PAGES[1:]) <= set(targets[PAGES[0]])
