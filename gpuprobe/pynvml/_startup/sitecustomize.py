"""Runs first in every Python that `python -m gpuprobe.pynvml` starts, through PYTHONPATH.

That may be any version, 2.7 included, so this file has no newer syntax.
"""

import os
import sys

_tag = getattr(getattr(sys, "implementation", None), "cache_tag", "")
if _tag == os.environ.get("GPUPROBE_PYNVML_PYTHON"):
    sys.meta_path.insert(0, __import__("_gpuprobe_pynvml_finder").Finder())
else:
    try:  # noqa: SIM105
        # This Python's bytecode for the file would outlast `pip uninstall`.
        os.remove(globals().get("__cached__") or os.path.splitext(__file__)[0] + ".pyc")
    except OSError:
        pass

sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
_this = sys.modules.pop("sitecustomize")  # Python 2 empties a module that nothing refers to.
# The user's own takes this one's place. If there is none, `site` expects the ImportError.
__import__("sitecustomize")
