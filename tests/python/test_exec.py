"""`roost exec` with programs that are no Python files, and `roost library`."""

import os
import select
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import roost
from c_api import POSITIONS, real_library
from roost import _library
from runtimes import HIDE_ONNXRUNTIME, SQUARE
from stand_in_driver import build_library
from support import run_python

UNUSED = "ended without having opened a model on Roost"
# It opens model.onnx, and prints what is logged. With an argument, it loads the library from there.
CLIENT = """
#include <dlfcn.h>
#include <stdio.h>

typedef void* (*Function)();
extern Function* OrtGetApiBase(void) __attribute__((weak));

static void print(void* user, int level, char* category, char* id, char* place, char* message) {
  puts(message);
}

int main(int count, char** words) {
  Function entry = count > 1 ? dlsym(dlopen(words[1], RTLD_NOW), "OrtGetApiBase") : OrtGetApiBase;
  Function* api = ((Function*)entry())[0](17);
  void *env, *options, *session;
  puts(api[GetBuildInfoString]());
  return api[CreateEnvWithCustomLogger](print, NULL, 1, "client", &env) ||
         api[CreateSessionOptions](&options) ||
         api[CreateSession](env, "model.onnx", options, &session);
}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.onnx").write_bytes(SQUARE)


def compile_c(source, program, *options):
    if not shutil.which("cc"):
        pytest.skip("it needs a C compiler")
    command = ["cc", "-w", "-xc", "-", "-xnone", "-o", program, *options, "-ldl"]
    subprocess.run(command, input=source, text=True, check=True)


@pytest.fixture
def client(tmp_path):
    """Linked against the real library, which its RPATH leads to."""
    real = tmp_path / "libonnxruntime.so.1"
    real.symlink_to(real_library())
    slots = [
        f"-D{name}={position}" for name, position in POSITIONS.items() if f"[{name}]" in CLIENT
    ]
    linking = f"-Wl,--no-as-needed,--disable-new-dtags,-rpath,{tmp_path}"
    compile_c(CLIENT, "client", *slots, linking, real)
    return "./client"


def roost_exec(*arguments):
    return run_python("-m", "roost", "exec", *arguments)


@pytest.mark.parametrize(
    "arguments", [[], [real_library()], ["libonnxruntime.so"]], ids=["linked", "path", "name"]
)
def test_a_c_program_gets_roost_however_it_finds_onnxruntime(client, arguments):
    assert subprocess.check_output([client], text=True).startswith("ORT Build Info")
    result = roost_exec("--device", "cpu", client, *arguments)
    assert result.returncode == 0 and UNUSED not in result.stderr
    assert result.stdout.startswith("Roost ")
    assert result.stdout.endswith("Roost runs the model on cpu, with precision exact\n")


def test_device_and_precision_reach_the_c_library(client):
    assert roost_exec("--precision", "float16", client).stdout.endswith("precision float16\n")
    assert roost_exec("--device", "cuda:99", client).returncode == 1


def test_precision_reaches_python():
    """The CPU computes in float32 whatever is allowed, so no result would show it."""
    Path("app.py").write_text(
        "import onnxruntime as ort\nprint(ort.InferenceSession('model.onnx')._sess.setup.precision)"
    )
    assert roost_exec("--precision", "float16", "app.py").stdout == "float16\n"


def test_a_command_is_found_on_the_path(tmp_path, monkeypatch):
    tool = tmp_path / "bin" / "tool"
    tool.parent.mkdir()
    tool.write_text(
        f"#!{sys.executable}\nimport sys, onnxruntime\nonnxruntime.InferenceSession(sys.argv[1])\n"
        "print(onnxruntime.get_build_info())"
    )
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tool.parent), prepend=os.pathsep)
    for command in (["tool", "model.onnx"], ["sh", "-c", "tool model.onnx; exit"]):
        result = roost_exec(*command)
        assert (result.returncode, result.stdout[:5], result.stderr) == (0, "Roost", "")


@pytest.mark.parametrize(("script", "status"), [("exit 3", 3), ("kill -PIPE $$", -signal.SIGPIPE)])
def test_a_program_that_opens_no_model_ends_as_it_would_and_is_remarked_on(script, status):
    result = roost_exec("sh", "-c", script)
    assert (result.returncode, result.stderr) == (status, f"roost: sh {UNUSED}\n")


def test_a_pipe_that_the_program_closes_is_closed():
    reading, writing = os.pipe()
    command = [sys.executable, "-m", "roost", "exec", "bash", "-c", f"exec {writing}>&-; read"]
    environment = os.environ | {"PYTHONPATH": str(Path(roost.__file__).parents[1])}
    with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[writing], env=environment):
        os.close(writing)
        assert select.select([reading], [], [], 60)[0]
    os.close(reading)


def test_an_unknown_command_has_the_status_that_a_shell_gives():
    result = roost_exec("no-such-command")
    assert result.returncode == 127 and "no-such-command" in result.stderr


def test_other_libraries_are_still_found_by_the_callers_runpath(tmp_path):
    build_library(tmp_path / "plugins" / "libplugin.so", "int answer;")
    source = '#include <dlfcn.h>\nint main() { return !dlopen("libplugin.so", RTLD_NOW); }'
    compile_c(source, "host", "-Wl,--enable-new-dtags,-rpath,$ORIGIN/plugins")
    assert roost_exec("./host").returncode == 0


def test_starting_loads_neither_numpy_nor_the_engine():
    result = run_python("-X", "importtime", "-m", "roost", "exec", "cat", "/proc/self/maps")
    assert "roost._cli" in result.stderr and "libonnxruntime.so" in result.stdout
    assert "numpy" not in result.stderr and "roost._core" not in result.stderr
    assert "libroost.so" not in result.stdout


def test_the_library_lies_where_genai_looks_even_with_no_onnxruntime():
    Path("app.py").write_text(
        "import sys\nimporter = sys.meta_path.pop(0)"
        + HIDE_ONNXRUNTIME
        + "sys.meta_path.insert(0, importer)\n"
        "print(*importlib.util.find_spec('onnxruntime').submodule_search_locations)"
    )
    assert Path(roost_exec("app.py").stdout.strip(), "capi/libonnxruntime.so").samefile(
        _library.LIBRARY
    )


def test_the_printed_library_works_by_its_path_and_through_a_link(shell, client):
    path = shell("library").out.strip()
    Path("link.so").symlink_to(path)
    for library in (path, "./link.so"):
        printed = subprocess.check_output([client, library], text=True)
        assert printed.startswith(f"Roost {roost.__version__}")
