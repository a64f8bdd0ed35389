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
NVRTC = """
int nvrtcVersion(int* major, int* minor) {{ *major = {major}; *minor = 0; return 0; }}
int nvrtcGetNumSupportedArchs(int* count) {{ *count = 2; return 0; }}
int nvrtcGetSupportedArchs(int* known) {{ known[0] = {oldest}; known[1] = 80; return 0; }}
"""
PRINT_LIBRARIES = "print(open('/proc/self/maps').read())"
COMPILE = """
import sys
sys.path.insert(0, sys.argv[1])
import numpy as np, roost
from roost._testing import compile_for_cuda
try:
    compile_for_cuda(roost.Session(sys.argv[2], "cpu"), {"x": np.ones(3, np.float32)}, sys.argv[3])
except roost.Error as error:
    print(error)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    if not HEADER.exists() or not shutil.which("cc"):
        pytest.skip("it needs a C compiler, and the whole checkout")
    folder = tmp_path_factory.mktemp("cuda")
    for major, place in WHEELS.items():
        source = NVRTC.format(major=major, oldest=70 if major == 12 else 75)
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


def compile_with(folder, architecture):
    """What it prints: any error, and then the libraries that are loaded."""
    arguments = folder, folder / "model.onnx", architecture
    return run_python("-c", COMPILE + PRINT_LIBRARIES, *arguments).stdout


@pytest.mark.parametrize("driver, major", [(12, 12), (13, 13), (14, 13)])
def test_it_takes_the_newest_nvrtc_that_the_driver_supports(
    folder, driver, major, tmp_path, monkeypatch
):
    monkeypatch.setenv("LD_LIBRARY_PATH", build_driver(tmp_path, driver), prepend=os.pathsep)
    libraries = compile_with(folder, "sm_80")
    loaded = set(re.findall(r"/\S+/libnvrtc\.so\S+", libraries))
    assert loaded == {str(folder / WHEELS[major] / f"libnvrtc.so.{major}")}


def test_an_old_gpu_gets_the_nvrtc_that_knows_it(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", build_driver(tmp_path, 13), prepend=os.pathsep)
    printed = compile_with(folder, "sm_70")
    assert "cannot compile for" not in printed and "libnvrtc.so.12" in printed


def test_a_gpu_that_is_newer_than_nvrtc_gets_advice(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", build_driver(tmp_path, 12), prepend=os.pathsep)
    assert compile_with(folder, "sm_120").startswith(
        "NVRTC 12.0 cannot compile for this GPU, which is sm_120; "
        "try: pip install --upgrade nvidia-cuda-nvrtc-cu12"
    )
