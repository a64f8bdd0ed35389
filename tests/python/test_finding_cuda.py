"""When the driver is loaded, and which NVRTC goes with it. Both are stand-ins that do nothing."""

import os
import re
import shutil

import numpy as np
import pytest

from stand_in_driver import HEADER, build_driver, build_library
from support import make_model, node, run_python

# Where NVIDIA's wheels put each major version.
WHEELS = {12: "nvidia/cuda_nvrtc/lib", 13: "nvidia/cu13/lib"}
PRINT_LIBRARIES = "print(open('/proc/self/maps').read())"
COMPILE = """
import sys
sys.path.insert(0, sys.argv[1])
import numpy as np, roost
from roost._testing import compile_for_cuda
try:
    compile_for_cuda(roost.Session(sys.argv[2], "cpu"), {"x": np.ones(3, np.float32)}, "sm_80")
except roost.Error as error:
    print(error)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    if not HEADER.exists() or not shutil.which("cc"):
        pytest.skip("it needs a C compiler, and the whole checkout")
    folder = tmp_path_factory.mktemp("cuda")
    for major, place in WHEELS.items():
        source = f"int nvrtcVersion(int* a, int* b) {{ *a = {major}; *b = 0; return 0; }}"
        build_library(folder / place / f"libnvrtc.so.{major}", source)
    model = make_model([node("Neg", "x", "y")], {"x": np.ones(3, np.float32)}, {"y": np.float32})
    (folder / "model.onnx").write_bytes(model)
    return folder


def test_importing_roost_and_using_the_cpu_load_neither(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", build_driver(tmp_path, 13), prepend=os.pathsep)
    use_cpu = "import roost; roost.ops.softmax(roost.tensor([1.0], 'cpu')).numpy()"
    libraries = run_python("-c", f"{use_cpu}; {PRINT_LIBRARIES}").stdout
    assert "libroost" in libraries
    assert "libcuda" not in libraries and "libnvrtc" not in libraries


@pytest.mark.parametrize("driver, major", [(12, 12), (13, 13), (14, 13)])
def test_it_takes_the_newest_nvrtc_that_the_driver_supports(
    folder, driver, major, tmp_path, monkeypatch
):
    monkeypatch.setenv("LD_LIBRARY_PATH", build_driver(tmp_path, driver), prepend=os.pathsep)
    libraries = run_python("-c", COMPILE + PRINT_LIBRARIES, folder, folder / "model.onnx").stdout
    loaded = set(re.findall(r"/\S+/libnvrtc\.so\S+", libraries))
    assert loaded == {str(folder / WHEELS[major] / f"libnvrtc.so.{major}")}
