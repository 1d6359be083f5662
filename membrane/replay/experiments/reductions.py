"""Test the laws that a reduction or a scan of pyopencl's relies on, with the launch's real input.

pyopencl combines elements in an order that depends on the device, and puts the neutral element in
wherever it has no other. So the operation has to be associative, and that element neutral. Code is
added to pyopencl's own kernel, which has the user's expressions as macros, to write a table.
"""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np
from attrs import evolve
from numpy.typing import NDArray

from ...boundary.build_inputs import BuildInputs
from ...workers.shared_file import SharedFile
from ..capture import Argument, Capture, Segment
from ..skips import NotReplayedError, Skip
from ..trial import Trial
from ..variant import BLOCK, Variant

RULE = "reduction"
_TRIPLES = 64
# The table has a row of these for each triple. e is the neutral element, and xx is op(x, x).
_COLUMNS = "x", "y", "z", "e", "ee", "eee", "ex", "xx", "exx", "left", "right"
_X, _Y, _Z, _E, _EE, _EEE, _EX, _XX, _EXX, _LEFT, _RIGHT = range(len(_COLUMNS))
# The first triple is the start of the input. The others are spread over it.
_TABLE = """
if (get_global_id(0) == 0 && {count} > 0) for (long mb_row = 0; mb_row < {rows}; mb_row++) {{
    {type} mb_v[3];
    for (long mb_k = 0; mb_k < 3; mb_k++) {{
        long i = {first} + (mb_row * {count} / {rows} + mb_k * (1 + 7 * mb_row)) % {count} * {step};
        mb_v[mb_k] = {element};
    }}
    {type} mb_x = mb_v[0], mb_y = mb_v[1], mb_z = mb_v[2], mb_e = {neutral};
    {type} mb_ee = MB_OP(mb_e, mb_e), mb_eee = MB_OP(mb_ee, mb_e), mb_ex = MB_OP(mb_e, mb_x);
    {type} mb_xx = MB_OP(mb_x, mb_x), mb_exx = MB_OP(mb_e, mb_xx);
    {type} mb_a = MB_FIRST(mb_x), mb_b = MB_FIRST(mb_y);
    {type} mb_ab = MB_OP(mb_a, mb_y), mb_bc = MB_OP(mb_b, mb_z);
    {type} mb_left = MB_OP(mb_ab, mb_z), mb_right = MB_OP(mb_a, mb_bc);
    global {type} *mb_out = (global {type} *)mb_table + mb_row * {width};
    {stores}
}}
"""


class _Template(NamedTuple):
    """What has to be known of one of pyopencl's kernels."""

    operation: str  # the macro, by which the kernel is also recognized
    output: str  # a parameter that points to the type of the operands
    anchor: str  # the text before which the table is made
    macros: str  # MB_OP, and MB_FIRST for what becomes of an element that begins a run of them
    after: str  # code that follows the table
    fields: dict[str, str]  # for `_TABLE`


# By the end of the kernel's name. Each work-item of a reduction starts from the neutral element, so
# a + fabs(b) is correct there. The results of its work-groups are put behind the table.
_TEMPLATES = {
    "_stage1": _Template(
        "#define PCL_REDUCE(",
        "pcl_out",
        "for (unsigned pcl_s = 0;",
        "#define MB_OP PCL_REDUCE\n#define MB_FIRST(mb) MB_OP(mb_e, mb)",
        f"pcl_out = (global pcl_out_type *)mb_table + {_TRIPLES * len(_COLUMNS)};",
        {
            "type": "pcl_out_type",
            "neutral": "pcl_acc",
            "count": "(pcl_start < pcl_stop && pcl_step > 0 ? n : 0)",
            "first": "pcl_start",
            "step": "pcl_step",
            "element": "PCL_READ_AND_MAP(i)",
        },
    ),
    # Only the last kernel of a scan has its neutral element. Its operands are partial results.
    "_final_update": _Template(
        "#define psc_SCAN_EXPR(",
        "psc_partial_scan_buffer",
        "if (psc_GID_0 != 0)",
        "#define MB_OP(mb_l, mb_r) psc_SCAN_EXPR(mb_l, mb_r, false)\n#define MB_FIRST(mb) mb",
        "return;",
        {
            "type": "psc_scan_type",
            "neutral": "psc_carry",
            "count": "(long)N",
            "first": "0",
            "step": "1",
            "element": "psc_partial_scan_buffer[i]",
        },
    ),
}
_WITH_OWN_OPERATIONS = "array.py", "algorithm.py"
_IF_UNUSED = " All is well if only a field that is never used differs."


