"""Calls that OpenCL forbids, each with a part of its explanation.

As a program it makes some of them, and prints what came of each. Its arguments are a mode and the
calls. Not every driver refuses every call, and one that takes a call may crash.
"""

import json
import sys
import warnings
from contextlib import nullcontext

# In each line a call, then a pattern. Names in capitals, and k, b and im, are set up below.
KINDS = {
    "work sizes": r"""
k("nop")(q, (100, 60), (7, 3)) => 'nop': the local size \(7, 3\) does not divide the global size \(100, 60\) in dimension 0; round the global size up to 105, or pass None
k("nop")(q, [9, 9], np.array([2, 4])) => in dimensions 0 and 1; round the global size up to \(10, 12\)
cl.enqueue_nd_range_kernel(q, k("nop"), (9,), (2,)) => up to 10, or pass None
k("fixed")(q, (12,), (8,), b()) => up to 16\. If you round
k("nop")(q, (100,), (0,)) => the local size \(0,\) is 0 in dimension 0
k("nop")(q, (), None) => has 0 dimensions
k("nop")(q, (1, 1, 1, 1), None) => has 4 dimensions, and the device takes 1 to 3
k("nop")(q, (-1,), None) => the global size has the number -1 in dimension 0; check the arithmetic
k("nop")(q, (8, 9 / 2), None) => the global size has the float 4.5 in dimension 1; pass an integer, and divide with //
k("nop")(q, (8,), ("2",)) => the local size has a str in dimension 0
k("nop")(q, 4, None) => the global size is the number 4; pass a tuple, \(4,\)
k("nop")(q, None, None) => the global size is None
k("nop")(q, (4,), 4) => the local size is the number 4
k("nop")(q, (4,), None, global_offset=2) => the global offset is the number 2
k("nop")(q, (4,), (2, 2)) => the global size is \(4,\) and the local size is \(2, 2\)
k("nop")(q, (4,), None, (1, 1)) => and the global offset is \(1, 1\)
k("nop")(q, (MOST, 2), (MOST, 2)) => groups of [\d,]+ work-items, and the device allows
k("nop")(q, (1,), (2 * MOST,), g_times_l=True) => groups of [\d,]+ work-items
k("nop")(q, (1,), None, wait_for=[cl.enqueue_marker(q), None]) => item 1 of the wait list is None
k("nop")(q, (1,), None, wait_for=cl.enqueue_marker(q)) => wait_for is one event; pass a list
k("fixed")(q, (16,), (4,), b()) => reqd_work_group_size is \(8, 1, 1\), and the local size is \(4,\); pass the local size \(8,\)
k("fixed")(q, (12,), None, b()) => and the local size is None
""",
    "arguments": r"""
k("put")(q, (1,), None, b()) => 'put' takes 2 arguments \(p, value\), and was given 1; pass one
k("put")(q, (1,), b(), i32(1)) => was given 1; pass a local size, or None
k("put")(q, (1,), None, b(), i32(1), i32(2)) => takes 2 arguments \(p, value\), and was given 3
k("put")(q, (1,), None, b(), i32(1), b()) => and was given 3
k("put")(q, (1,), None, *[b(), i32(1)] * 5) => and was given 10
k("put").set_args(b()) => and was given 1
k("put").set_arg(2, i32(1)) => for argument 2, but has only 2 parameters \(p, value\)
launch(k("put"), {}) => no value for argument 0, 'p' \(int\*\) nor for argument 1, 'value' \(int\)
launch(k("put"), {1: i32(1)}) => 'put' has no value for argument 0, 'p' \(int\*\);
launch(k("loc"), {0: b()}) => has no value for argument 1, 'cache' \(int\*\);
launch(exposed(k("put")), {0: b()}) => lacks a value for one of its 2 parameters \(p, value\)
k("put")(q, (1,), None, b(), 1) => a Python int for 'value' \(int\)[.;] [Pp]ass np.int32
k("put").set_arg(1, 0.5) => a Python float for 'value'
k("put").set_args(b(), np.int64(1)) => int64 1 for 'value' \(int\)
k("put")(q, (1,), None, b(), b"12") => 2 bytes for 'value' \(int\), which has another size
k("put")(q, (1,), None, b(), object()) => an object for 'value'
k("put")(q, (1,), None, b(), b()) => device memory for 'value'
k("put")(q, (1,), None, b(), None) => None for 'value'
k("put")(q, (1,), None, b(), cl.LocalMemory(4)) => LocalMemory for 'value'
k("put")(q, (1,), None, i32(1), b()) => device memory for 'value' \(int\)[.;] [Cc]heck the order, since 'p' \(int\*\) has a wrong one too
k("put")(q, (1,), None, np.zeros(100), i32(1)) => a host array of 800 bytes for the pointer 'p'
k("put")(q, (1,), None, cla.zeros(q, 4, i32), i32(1)) => an Array for 'p' \(int\*\)[.;] [Pp]ass its .data
k("wide")(q, (1,), None, np.zeros(8, i32)[::2]) => 'v' \(int4\), and it is not contiguous
k("loc")(q, (1,), None, b(), b()) => device memory for 'cache' \(int\*\)[.;] [Pp]ass cl.LocalMemory
k("loc")(q, (1,), None, b(), cl.LocalMemory(0)) => LocalMemory\(0\) for 'cache'
k("look")(q, (1,), None, b(), im(), i32(1)) => for 's' \(sampler_t\)[.;] [Pp]ass a cl.Sampler
k("look")(q, (1,), None, b(), im(), b()) => device memory for 's'
k("look")(q, (1,), None, b(), im(F.WRITE_ONLY), SAMPLER) => a WRITE_ONLY image for the read_only parameter 'i'
k("put")(q, (1,), None, im(), i32(1)) => an image for 'p'
declared(None, i32)(q, (1,), None, b(), 0.5) => the float 0.5 for argument 1, 'value' \(int\), which is declared as int32; pass an integer
declared(None, i32).set_args(b(), 2**40) => pass a number from -2,147,483,648 to 2,147,483,647
declared(None, np.float32)(q, (1,), None, b(), b()) => a Buffer for argument 1.*pass a real number
declared(None, np.int64)(q, (1,), None, b(), 1) => int64 1 for 'value' \(int\)[.;] [Dd]eclare it as np.int32
declared(i32, None)(q, (1,), None, 1, i32(1)) => [Dd]eclare it as None
from_binary("put")(q, (1,), None, b(), np.int8(1)) => int8 1 for ('value'|argument 1, which has another size)
from_binary("put")(q, (1,), None, b(), 1) => a Python int for ('value'|argument 1, and that has no fixed size)
k("pot") => the program has no kernel 'pot'; use one that it has: .*put
cl.Kernel(cl.Program(ctx, "kernel void step() {}").build(), "step") => calls this kernel '_cl_step'
cl.Kernel(cl.Program(ctx, SOURCE), "put") => has not been built
""",
    "buffers": r"""
cl.Buffer(ctx, RW, 0) => the size is 0
cl.Buffer(ctx, F.COPY_HOST_PTR, hostbuf=np.zeros(0)) => the size is 0
cl.Buffer(ctx, RW, -4) => the size is the number -4
cl.Buffer(ctx, RW, 8 / 2) => the size is the float 4.0
cl.Buffer(ctx, F.COPY_HOST_PTR, np.zeros(4)) => the size is an array; pass it as hostbuf=
cl.Buffer(ctx, RW, HUGE) => the size is [\d,]+ bytes .* and the device's max_mem_alloc_size is [\d,]+
cl.tools.ImmediateAllocator(q)(HUGE) => max_mem_alloc_size
cl.tools.MemoryPool(cl.tools.ImmediateAllocator(q))(HUGE) => the pool's block .* max_mem_alloc_size
cl.Buffer(ctx, RW, hostbuf=np.zeros(4)) => no flag says what to do with it; add the flag COPY_HOST_PTR
cl.Buffer(ctx, F.COPY_HOST_PTR, 32) => the flag COPY_HOST_PTR needs a host array
cl.Buffer(ctx, F.COPY_HOST_PTR, 64, np.zeros(4)) => the size is 64 bytes, and the host array has 32
cl.Buffer(ctx, F.READ_ONLY | F.WRITE_ONLY, 4) => WRITE_ONLY and READ_ONLY exclude each other
cl.Buffer(ctx, F.USE_HOST_PTR | F.ALLOC_HOST_PTR, hostbuf=np.zeros(4)) => USE_HOST_PTR and ALLOC_HOST_PTR exclude
cl.Buffer(ctx, F.HOST_READ_ONLY | F.HOST_NO_ACCESS, 4) => exclude each other
cl.Buffer(ctx, 1_000_000, RW) => 1,000,000, which is no combination of cl.mem_flags
cl.SVMAllocation(ctx, HUGE, 0, 1) => max_mem_alloc_size|has no shared virtual memory
cl.SVMAllocation(ctx, 64, 3, 1) => the alignment is 3, which is no power of two
cl.SVMAllocation(ctx, 64, 1 << 20, 1) => has to offer only 128|has no shared virtual memory
cl.SVMAllocation(ctx, 64, 0, cl.svm_mem_flags.SVM_ATOMICS) => needs SVM_FINE_GRAIN_BUFFER
b().get_sub_region(4, 16) => the origin 4 is not a multiple of the device's alignment of \d+ bytes; start at 0 or
b()[4:20] => the origin 4 is not a multiple
b().get_sub_region(0, 0) => the size of the sub-buffer is 0
b().get_sub_region(origin=1024, size=4000) => 4,000 bytes from the origin 1,024 do not fit a buffer of 4,000 bytes
b()[1024:][1024:] => from the whole buffer, at the origin 2,048
b(F.READ_ONLY).get_sub_region(0, 16, RW) => of a READ_ONLY buffer cannot be READ_WRITE
b(F.HOST_NO_ACCESS).get_sub_region(0, 16, F.HOST_READ_ONLY) => of a HOST_NO_ACCESS buffer cannot be HOST_READ_ONLY
b().get_sub_region(0, 16, F.ALLOC_HOST_PTR) => cannot be given the flag ALLOC_HOST_PTR; leave it out
b(F.ALLOC_HOST_PTR)[:16] => which a slice takes from its buffer; use get_sub_region
""",
    "transfers": r"""
copy(np.zeros(1000), b()) => 8,000 bytes do not fit a buffer of 4,000 bytes; the whole host array \(1,000 x float64\)
copy(b(), bytes(8), dst_offset=3996) => 8 bytes at the offset 3,996 do not fit a buffer of 4,000 bytes
copy(b(), np.zeros(4), dst_offset=-8) => the dst_offset is the number -8
copy(b(), np.zeros(4), wait_for=[b()]) => item 0 of the wait list is a Buffer
cl.wait_for_events([None]) => item 0 of the wait list is None
rectangle((16, 8 / 2)) => the region has the float 4.0
cl.enqueue_fill_buffer(q, im(), i32(0), 0, 4) => takes a buffer, and was given <Image
copy(np.zeros(0), b()) => the size is 0
copy(b(), b(), dst_offset=8) => 4,000 bytes at the offset 8 do not fit a destination of 4,000 bytes; pass a byte_count
copy(b(), b(), src_offset=8, byte_count=3999) => do not fit a source
copy(x := b(), x, dst_offset=8, byte_count=16) => overlap in one piece of memory: bytes 0 to 15 and 8 to 23
copy((x := b())[:2048], x[1024:3072]) => bytes 1,024 to 3,071 and 0 to 2,047
copy(np.zeros(4), b(F.HOST_NO_ACCESS)) => made with HOST_NO_ACCESS, so the host may not read it
copy(b(F.HOST_READ_ONLY), np.zeros(4)) => made with HOST_READ_ONLY, so the host may not write it
rectangle((16, 0)) => the region \(16, 0, 1\) has a length of 0
rectangle((16, 4), buffer_pitches=(8,)) => the row pitch in buffer_pitches, 8, is less than the width, 16
rectangle((16, 4), host_pitches=(8,)) => the row pitch in host_pitches
rectangle((16, 4, 2), buffer_pitches=(16, 48)) => the slice pitch in buffer_pitches, 48, .* at least 64
rectangle((400, 11)) => with rows of 400 bytes, needs 4,400 bytes, and the buffer has 4,000
copy(b(), b(), src_origin=(0, 0), dst_origin=(0, 10), region=(400, 1)) => at the dst_origin \(0, 10, 0\)
copy(x := b(), x, src_origin=(0, 0), dst_origin=(4, 0), region=(8, 1)) => the region \(8, 1\) at \(0, 0\) and at \(4, 0\)
cl.enqueue_fill_buffer(q, b(), np.zeros(3, i32), 0, 48) => the pattern has 12 bytes, and that has to be a power of two
cl.enqueue_fill_buffer(q, b(), i32(0), 2, 48) => the offset, 2, is not a multiple of the pattern's 4 bytes
cl.enqueue_fill_buffer(q, b(), i32(0), 0, 46) => the size, 46, is not a multiple
cl.enqueue_fill_buffer(q, b(), i32(0), 4, 4000) => 4,000 bytes at the offset 4 do not fit
cl.enqueue_map_buffer(q, b(), cl.map_flags.READ, 0, (10, 100), "d") => 8,000 bytes do not fit .* check the shape
cl.enqueue_map_buffer(q, b(F.HOST_READ_ONLY), cl.map_flags.WRITE, 0, 1, "d") => may not write it
copy(cl.SVM(cl.csvm_empty(ctx, 4, i32)), np.zeros(9)) => the source has 72 bytes and the destination 16|has no shared
cl.enqueue_svm_memfill(q, cl.SVM(cl.csvm_empty(ctx, 3, i32)), np.int64(0)) => the size, 12, is not a multiple|has no shared
""",
    "images": r"""
cl.image_from_array(ctx, np.zeros((8, 8, 3), "B"), 3) => no READ_ONLY IMAGE2D of the format \(RGB, UNSIGNED_INT8\); use the nearest that it has, \(RGBA, UNSIGNED_INT8\), and pad each pixel to 4 channels
cl.create_image(ctx, RW, cl.ImageFormat(cl.channel_order.BGRA, cl.channel_type.FLOAT), (4, 4)) => the nearest that it has, \(RGBA, FLOAT\)$
cl.create_image(ctx, RW, RGBA, (device.image2d_max_width + 1, 4)) => the width of the image is [\d,]+, and the device's image2d_max_width is
cl.create_image(ctx, RW, RGBA, (4, 4, device.image3d_max_depth + 1)) => image3d_max_depth
cl.create_image(ctx, RW, RGBA, (1, 1, device.image_max_array_size + 1), is_array=True) => the array size of the image
cl.create_image(ctx, RW, RGBA, (8 / 2, 4)) => the shape has the float 4.0
cl.create_image(ctx, RW, RGBA, (0, 4)) => the width of the image is 0
cl.create_image(ctx, F.COPY_HOST_PTR, RGBA, (4, 4), (68,), np.zeros(99)) => the row pitch, 68, has to be a multiple of a pixel's 16 bytes, and at least 64
cl.create_image(ctx, F.COPY_HOST_PTR, RGBA, (4, 4, 2), (64, 260), np.zeros(99)) => the slice pitch, 260
cl.create_image(ctx, F.COPY_HOST_PTR, RGBA, (4, 4)) => needs a host array
cl.create_image(ctx, RW, RGBA, (251,), buffer=b()) => the image needs 4,016 bytes, and its buffer has 4,000
copy(np.zeros(99), im(), origin=(2, 0), region=(4, 4)) => the region \(4, 4, 1\) at the origin \(2, 0, 0\) does not fit an image of \(4, 4, 1\) pixels
copy(im(), im(), src_origin=(0, 0), dest_origin=(0, 1), region=(4, 4)) => at the dest_origin \(0, 1, 0\)
copy(im(), im(form=BYTES), src_origin=(0, 0), dest_origin=(0, 0), region=(4, 4)) => the source has the format \(RGBA, UNORM_INT8\) and the destination \(RGBA, FLOAT\)
copy(x := im(), x, src_origin=(0, 0), dest_origin=(1, 1), region=(2, 2)) => the region \(2, 2\) at \(0, 0\) and at \(1, 1\)
copy(b(), im(), offset=3840, origin=(0, 0), region=(4, 4)) => the region's 256 bytes at the offset 3,840 do not fit a buffer of 4,000 bytes
copy(im(), b(), offset=3840, origin=(0, 0), region=(4, 4)) => do not fit a buffer of 4,000 bytes
cl.enqueue_fill_image(q, im(), np.zeros(4, "f"), (0, 0), (5, 4)) => does not fit an image
cl.enqueue_map_image(q, im(), cl.map_flags.READ, (0, 0), (4, 5), (5, 4, 4), "f") => does not fit an image
""",
}
CALLS = {
    kind: dict(line.split(" => ") for line in lines.strip().splitlines())
    for kind, lines in KINDS.items()
}

