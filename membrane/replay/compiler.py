"""A worker's builds, and the questions that only its compiler can answer."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
from attrs import evolve

from ..boundary.driver import RENAMED
from .capture import Source, header_file

_MOST_PROGRAMS = 48
_LONGEST_MACROS = 64 << 10  # bytes
_MACROS = """
#define MB_QUOTE(mb_x) #mb_x
#define MB_VALUE(mb_x) MB_QUOTE(mb_x)
constant char mb_text[] = "\\n"
%s;
kernel void mb_macros(global char *mb_out) {
    for (uint mb_at = 0; mb_at < sizeof(mb_text) && mb_at < %d; mb_at++)
        mb_out[mb_at] = mb_text[mb_at];
}"""
# Clang refuses to put a variable into the section of a constant. OpenCL C 1 has no such variables.
_ONLY_CONSTANTS = """
#if __OPENCL_C_VERSION__ >= 200
#if !__has_extension(pragma_clang_attribute_namespaces)
#error
#endif
constant int mb_constant __attribute__((section("membrane"))) = 1;
#pragma clang attribute push (__attribute__((section("membrane"))), apply_to = variable(is_global))
#endif
%s
#if __OPENCL_C_VERSION__ >= 200
#pragma clang attribute pop
#endif
"""


class Compiler:
    """A program has the type Any, since pyopencl's stubs lack most of its methods."""

    def __init__(self, queue: cl.CommandQueue, folder: Path) -> None:
        self._queue, self._folder = queue, folder
        self.program = lru_cache(_MOST_PROGRAMS)(self._build)
        self.errors = lru_cache(_MOST_PROGRAMS)(self._errors)
        self.helper = cache(lambda source: self._build(source).all_kernels()[0])

    def _build(self, source: Source) -> Any:
        options = [source.options] if source.options else []
        if source.headers:
            # A driver's cache knows the folder's name, and may not look at the files.
            name = hashlib.sha256(repr(source.headers).encode()).hexdigest()[:32]
            for index, header in enumerate(source.headers):
                self._write(f"{name}/{header_file(index)}", header.text)
            options += ["-I", name]
        return cl.Program(self._queue.context, source.text).build(options)

    def _write(self, path: str, text: str) -> None:
        """Make `path` lead to it from the current folder, since an option can have no spaces."""
        os.chdir(self._folder)
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_bytes(text.encode())

    def _errors(self, source: Source) -> str:
        """Return the log if it does not build."""
        try:
            self.program(source)
        except cl.RuntimeError as error:
            return str(error)
        return ""

    def kernel(self, source: Source, name: str) -> cl.Kernel:
        """PoCL puts a prefix before the name of a kernel that a built-in function has too."""
        program, plain = self.program(source), name.removeprefix(RENAMED)
        names = program.kernel_names.split(";")
        return cl.Kernel(
            program, next((n for n in (name, plain, RENAMED + plain) if n in names), name)
        )

    def may_have_variables(self, source: Source) -> bool:
        """Tell whether a program keeps any in global memory, which no capture has.

        A driver's size of them may count constants too, and on ROCm it is never 0.
        """
        try:
            info = cl.program_build_info.GLOBAL_VARIABLE_TOTAL_SIZE
            size = self.program(source).get_build_info(self._queue.device, info)
        except (AttributeError, cl.LogicError):  # before OpenCL 2.0
            return False
        return bool(size and self.errors(evolve(source, text=_ONLY_CONSTANTS % source.text)))

    def macros(self, names: Sequence[str], options: str) -> dict[str, str]:
        """Return the values of those names that are macros before any source."""
        lines = (f'#ifdef {name}\n"{name} " MB_VALUE(({name})) "\\n"\n#endif\n' for name in names)
        source = Source(_MACROS % ("".join(lines), _LONGEST_MACROS), options, "user")
        text = np.zeros(_LONGEST_MACROS, np.uint8)
        out = cl.Buffer(self._queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=text)
        self.kernel(source, "mb_macros")(self._queue, (1,), None, out)
        cl.enqueue_copy(self._queue, text, out)
        found = re.findall(r"^(\w+) (.*)", text.tobytes().decode(errors="replace"), re.MULTILINE)
        return {name: value.strip("( )") for name, value in found}

    def is_here_first(self, is_quoted: bool, is_in_header: bool) -> bool:
        """Tell whether an include takes a file in the current folder before one in that of -I."""
        include = '#include "name.h"' if is_quoted else "#include <name.h>"
        self._write("name.h", "here")
        self._write("first/name.h", "elsewhere")
        self._write("second/outer.h", include)
        text = "kernel void\n%s\n(global int *p) {}" % (
            "#include <outer.h>" if is_in_header else include
        )
        return bool(self._build(Source(text, "-I first -I second", "user")).kernel_names == "here")
