"""The IPython extension."""

from __future__ import annotations

import argparse
import ast
import shlex
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from attrs import evolve
from IPython.core.error import UsageError
from IPython.core.magic import output_can_be_silenced
from IPython.core.magic_arguments import MagicArgumentParser

import _membrane_settings

from ..findings import suppression
from ..leakcheck import debug
from ..leakcheck.leftovers import Interval, left_by_cell
from ..registry.frames import LAUNCHER, assign_role
from ..registry.listeners import Listener
from ..reports import page, terminal, text, wording
from ..reports.formats import report_now
from ..reports.hazards import Hazards
from ..reports.leaks import summary_so_far
from ..reports.profiles import profile
from ..sanitizer import reporting

if TYPE_CHECKING:
    from IPython.core.interactiveshell import ExecutionResult, InteractiveShell

assign_role(__file__, LAUNCHER)

_has_started: list[bool] = []  # debug mode, which may have been on before


class _QueueTimer(Listener):
    """A queue cannot be given times later, and is seldom made in the cell that is profiled."""

    wants_timed_queues = True


_queue_timer = _QueueTimer()


def load_ipython_extension(shell: InteractiveShell) -> None:
    try:
        suppression.add_to_project(_membrane_settings.find(Path.cwd()).allow)
    except ValueError as error:
        raise UsageError(str(error)) from None
    _has_started[:] = [not debug.current]
    debug.debug()
    _queue_timer.subscribe()

    @output_can_be_silenced
    def membrane(line: str, cell: str | None = None) -> object:
        """Show the OpenCL leaks and hazards so far. Words after it are patterns that excuse some.

        %%membrane shows what one cell leaves behind. %%membrane --check looks for hazards in that
        cell, and also takes --nan, --compare, --replay and --allow. %%membrane --profile says where
        the cell's time goes.
        """
        if cell is None:
            _show_so_far(shell, _words(line))
            return None
        flags = _cell_flags(_words(line))
        if flags.profile:
            return _run_profiled(shell, cell, flags.allow)
        if flags.check:
            return _run_checked(shell, cell, flags)
        _need_debug_mode()
        interval = Interval()
        _after_this_cell(shell, lambda _: _show_leftovers(shell, interval))
        return _run(shell, cell)

    shell.register_magic_function(membrane, "line_cell", "membrane")


def unload_ipython_extension(shell: InteractiveShell) -> None:
    for magics in shell.magics_manager.magics.values():
        magics.pop("membrane", None)
    _queue_timer.unsubscribe()
    if any(_has_started):
        debug.debug(False)


def _words(line: str) -> list[str]:
    try:
        return shlex.split(line, comments=True)
    except ValueError as error:
        raise UsageError(f"cannot read the words after %membrane: {error}") from None


def _cell_flags(words: list[str]) -> argparse.Namespace:
    parser = MagicArgumentParser(prog="%%membrane")  # type: ignore[no-untyped-call]
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--profile", action="store_true")
    parser.add_argument("--nan", action="store_const", const=True)
    parser.add_argument("--compare")
    parser.add_argument("--replay", choices=_membrane_settings.REPLAYS)
    parser.add_argument("--allow", action="append", default=[])
    flags: argparse.Namespace = parser.parse_args(words)
    flags.check |= any(each is not None for each in (flags.nan, flags.compare, flags.replay))
    if flags.check and flags.profile:
        raise UsageError("--profile cannot be combined with the checks, which change all timing")
    if flags.allow and not (flags.check or flags.profile):
        raise UsageError("--allow needs --check or --profile")
    return flags


def _need_debug_mode() -> None:
    if not debug.is_debugging():
        raise UsageError("debug mode is off: call membrane.debug()")


def _show_so_far(shell: InteractiveShell, allow: list[str]) -> None:
    if flag := next((word for word in allow if word.startswith("--")), None):
        raise UsageError(f"%membrane takes only patterns to allow. Did you mean %%membrane {flag}?")
    _need_debug_mode()
    summary = summary_so_far(allow)
    _show(shell, terminal.plain(text.of_report(report_now(summary))), page.output(summary))


def _show_leftovers(shell: InteractiveShell, interval: Interval) -> None:
    found = left_by_cell(interval)
    title = wording.left_behind(found)
    plain = terminal.plain([terminal.line(title), *terminal.numbered(found, False)])
    _show(shell, plain, page.titled(title, found))


def _run_profiled(shell: InteractiveShell, cell: str, allow: list[str]) -> object:
    with profile(allow=allow) as times:
        _after_this_cell(shell, lambda _: _show(shell, repr(times), times._repr_html_()))
        return _run(shell, cell)


def _run_checked(shell: InteractiveShell, cell: str, flags: argparse.Namespace) -> object:
    from .checking import check  # only a checked program has to load replay

    def show(error: BaseException | None) -> None:
        section = period.section()
        section = evolve(section, findings=reporting.proved_by(error, section.findings))
        found = Hazards(section, period.seconds())
        _show(shell, str(found), found._repr_html_())

    with ExitStack() as stack:
        reporting.reporters.append(show)
        stack.callback(reporting.reporters.remove, show)
        options = {name: getattr(flags, name) for name in ("allow", "nan", "compare", "replay")}
        try:
            stack.enter_context(check(**options))
        except ValueError as error:
            raise UsageError(str(error)) from None
        period = reporting.periods[-1]
        _after_this_cell(shell, show)
        return _run(shell, cell)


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


def _after_this_cell(
    shell: InteractiveShell, report: Callable[[BaseException | None], None]
) -> None:
    """Report when the cell has ended, and IPython has stored its value or shown its exception."""

    def once(result: ExecutionResult | None) -> None:
        shell.events.unregister("post_run_cell", once)
        report(result.error_in_exec if result else None)

    shell.events.register("post_run_cell", once)
