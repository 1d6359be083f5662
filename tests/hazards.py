"""What the tests of the hazard checks share."""

import warnings
from contextlib import contextmanager

import numpy as np
import pyopencl as cl
from support import OUT_OF_ORDER, RW

import membrane
from membrane.findings.summary import RunSummary
from membrane.reports import verdict
from membrane.sanitizer import reporting
from membrane.sanitizer.section import HazardSection

SOURCE = """
#define I get_global_id(0)
typedef float real;
typedef struct { int count; float weight; } pair;
kernel void put(global int *p, int value) { p[I] = value; }
kernel void put_at(global int *p, int first, int step, int value) { p[first + step * I] = value; }
kernel void copy(global int *to, global int *from) { to[I] = from[I]; }
kernel void copy_const(global int *to, global const int *from) { to[I] = from[I]; }
kernel void taint(global int *to, global int *from, int value) { to[I] = from[I] ? value : 0; }
kernel void cast(global const int *p, int value) { ((global int *)p)[I] = value; }
kernel void halve(global float *samples) { samples[I] /= 2; }
kernel void scale(global float *out, global float *in, float gain) { out[I] = gain * in[I]; }
kernel void ones(global float *out) { out[I] = 1; }
kernel void forms(global float4 *v, global uchar *raw, global real *r, global pair *s,
                  float2 z, real x, uint n, local int *scratch) {}
kernel void paint(write_only image2d_t to) { write_imagef(to, (int2)(I % 4, I / 4), 1.0f); }
kernel void look(global float *out, read_only image2d_t from) {
    out[I] = read_imagef(from, (int2)(0, 0)).x;
}
"""
i32, f32 = np.int32, np.float32


class Lab:
    """Kernels that make each kind of mistake, and ways to make memory with known contents."""

    def __init__(self, rig):
        self.rig, self.ctx, self.queue = rig, rig.ctx, rig.queue
        self.program = cl.Program(rig.ctx, SOURCE).build()
        vars(self).update({each.function_name: each for each in self.program.all_kernels()})

    def other(self, in_order=True):
        return cl.CommandQueue(self.ctx, properties=0 if in_order else OUT_OF_ORDER)

    def holding(self, host, flags=RW):
        return cl.Buffer(self.ctx, flags | cl.mem_flags.COPY_HOST_PTR, hostbuf=host)

    def blank(self, kind="buffer", size=4000):
        return BLANK[kind](self.rig, size)

    def zeros(self, kind="buffer", size=4000):
        memory = self.blank(kind, size)
        if kind == "sub-buffer":  # PoCL 3.0 lets a copy run on into the parent
            parent = memory.associated_memobject
            cl.enqueue_copy(self.queue, parent, np.zeros(parent.size, np.uint8))
        cl.enqueue_copy(self.queue, memory, np.zeros(size, np.uint8))
        return memory

    def image(self):
        layout = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT)
        return cl.create_image(self.ctx, RW, layout, shape=(4, 4))

    def get(self, memory, count=1000, dtype=i32, on=None, **options):
        out = np.empty(count, dtype)
        cl.enqueue_copy(on or self.queue, out, memory, **options)
        return out


BLANK = {
    "buffer": lambda rig, size: cl.Buffer(rig.ctx, RW, size),
    "allocated buffer": lambda rig, size: cl.tools.DeferredAllocator(rig.ctx)(size),
    "sub-buffer": lambda rig, size: cl.Buffer(rig.ctx, RW, 4096 + 2 * size)[4096 : 4096 + size],
    "pooled buffer": lambda rig, size: rig.pool()(size),
    "svm": lambda rig, size: rig.svm(size),
    "allocated svm": lambda rig, size: cl.tools.SVMAllocator(rig.ctx)(size),
    "pooled svm": lambda rig, size: rig.svm_pool()(size),
}


class Found(list):
    """The rule of each warning, with a question mark after that of a note."""

    text = ""
    gaps = ()  # why commands could be checked only in part
    coverage = None


def checking(replay="none", **options):
    """Check a block by the host's rules alone. A replay would take most of a test's time."""
    return replaying(replay=replay, **options)


@contextmanager
def replaying(**options):
    found = Found()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with membrane.check(**options):
            period = reporting.periods[-1]
            found.gaps = period.gaps
            yield found
    found.coverage = coverage = period.coverage()
    assert reporting.Gap.FAILED.value not in {**coverage.reasons, **coverage.not_replayed}
    marks = {membrane.HazardWarning: "", membrane.HazardNote: "?"}
    ours = [each for each in caught if each.category in marks]
    found += [each.message.rule + marks[each.category] for each in ours]
    found.text = "\n".join(str(each.message) for each in ours)


def verdict_on(coverage):
    return verdict.sentence(RunSummary(sections=(HazardSection(coverage=coverage),)))
