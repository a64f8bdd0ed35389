"""Lets PYTHONPATH choose the sanitized package. An editable install's finder would come first."""

import sys

sys.meta_path.sort(key=lambda finder: type(finder).__module__.startswith("_editable"))
