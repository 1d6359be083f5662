"""The IPython extension."""

from __future__ import annotations

import ast
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

from IPython.core.error import UsageError
from IPython.core.magic import output_can_be_silenced

import _membrane_settings

from ..findings import suppression
from ..leakcheck import debug
from ..leakcheck.leftovers import Interval, left_by_cell
from ..registry.frames import LAUNCHER, assign_role
from ..reports import page, terminal, wording
from ..reports.leaks import leaks

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

assign_role(__file__, LAUNCHER)

_has_started: list[bool] = []  # debug mode, which may have been on before


def load_ipython_extension(shell: InteractiveShell) -> None:
    try:
        suppression.add_to_project(_membrane_settings.find(Path.cwd()).allow)
    except ValueError as error:
        raise UsageError(str(error)) from None
    _has_started[:] = [not debug.current]
    debug.debug()

    @output_can_be_silenced
    def membrane(line: str, cell: str | None = None) -> object:
        """Show the OpenCL leaks so far, or with %%membrane what one cell leaves behind.

        Words after %membrane are patterns that excuse findings.
        """
        if not debug.is_debugging():
            raise UsageError("debug mode is off: call membrane.debug()")
        if cell is None:
            found = leaks(allow=_words(line))
            _show(shell, str(found), found._repr_html_())
            return None
        if line.strip():
            raise UsageError("%%membrane takes no argument")
        _report_after_this_cell(shell, Interval())
        return _run(shell, cell)

    shell.register_magic_function(membrane, "line_cell", "membrane")


def unload_ipython_extension(shell: InteractiveShell) -> None:
    for magics in shell.magics_manager.magics.values():
        magics.pop("membrane", None)
    if any(_has_started):
        debug.debug(False)


def _words(line: str) -> list[str]:
    try:
        return shlex.split(line, comments=True)
    except ValueError as error:
        raise UsageError(f"%membrane takes patterns to allow: {error}") from None


def _show(shell: Any, plain: str, html: str) -> None:
    """Display a report. As the cell's value it would displace IPython's last outputs."""
    shell.display_pub.publish({"text/plain": plain, "text/html": html})


def _run(shell: Any, cell: str) -> object:
    """Run the body of a cell under the cell's own name, and return its value."""
    source = "\n" + shell.transform_cell(cell)  # the magic is line 1
    number = shell.displayhook.prompt_count
    file = shell.compile.cache(source, number, raw_code="#%%membrane\n" + cell)
    tree = shell.transform_ast(shell.compile.ast_parse(source, file))
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    namespaces = shell.user_global_ns, shell.user_ns
    exec(shell.compile(tree, file, "exec"), *namespaces)
    return last and eval(shell.compile(ast.Expression(last.value), file, "eval"), *namespaces)


def _report_after_this_cell(shell: InteractiveShell, interval: Interval) -> None:
    """Report when the cell has ended, and IPython has stored its value or its traceback."""

    def report(result: object) -> None:
        shell.events.unregister("post_run_cell", report)
        found = left_by_cell(interval)
        title = wording.left_behind(found)
        plain = terminal.plain([terminal.line(title), *terminal.numbered(found, False)])
        _show(shell, plain, page.titled(title, found))

    shell.events.register("post_run_cell", report)
