"""An installed Roost serves a C++ project that knows nothing of this tree."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_example_builds_with_find_package(tmp_path):
    if not (ROOT / "build" / "cmake_install.cmake").exists() or not shutil.which("cmake"):
        pytest.skip("it needs cmake, and a build folder to install from")
    prefix, source, build = tmp_path / "prefix", tmp_path / "source", tmp_path / "build"
    for component in ("runtime", "development"):
        run("cmake", "--install", ROOT / "build", "--prefix", prefix, "--component", component)
    shutil.copytree(ROOT / "examples" / "cpp", source)
    run("cmake", "-S", source, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", build)

    assert "nearest rows: 7 1007 2007 3007 4007\n" in run(build / "nearest_neighbours", "cpu")
    library = prefix / "lib/onnxruntime/capi/libonnxruntime.so.1"
    run(sys.executable, "-c", f"import ctypes; assert ctypes.CDLL('{library}').OrtGetApiBase()")
