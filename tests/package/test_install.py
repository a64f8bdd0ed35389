"""Roost as users install it, into environments that know nothing of this checkout."""

import json
import os
import re
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from stand_in_driver import build_driver
from support import make_model, node, normal

ROOT = Path(__file__).parents[2]

# Any of these could find for Roost what its package lacks.
HELPING = ("PYTHONPATH", "LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_PATH")


@dataclass
class Environment:
    folder: Path

    def run(self, program, *arguments, **extra_variables):
        variables = {name: value for name, value in os.environ.items() if name not in HELPING}
        variables["XDG_CACHE_HOME"] = str(self.folder / "cache")
        return self._output(
            [self.folder / "bin" / program, *arguments], variables | extra_variables
        )

    def install(self, *arguments):
        pip = [sys.executable, "-m", "pip", "--python", self.folder / "bin" / "python"]
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        self._output([*pip, "install", "--no-compile", *arguments], variables)

    def _output(self, command, variables):
        finished = subprocess.run(
            command, cwd=self.folder, env=variables, capture_output=True, text=True
        )
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return finished.stdout


@pytest.fixture
def environment(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    return Environment(tmp_path)


@pytest.fixture(scope="module")
def wheel():
    (path,) = (ROOT / "build" / "wheel").glob("*.whl")
    return path


# Every Linux has these. The wheel's manylinux tag says how new they must be.
SYSTEM = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+))\.so")
LOAD_LIBRARY = "import ctypes; assert ctypes.CDLL('libonnxruntime.so.1').OrtGetApiBase()"
COMPILE = """
import numpy, roost, roost._testing
session = roost.Session("model.onnx", "cpu")
print(roost._testing.compile_for_cuda(session, {"x": numpy.load("x.npy")}, "sm_80"))
print(open("/proc/self/maps").read())
"""


def assert_runs_a_model(environment):
    x, w = normal((3, 8)), normal((8, 5), seed=1)
    nodes = [node("MatMul", "x w", "product"), node("Relu", "product", "y")]
    model = make_model(nodes, {"x": x}, {"y": np.float32}, {"w": w})
    (environment.folder / "model.onnx").write_bytes(model)
    np.save(environment.folder / "x.npy", x)
    arguments = ["model.onnx", "--device", "cpu", "--input", "x=x.npy", "--save", "y.npz"]
    environment.run("roost", "run", *arguments)
    with np.load(environment.folder / "y.npz") as outputs:
        np.testing.assert_allclose(outputs["y"], np.maximum(x @ w, 0), atol=1e-5)
    assert Path(environment.run("roost", "library").strip()).is_relative_to(environment.folder)
    environment.run("roost", "exec", environment.folder / "bin/python", "-c", LOAD_LIBRARY)


def assert_is_self_contained(environment):
    (module,) = environment.folder.glob("lib/*/site-packages/roost/_core.*.so")
    command = ["ldd", module, module.parent / "lib/libroost_capi.so"]
    needs = subprocess.run(command, env={}, capture_output=True, text=True, check=True)
    places = dict(re.findall(r"(\S+) => (\S+)", needs.stdout))
    assert "libroost.so" in places
    outside = [name for name, path in places.items() if not path.startswith(str(module.parent))]
    assert not [name for name in outside if not SYSTEM.match(name)]


def test_the_wheel_is_small_typed_and_tagged(wheel):
    assert wheel.stat().st_size < 15e6
    assert "manylinux" in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {"roost/py.typed", "roost/_core.pyi"} <= set(names)
    assert len([name for name in names if "/_core." in name and name.endswith(".so")]) == 1


@pytest.mark.parametrize(
    "major, nvrtc", [(12, "nvidia-cuda-nvrtc-cu12"), (13, "nvidia-cuda-nvrtc")]
)
def test_the_wheel_runs_a_model_and_finds_the_nvrtc_of_its_extra(environment, wheel, major, nvrtc):
    environment.install(f"{wheel}[cuda{major}]", "--report", "report.json")
    report = json.loads((environment.folder / "report.json").read_text())
    installed = {item["metadata"]["name"].replace("_", "-") for item in report["install"]}
    assert installed == {"roost", "numpy", "ml-dtypes", nvrtc}
    assert_is_self_contained(environment)
    assert_runs_a_model(environment)
    driver = build_driver(environment.folder / "driver", major)
    libraries = environment.run("python", "-c", COMPILE, LD_LIBRARY_PATH=driver)
    (loaded,) = set(re.findall(r"/\S+/libnvrtc\.so\S+", libraries))
    assert Path(loaded).is_relative_to(environment.folder)


def test_it_installs_from_a_git_url(environment):
    # These give the compiler the paths that `make build` gave it, so that ccache can answer.
    cache = (ROOT / "build" / "CMakeCache.txt").read_text()
    same = re.findall(
        r"^(CMAKE_CXX_COMPILER|CUDA_H_DIR|nanobind_DIR):\w+=(.*)", cache, re.MULTILINE
    )
    settings = ["-Cbuild-dir=build", *(f"-Ccmake.define.{name}={value}" for name, value in same)]
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True).strip()
    environment.install(f"git+{ROOT.as_uri()}@{commit}", *settings)
    assert_is_self_contained(environment)
    assert_runs_a_model(environment)
