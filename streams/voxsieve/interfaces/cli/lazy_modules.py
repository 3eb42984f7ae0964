"""Keeps NumPy's development tools unloaded until they are used. Only the CLI may do this, in its own process."""

import sys
from importlib.util import LazyLoader, find_spec, module_from_spec


def defer_numpy_tools() -> None:
    """Call this before importing SciPy. That reads every attribute of NumPy, which would load these in 65 ms."""
    import numpy

    for name in ("f2py", "testing"):
        if f"numpy.{name}" not in sys.modules and (spec := find_spec(f"numpy.{name}")) and spec.loader:
            spec.loader = LazyLoader(spec.loader)
            module = sys.modules[spec.name] = module_from_spec(spec)
            spec.loader.exec_module(module)
            setattr(numpy, name, module)
