"""A private variable that is used uninitialized, wherever in the source that use stands."""

import pytest
from corpus.kernels import Bench
from hazards import replaying

KERNEL = "kernel void k(global float *p, int n) { float sum; *p = n ? total(p) : 0; }"


@pytest.mark.parametrize("is_reached", [True, False])
@pytest.mark.exhaustive
def test_a_use_in_a_header_counts_if_it_is_reached(lab, tmp_path, is_reached):
    header = tmp_path / "total.h"
    header.write_text("float total(global float *p) {\n  float sum;\n  return sum + *p;\n}\n")
    with replaying() as found:
        t = Bench(lab.rig, f'#include "{header.as_posix()}"\n{KERNEL}', False)
        t.run(1, None, t.zeros(1), int(is_reached))
    assert found == ["uninitialized"] * is_reached
    assert (f"{header}:3: return sum + *p;" in found.text) == is_reached


def test_a_use_in_a_macro_is_a_note(lab):
    t = Bench(lab.rig, f"#define total(p) (sum + *p)\n{KERNEL}", False)
    with replaying() as found:
        t.run(1, None, t.zeros(1), 0)
    assert found == ["uninitialized?"] and "may use the variable 'sum'" in found.text