SET_UP = '''
import numpy as np, pyopencl as cl, pyopencl.array as cla, pyopencl.tools
SOURCE = """
kernel void nop() {}
kernel void wide(int4 v) {}
kernel void put(global int *p, int value) { if (value == 77) *p = value; }
kernel __attribute__((reqd_work_group_size(8, 1, 1))) void fixed(global int *p) {}
kernel void loc(global int *p, local int *cache) {}
kernel void look(global float *p, read_only image2d_t i, sampler_t s) {}
"""
ctx = cl.create_some_context(interactive=False)
q, F, i32, kept = cl.CommandQueue(ctx), cl.mem_flags, np.int32, []
device, RW, program = q.device, F.READ_WRITE, cl.Program(ctx, SOURCE).build()
MOST, HUGE = device.max_work_group_size, device.max_mem_alloc_size + 1
RGBA = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT)
BYTES = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.UNORM_INT8)
SAMPLER = cl.Sampler(ctx, False, cl.addressing_mode.CLAMP, cl.filter_mode.NEAREST)
keep = lambda made: kept.append(made) or made
k = lambda name: cl.Kernel(program, name)
b = lambda flags=RW: keep(cl.Buffer(ctx, flags, 4000))
im = lambda flags=RW, form=RGBA: keep(cl.create_image(ctx, flags, form, (4, 4)))
copy = lambda *args, **kwargs: cl.enqueue_copy(q, *args, **kwargs)
exposed = lambda kernel: kernel.int_ptr and kernel
from_binary = lambda name: cl.Kernel(keep(cl.Program(ctx, [device], program.binaries).build()), name)
def rectangle(region, **pitches):
    copy(np.zeros(999), b(), buffer_origin=(0,), host_origin=(0,), region=region, **pitches)
def declared(*types):
    (kernel := k("put")).set_scalar_arg_dtypes(types)
    return kernel
def launch(kernel, values):
    for index, value in values.items():
        kernel.set_arg(index, value)
    cl.enqueue_nd_range_kernel(q, kernel, (1,), None)
'''


def main(mode, *calls):
    warnings.simplefilter("ignore")
    if mode != "plain":
        import membrane
    names = {}
    with membrane.check() if mode == "checked" else nullcontext():
        exec(SET_UP, names)
        for call in calls:
            outcome = None
            try:
                exec(call, names)
                names["q"].finish()
            except Exception as error:
                has_code = isinstance(error, names["cl"].Error)
                status = [error.code, error.routine] if has_code else []
                outcome = {"type": type(error).__name__, "status": status, "text": str(error)}
            print("outcome", json.dumps(outcome), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
