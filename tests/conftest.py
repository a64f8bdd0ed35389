"""The options and fixtures that all Python tests share."""

import collections
import contextlib
import functools
import os

import pytest

import roost
import vulkan_devices
from roost import _testing

# Otherwise onnxruntime reports to Microsoft from every process that imports it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
_testing.validate_vulkan()


def pytest_addoption(parser):
    parser.addoption("--all-vulkan", action="store_true", help="also Vulkan's slower tests")
    parser.addoption("--all-generation", action="store_true", help="every decoder on CUDA")
    parser.addoption("--require-gpu", action="store_true", help="fail, not skip, with no GPU")
    parser.addoption(
        "--kernel-choice",
        type=int,
        metavar="N",
        help="every step of every Session takes its Nth kernel candidate, modulo their count",
    )
    parser.addoption("--as", metavar="sm_75", help="hold CUDA to what that architecture can do")
    parser.addoption("--nodes", metavar="REGEX", default="", help="only these of ONNX's node tests")
    parser.addoption("--random-graphs", type=int, metavar="N", help="how many to test")
    parser.addoption("--models", metavar="FOLDER", help="prepared models, in place of downloads")


def pytest_configure(config):
    if architecture := config.getoption("--as"):
        _testing.hold_cuda_to(architecture)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Leaves out Vulkan's slower tests, and lets `-k cuda` select every test that uses CUDA."""
    everything = config.getoption("--all-vulkan")

    def is_wanted(item):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        vulkan = vulkan_devices.DEVICES.get(parameters.get("device"))
        return vulkan is None or vulkan.runs(item.nodeid, everything)

    items[:] = filter(is_wanted, items)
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


@pytest.fixture(scope="session", params=["cpu", "cuda", *vulkan_devices.DEVICES])
def device(request, pytestconfig):
    """The name of each device in turn. Select one with `-k cuda` or `-k vulkan`."""
    if request.param not in vulkan_devices.DEVICES:
        return request.getfixturevalue("cuda") if request.param == "cuda" else "cpu"
    try:
        return vulkan_devices.open_device(request.param)
    except roost.Error as error:
        (pytest.fail if pytestconfig.getoption("--all-vulkan") else pytest.skip)(str(error))


@pytest.fixture(autouse=True)
def silent_validation_layers():
    """Any message fails the test. One test in test_vulkan.py says whether the layers are on."""
    yield
    with contextlib.suppress(roost.Error):
        messages = _testing.take_vulkan_messages()
        assert not messages, "\n".join(messages)
