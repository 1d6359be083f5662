"""Wrapper classes, crossing and installation: the only code that touches pyopencl's private names.

Above the boundary everyone sees wrappers; below it pyopencl's compiled layer sees native objects.
"""

import sys

from pyopencl import _cl

# If membrane was removed from sys.modules and is imported again, carry on with the first copy.
for _name, _module in getattr(_cl, "_mb_modules", {}).items():
    sys.modules.setdefault(_name, _module)