def has_given_operation(inputs: BuildInputs) -> bool:
    """pyopencl's own, as in ``cl.array.sum``, are taken to be right, which saves a build."""
    return not any(map(inputs.stack.passes_through, _WITH_OWN_OPERATIONS))


def of_laws(trial: Trial) -> None:
    capture = trial.capture
    suffix = next((each for each in _TEMPLATES if capture.kernel.endswith(each)), None)
    if suffix is None or trial.control is None:
        return
    template = _TEMPLATES[suffix]
    if template.operation not in capture.source.text:
        return
    output = next((each for each in capture.arguments if each.name == template.output), None)
    if output is None or not output.numbers() or template.anchor not in capture.source.text:
        raise NotReplayedError(Skip.LAWS)
    is_scan = suffix == "_final_update"
    groups = 0 if is_scan else capture.global_size[0] // (capture.local_size or (1,))[0]
    table = _LawTable(_run(trial, template, output, groups), output)
    if (found := _broken_law(table, is_scan)) is not None:
        is_proved, message, remedy = found
        if output.fields:
            is_proved, remedy = False, remedy + _IF_UNUSED
        offset = capture.source.text.index(template.operation)
        line = trial.lines.of_macro("its operation is", offset)
        trial.report(RULE, is_proved, message, remedy, lines=[line] if line else [])


