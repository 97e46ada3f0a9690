"""Gives a spawned interpreter the drop-in, and imports nothing until it asks for pynvml."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


class Finder:
    """For sys.meta_path. It is the loader too."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> "Any":
        if name != "pynvml":
            return None
        from importlib.util import find_spec, spec_from_loader

        # No import of gpuprobe yet: under the global import lock, it could deadlock with a thread.
        if "gpuprobe" in sys.modules or find_spec("gpuprobe"):
            return spec_from_loader(name, self)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: "ModuleSpec") -> "ModuleType":
        from importlib import import_module

        try:
            module = import_module("gpuprobe.pynvml")
        except ImportError:  # Such as a checkout whose core was not built for this Python.
            sys.meta_path.remove(self)
            module = import_module("pynvml")
        spec.loader_state = module.__spec__
        return module

    def exec_module(self, module: "Any") -> None:
        module.__spec__ = module.__spec__.loader_state  # The import has overwritten its own.

    def find_distributions(self, context: object = None) -> "Any":
        name = getattr(context, "name", None) or ""
        if name.lower().replace("_", "-").replace(".", "-") != "nvidia-ml-py":
            return ()
        try:
            from gpuprobe.pynvml._metadata import find
        except ImportError:
            return ()
        return find(name)
