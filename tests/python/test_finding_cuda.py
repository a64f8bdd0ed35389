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


# The first two of its four GPUs are taken by other processes. Attribute 75 is the major version.
FOUR_GPUS = """
#include <stdlib.h>
#include <unistd.h>
int cuInit(int flags) { return write(1, "started\\n", 8) != 8; }
int cuGetErrorName(int error, const char** name) { *name = "BUSY"; return 0; }
int cuGetErrorString(int error, const char** text) { *text = "it is taken"; return 0; }
int cuDeviceGetCount(int* count) { *count = 4; return 0; }
int cuDeviceGet(int* device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char* name, int size, int device) { return device == 0 ? 46 : 0; }
int cuDeviceGetAttribute(int* value, int which) { *value = which == 75 ? 8 : 0; return 0; }
int cuDevicePrimaryCtxRetain(void** context, int device) { return device < 2 ? 46 : 0; }
int cuMemHostAlloc(void** data, size_t size, int flags) { *data = calloc(size, 1); return 0; }
"""


@pytest.fixture
def with_four_gpus(folder, tmp_path, monkeypatch):
    """Runs a program, and gives what it printed."""
    monkeypatch.setenv("LD_LIBRARY_PATH", build_driver(tmp_path, 13, FOUR_GPUS), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def run(program):
        start = f"import sys; sys.path.insert(0, {str(folder)!r})\nimport roost\n"
        finished = run_python("-u", "-c", start + program)
        assert finished.returncode == 0, finished.stderr
        return finished

    return run


ASK = """
roost.install({device!r})
import onnxruntime as ort
ort.get_all_providers(), ort.get_build_info(), ort.preload_dlls(), ort.SessionOptions()
print(ort.get_available_providers()[0], ort.get_device())
assert "libvulkan_" not in open("/proc/self/maps").read()
"""


@pytest.mark.parametrize(
    ("device", "provider"),
    [(None, "CUDA"), ("auto", "CUDA"), ("cuda:2", "CUDA"), ("vulkan", "Vulkan")],
)
def test_asking_for_the_providers_starts_nothing(with_four_gpus, device, provider):
    assert with_four_gpus(ASK.format(device=device)).stdout == f"{provider}ExecutionProvider GPU\n"


@pytest.mark.parametrize("visible", ["", "-1"])
def test_hidden_gpus_give_no_provider(with_four_gpus, visible, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert with_four_gpus(ASK.format(device=None)).stdout.startswith(("CPU", "Vulkan"))


FORKED_WORKER = """
import os, roost.onnxruntime as ort
providers = ort.get_available_providers()
if os.fork() == 0:
    print(ort.InferenceSession(sys.path[0] + "/model.onnx", None, providers).get_providers()[0])
    os._exit(0)
os.wait()
"""


def test_a_worker_that_is_forked_afterwards_gets_the_gpu(with_four_gpus):
    assert with_four_gpus(FORKED_WORKER).stdout == "started\nCUDAExecutionProvider\n"


GUESS = """
import sys, roost, roost.onnxruntime as ort
providers = ort.get_available_providers()
print(providers[0], ort.InferenceSession(sys.argv[1], None, providers).get_providers()[0])
print(roost.device())
"""


def test_a_driver_with_no_gpu_leaves_the_model_on_the_best_other_device(
    folder, tmp_path, monkeypatch
):
    """Which is never Vulkan in software."""
    driver = build_driver(
        tmp_path, 13, "int cuInit() { return 100; } int cuGetErrorName() { return 1; }"
    )
    monkeypatch.setenv("LD_LIBRARY_PATH", driver, prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    finished = run_python("-c", GUESS, folder / "model.onnx")
    guessed, taken, best = finished.stdout.split()
    assert guessed == "CUDAExecutionProvider"
    assert taken == ("CPUExecutionProvider" if best == "cpu" else "VulkanExecutionProvider")
    assert "CUDAExecutionProvider is not available" in finished.stderr


def test_a_gpu_that_cannot_be_opened_hides_no_other(with_four_gpus):
    printed = with_four_gpus("print(roost.device(), roost.device('cuda'), *roost.devices()[:2])")
    assert printed.stdout == "started\ncuda:2 cuda:2 cuda:2 cuda:3\n"
    assert printed.stderr.count("using cuda:2") == 1 and "it is taken" in printed.stderr


DOCTOR = """
from roost._cli import doctor, main
doctor._try = lambda device, cuda: doctor.Check(device.name, True, "")  # Its GPUs compute nothing.
main(["doctor"])
"""


def test_doctor_says_why_a_gpu_cannot_be_opened(with_four_gpus):
    printed = with_four_gpus(DOCTOR).stdout
    assert re.findall(r"(cuda:\d) +missing .*it is taken", printed) == ["cuda:0", "cuda:1"]
    assert re.findall(r"(cuda:\d) +ok", printed) == ["cuda:2", "cuda:3"]
