"""Handles, their life cycle, pending work and byte counts. Knows nothing of patching.

The registry takes no locks, because a collection can run a ``__del__`` that releases an object
in the middle of any function here. It relies on the GIL instead: CPython switches threads,
handles signals and collects only at calls, taken jumps and allocations of containers. A line with
none of those before its last effect is therefore one atomic step, for a debugger too. So
``if a and b: x; y`` is one, and a line with ``or`` or ``else`` is not.
That is why some lines, here and in the boundary, hold several statements. Do not split them.
"""
