"""Import membrane under ``membrane run``, if and when the process imports pyopencl.

This folder is on a child's PYTHONPATH. Any Python may run this file, Python 2 too, so its types
are in comments, and it imports nothing new.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence  # noqa: F401
    from importlib.machinery import ModuleSpec  # noqa: F401
    from types import ModuleType  # noqa: F401


class Hook:
    """Adds a step to the loading of pyopencl."""

    def __init__(self, membrane_spec=None):
        # type: (ModuleSpec | None) -> None
        self.membrane_spec = membrane_spec  # in the main process, whose sys.path may have lost it

    def find_spec(self, name, path=None, target=None):
        # type: (str, Sequence[str] | None, ModuleType | None) -> ModuleSpec | None
        if name != "pyopencl":
            return self.membrane_spec if name == "membrane" else None
        for finder in sys.meta_path:
            if finder is not self and hasattr(finder, "find_spec"):
                spec = finder.find_spec(name, path, target)
                if spec is not None:
                    return self.extend(spec)
        return None

    def extend(self, spec):
        # type: (ModuleSpec) -> ModuleSpec
        if spec.loader is None or not hasattr(spec.loader, "exec_module"):
            return spec
        load = spec.loader.exec_module

        def exec_module(module):
            # type: (ModuleType) -> None
            load(module)
            if self in sys.meta_path and module.__name__ == "pyopencl":
                if self.membrane_spec is None:
                    import_membrane()
                else:
                    __import__("membrane")
                # A new list, since the import system may be going through the old one.
                sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

        spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def import_membrane():
    # type: () -> None
    from importlib.util import find_spec

    # An unrelated package has the same name, and an older membrane could not report.
    spec = None if "membrane" in sys.modules else find_spec("membrane")
    for folder in (spec and spec.submodule_search_locations) or ():
        if os.path.isdir(os.path.join(folder, "frontends", "startup")):
            try:
                __import__("membrane")
            except ImportError:  # as with a pyopencl that is too old
                return


def step_aside():
    # type: () -> None
    """Leave the path as it would have been, and run the sitecustomize that this one hides."""
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [folder for folder in sys.path if folder != here]
    # The caller, `site`, expects an ImportError if there is none. Python 2 empties a module that
    # nothing holds.
    vars(step_aside)["module"] = sys.modules.pop("sitecustomize")
    __import__("sitecustomize")


if __name__ == "sitecustomize":
    if sys.version_info[:2] >= (3, 10):  # noqa: UP036
        sys.meta_path.insert(0, Hook())
    step_aside()
