"""An NVIDIA driver that states a version and does nothing, for tests of how CUDA is found."""

import re
import subprocess
from pathlib import Path

HEADER = Path(__file__).parents[2] / "src/backends/cuda/device/driver.h"


def build_library(path, source):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", path]
    subprocess.run(command, input=source, text=True, check=True)


def build_driver(folder, major, source=""):
    """Returns the folder, for LD_LIBRARY_PATH. `source` defines the functions that do more."""
    names = set(re.findall(r"\bcu[A-Z]\w+", HEADER.read_text())) - {"cuDriverGetVersion"}
    spellings = [name + suffix for name in names for suffix in ("", "_v2", "_v3")]
    defined = re.findall(r"\b(cu[A-Z]\w+)\(", source)
    build_library(
        folder / "libcuda.so.1",
        f"int cuDriverGetVersion(int* version) {{ *version = {major}000; return 0; }}\n"
        # NVRTC asks a driver for its private functions, and does without if there are none.
        "int cuGetExportTable(void) { return 1; }\n"
        + "".join(
            f"int {name}(void) {{ return 0; }}\n" for name in spellings if name not in defined
        )
        + source,
    )
    return str(folder)