def _run(trial: Trial, template: _Template, output: Argument, groups: int) -> NDArray[np.uint8]:
    """Return the bytes of the table and of the groups' results, with a row for each element."""
    size, file = (_TRIPLES * len(_COLUMNS) + groups) * output.element, SharedFile()
    try:
        capture = _with_table(
            trial.capture, template, Segment(file.append([memoryview(bytes(size))]))
        )
        segment = len(capture.segments) - 1
        data = trial.read(Variant(capture), {segment: np.arange(-(-size // BLOCK))})[segment]
    finally:
        file.close()
    return data.reshape(-1, output.element)


def _with_table(capture: Capture, template: _Template, table: Segment) -> Capture:
    stores = " ".join(f"mb_out[{at}] = mb_{name};" for at, name in enumerate(_COLUMNS))
    code = _TABLE.format(rows=_TRIPLES, width=len(_COLUMNS), stores=stores, **template.fields)
    before, anchor, rest = capture.source.text.rpartition(template.anchor)
    before = re.sub(rf"\bvoid {capture.kernel}\(", r"\g<0>global void *mb_table, ", before)
    text = f"{before}\n{template.macros}\n{code}{template.after}\n{anchor}{rest}"
    argument = Argument("mb_table", "memory", size=table.size, segment=len(capture.segments))
    return evolve(
        capture,
        source=evolve(capture.source, text=text),
        arguments=(argument, *capture.arguments),
        segments=(*capture.segments, table),
    )


class _LawTable:
    """What the added code has written: a row for each triple, then each work-group's result."""

    def __init__(self, elements: NDArray[np.uint8], output: Argument) -> None:
        dtypes = [(offset, np.dtype(name)) for offset, name in output.numbers()]
        # One array for each number in an element.
        self._fields = [
            elements[:, offset : offset + dtype.itemsize].copy().view(dtype).ravel()
            for offset, dtype in dtypes
        ]
        self.groups = np.arange(_TRIPLES * len(_COLUMNS), len(elements))

    @staticmethod
    def column(number: int) -> NDArray[np.intp]:
        return np.arange(_TRIPLES) * len(_COLUMNS) + number

    def _size(self, elements: NDArray[np.intp]) -> NDArray[np.float64]:
        """Return each element's largest float. A smaller field may hold only a rounding error."""
        floats = [each[elements] for each in self._fields if each.dtype.kind == "f"]
        with np.errstate(all="ignore"):
            return np.asarray(np.abs([np.zeros(len(elements)), *floats]).max(axis=0), float)

    def differ(self, first: int, second: int, *operands: int) -> NDArray[np.bool_]:
        """Tell, by field and by triple, where two columns differ by more than rounding.

        A triple that has a NaN or an infinity does not count.
        """
        sizes = [self._size(self.column(each)) for each in (first, second, *operands)]
        size, found = np.max(sizes, axis=0), []
        for field in self._fields:
            a, b = field[self.column(first)], field[self.column(second)]
            if field.dtype.kind != "f":
                found.append((a != b) & np.isfinite(size))
                continue
            # An expression for doubles may compute in single precision.
            precision = max(np.finfo(field.dtype).eps, np.finfo(np.float32).eps) ** 0.5
            with np.errstate(all="ignore"):
                distance = np.abs(a.astype(float) - b.astype(float))
                found.append(distance > precision * size + np.finfo(field.dtype).tiny)
        return np.array(found)

    def are_equal(self, first: NDArray[np.intp], second: NDArray[np.intp]) -> NDArray[np.bool_]:
        """Tell for each field whether all of the `first` elements equal the `second` exactly."""
        return np.array([(field[first] == field[second]).all() for field in self._fields])

    def text(self, triple: int, column: int) -> str:
        numbers = [str(field[self.column(column)[triple]]) for field in self._fields]
        return numbers[0] if len(numbers) == 1 else f"({', '.join(numbers)})"


def _broken_law(table: _LawTable, is_scan: bool) -> tuple[bool, str, str] | None:
    """Return whether it is proved to spoil the result, a message and a remedy."""
    remedy = "Give an element that changes no other, such as 0 for a sum or INT_MAX for a minimum."

    def not_neutral(triple: int) -> str:
        e, x, ex = (table.text(triple, each) for each in (_E, _X, _EX))
        return f"starts from {e}, which is not neutral: with {x} from its input, that gives {ex}"

    keeps_input = table.are_equal(table.column(_EX), table.column(_X))
    if (table.differ(_EE, _EEE)[:, 0] & ~keeps_input).any():  # each use of e moves the result
        return True, not_neutral(int(table.differ(_EX, _X).any(axis=0).argmax())), remedy
    if (is_unequal := table.differ(_LEFT, _RIGHT, _X, _Y, _Z).any(axis=0)).any():
        triple = int(is_unequal.argmax())
        x, y, z, left, right = (table.text(triple, each) for each in (_X, _Y, _Z, _LEFT, _RIGHT))
        message = (
            f"has an operation that is not associative: {x}, {y} and {z} from its input give "
            f"{left} if the first two are combined first, and {right} if the last two are"
        )
        remedy = (
            "Both a and b can be partial results. Move what applies to single elements into "
            f"{'input_expr' if is_scan else 'map_expr'}."
        )
        return True, message, remedy
    # An operation such as a && b changes an element, but not one of its own results.
    is_changed = table.differ(_EX, _X) & table.differ(_EXX, _XX)
    if is_scan:  # only the first element meets the neutral one
        is_spoilt = is_changed[:, 0]
    else:  # a maximum from 0 is right if any element is positive
        has_won = table.are_equal(table.groups, table.column(_EE)[:1])
        is_spoilt = is_changed.all(axis=1) & has_won
    if is_spoilt.any():
        return False, not_neutral(0), f"{remedy} All is well if it is meant to bound the result."
    return None
