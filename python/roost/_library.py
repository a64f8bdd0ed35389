"""Where Roost's libonnxruntime.so lies. src/capi/CMakeLists.txt describes these files."""

import os

FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "lib")
# onnxruntime-genai looks for the library in the `capi` of the onnxruntime package's folder.
PACKAGE_FOLDER = os.path.join(FOLDER, "onnxruntime")
LIBRARY = os.path.join(PACKAGE_FOLDER, "capi", "libonnxruntime.so")
PRELOADS = (LIBRARY, f"{LIBRARY}.1", os.path.join(FOLDER, "libroost_redirect.so"))


def is_built() -> bool:
    """`make demo` leaves it out."""
    return all(map(os.path.exists, PRELOADS))
