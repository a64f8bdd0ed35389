"""The options and fixtures that all Python tests share."""

import collections
import functools
import os

import pytest

import roost
from roost import _testing

# Otherwise onnxruntime reports to Microsoft from every process that imports it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, not skip, with no GPU")
    parser.addoption(
        "--kernel-choice",
        type=int,
        metavar="N",
        help="every step of every Session takes its Nth kernel candidate, modulo their count",
    )
    parser.addoption("--nodes", metavar="REGEX", default="", help="only these of ONNX's node tests")
    parser.addoption("--random-graphs", type=int, metavar="N", help="how many to test")
    parser.addoption("--models", metavar="FOLDER", help="prepared models, in place of downloads")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """So that `-k cuda` selects every test that uses the GPU."""
    for item in items:
        if "cuda" in item.fixturenames:
            item.add_marker("cuda")


def pytest_terminal_summary(terminalreporter):
    reasons = (report.longrepr[-1] for report in terminalreporter.stats.get("skipped", []))
    for reason, count in collections.Counter(reasons).most_common():
        terminalreporter.line(f"{count} x {reason}")


@pytest.fixture(scope="session", autouse=True)
def kernel_choice(pytestconfig):
    choice = pytestconfig.getoption("--kernel-choice")
    load = roost.Session.__init__

    def load_with_choice(self, *args, **kwargs):
        load(self, *args, **kwargs)
        vars(self).update(vars(_testing.with_diagnostics(self, kernel_choice=choice)))

    with pytest.MonkeyPatch.context() as patch:
        if choice is not None:
            patch.setattr(roost.Session, "__init__", load_with_choice)
        yield choice


@functools.cache
def why_no_gpu():
    try:
        roost.device("cuda")
    except roost.Error as error:
        return str(error)
    return None


@pytest.fixture(scope="session")
def cuda(pytestconfig):
    """The name "cuda", for a test that needs a GPU."""
    if reason := why_no_gpu():
        (pytest.fail if pytestconfig.getoption("--require-gpu") else pytest.skip)(reason)
    return "cuda"


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request):
    """The name of each device in turn. Select one with `-k cuda`."""
    return request.getfixturevalue("cuda") if request.param == "cuda" else "cpu"
