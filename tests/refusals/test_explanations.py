"""A refused call keeps its type, code and routine, and says which rule it has broken."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest
from refused_calls import CALLS
from support import RW, Rig, python, script

from membrane.boundary import driver
from membrane.refusals import table
from membrane.refusals.refusal import Refusal

RGBA = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT)
PROGRAM = Path(__file__).with_name("refused_calls.py")


def outcomes(mode, calls):
    """A call that is accepted, or that crashes the driver, has the outcome None."""
    found = []
    while len(found) < len(calls):
        done = python(PROGRAM, mode, *calls[len(found) :])
        found += map(json.loads, re.findall("^outcome (.*)", done.stdout, re.M))
        assert mode == "plain" or done.returncode == 0, done.stderr
        found += [None] * (len(found) < len(calls))
    return dict(zip(calls, found, strict=True))


@pytest.mark.parametrize("kind", CALLS)
@pytest.mark.sampled(5)
def test_each_kind_of_refusal(rig, kind):
    calls = [call for call in CALLS[kind] if rig.has_svm or "svm" not in call.lower()]
    plain = {call: each for call, each in outcomes("plain", calls).items() if each}
    is_lax = rig.queue.device.platform.name == "Oclgrind"
    assert len(plain) >= len(calls) * (0.3 if is_lax else 0.75)
    if is_lax:  # it has another code for this, and no list of kernels to confirm that by
        plain.pop('cl.Kernel(cl.Program(ctx, SOURCE), "put")', None)
    wrong = []
    for mode in ("imported", "checked"):
        for call, ours in outcomes(mode, [*plain]).items():
            own = plain[call]
            is_hazard = mode == "checked" and ours and ours["type"] == "HazardError"
            if not (
                ours
                and ours["status"] == own["status"]
                and (is_hazard or ours["type"] == own["type"])
                and (is_hazard or ours["text"].startswith(re.split("\n|#", own["text"])[0]))
                and len(re.findall(CALLS[kind][call], ours["text"], re.M)) == 1
            ):
                wrong.append((mode, call, own, ours))
    assert not wrong, "\n".join(map(str, wrong))


def test_memory_of_another_context_is_not_blamed_on_its_type(need):
    """PoCL refuses the launch, and Intel's runtime the argument."""
    rig = need("context checks")
    other = Rig()
    with pytest.raises(cl.LogicError, match=r"these contexts:(\n  <Context.*){2}"):
        other.stamp(rig.queue, (1,), None, rig.buffer())


def explained(routine, status, **arguments):
    """Stand in for a driver that refuses what these drivers take."""
    error = cl.Error(driver.native._ErrorRecord(routine, getattr(cl.status_code, status), ""))
    table.Explainer().refused(error, "", arguments)
    return error.what.what()


def launch(rig, status, size, local=None, offset=None, kernel=None, **more):
    sizes = {"global_work_size": size, "local_work_size": local, "global_work_offset": offset}
    given = {"queue": rig.queue, "kernel": kernel or rig.stamp, "values": {}, "bound": {}}
    return explained("clEnqueueNDRangeKernel", status, g_times_l=False, **sizes, **given | more)


def test_the_limits_of_a_gpu(rig, monkeypatch):
    limits = {"max_work_group_size": 1024, "max_work_item_sizes": [1024, 1024, 64]}
    monkeypatch.setattr(Refusal, "device", SimpleNamespace(address_bits=32, **limits))
    answers = {cl.kernel_work_group_info.WORK_GROUP_SIZE: 256}
    monkeypatch.setattr(
        driver, "current_work_group_info", lambda _, param, device: answers.get(param, [0, 0, 0])
    )
    assert "groups of 512 work-items, and the driver promises this kernel only 256" in launch(
        rig, "INVALID_WORK_GROUP_SIZE", (1024,), (512,)
    )
    # NVIDIA's driver would have run groups of 512.
    assert "does not divide" in launch(rig, "INVALID_WORK_GROUP_SIZE", (1000,), (512,))
    assert "the device allows 1,024" in launch(rig, "INVALID_WORK_GROUP_SIZE", (1000,), (2048,))
    kernel = rig.program.put
    inputs = kernel._mb_state.build_inputs._replace(options=b"-cl-std=CL2.0")
    monkeypatch.setattr(kernel._mb_state, "build_inputs", inputs)
    monkeypatch.setattr(driver, "version_of", lambda _: (2, 0))
    assert "only 256" in launch(rig, "INVALID_WORK_GROUP_SIZE", (1000,), (512,), kernel=kernel)
    assert "limit of 64 in dimension 2" in launch(
        rig, "INVALID_WORK_ITEM_SIZE", (1, 1, 128), (1, 1, 128)
    )
    assert "allow_empty_ndrange=True" in launch(rig, "INVALID_GLOBAL_WORK_SIZE", (4, 0))
    assert "reach 4,294,967,297 in dimension 0, and the device's size_t has 32 bits" in launch(
        rig, "INVALID_GLOBAL_OFFSET", (2,), None, (2**32 - 1,)
    )


def test_constant_arguments_that_are_too_large_together(rig):
    source = "kernel void two(constant int *a, constant int *b) {}"
    kernel, limit = (
        cl.Program(rig.ctx, source).build().two,
        rig.queue.device.max_constant_buffer_size,
    )
    bound = {at: cl.Buffer(rig.ctx, RW, limit) for at in range(2)}
    text = launch(rig, "OUT_OF_RESOURCES", (1,), kernel=kernel, bound=bound)
    assert f"was given {2 * limit:,} bytes in constant memory in all" in text


def test_a_sub_buffer_that_suits_only_another_device(rig, monkeypatch):
    part = rig.buffer()[1024:]
    monkeypatch.setattr(Refusal, "device", SimpleNamespace(mem_base_addr_align=8 * 4096))
    text = explained("clEnqueueReadBuffer", "MISALIGNED_SUB_BUFFER_OFFSET", mem=part)
    assert "starts at 1,024, and this queue's device needs a multiple of 4096" in text


def test_a_program_that_was_built_for_another_device(rig, monkeypatch):
    monkeypatch.setattr(driver, "build_info", lambda *_: -1)
    assert "was not built for this queue's device" in launch(
        rig, "INVALID_PROGRAM_EXECUTABLE", (1,)
    )


@pytest.mark.parametrize(
    "shape, row, plane, text",
    [
        ((4, 4), 48, 0, "the row pitch, 48, has to be at least 64"),
        ((4, 4), 68, 0, ""),
        ((4, 4), 64, 256, "the slice pitch, 256, has to be 0 for an image of one or two"),
        ((4, 4, 2), 68, 260, "the slice pitch, 260, has to be at least 272"),
        ((4, 4, 2), 64, 260, ""),
    ],
)
def test_the_pitches_of_a_transfer_need_not_be_multiples(rig, shape, row, plane, text):
    image = cl.create_image(rig.ctx, RW, RGBA, shape)
    box = {"origin": (0, 0, 0), "region": shape, "row_pitch": row, "slice_pitch": plane}
    found = explained("clEnqueueReadImage", "INVALID_VALUE", mem=image, **box)
    assert text in found and bool(found) == bool(text)


@pytest.mark.parametrize("width, text", [(100, "pad each row to 2,048 bytes"), (128, "")])
def test_a_gpu_aligns_the_rows_of_an_image_on_a_buffer(rig, monkeypatch, width, text):
    on_intel = rig.queue.device.platform.name == "Intel(R) OpenCL"
    assert not on_intel or driver.image_pitch_alignment(rig.queue.device._mb_native) > 0
    monkeypatch.setattr(driver, "image_pitch_alignment", lambda _: 64)
    desc = cl.ImageDescriptor()
    desc.image_type, desc.shape = cl.mem_object_type.IMAGE2D, (width, 2)
    desc.buffer = memory = rig.buffer()
    given = {"context": rig.ctx, "desc": desc, "format": RGBA}
    found = explained("clCreateImage", "INVALID_IMAGE_DESCRIPTOR", **given)
    assert memory and text in found and bool(found) == bool(text)


def test_bad_flags_of_a_map(rig):
    flags = cl.map_flags.READ | cl.map_flags.WRITE_INVALIDATE_REGION
    for given, text in (flags, "excludes READ and WRITE"), (64, "no combination of cl.map_flags"):
        assert text in explained(
            "clEnqueueMapBuffer", "INVALID_VALUE", buf=rig.buffer(), flags=given
        )


def test_nothing_is_said_that_no_query_confirms(rig):
    """Each call is valid, so whatever code a driver gives for it, no cause holds."""
    buffer, image, host = rig.buffer(), rig.image(), np.zeros(16, np.float32)
    descriptor = cl.ImageDescriptor()
    descriptor.image_type, descriptor.shape = cl.mem_object_type.IMAGE2D, (4, 4)
    corner, new = {"region": (2, 2), "origin": (2, 2)}, {"context": rig.ctx, "flags": RW}
    origins = {"buffer_origin": (), "host_origin": ()}
    valid = {
        "clCreateBuffer": {"size": 64, **new},
        "clCreateSubBuffer": {"parent": buffer, "origin": 0, "size": 4096},
        "clCreateImage": {"format": image.format, "desc": descriptor, **new},
        "clEnqueueReadBuffer": {"mem": buffer, "hostbuf": host, "src_offset": 4032},
        "clEnqueueCopyBuffer": {"src": buffer, "dst": rig.buffer()},
        "clEnqueueFillBuffer": {"mem": buffer, "pattern": host, "offset": 64, "size": 4032},
        "clEnqueueMapBuffer": {"buf": buffer, "flags": 3, "offset": 0, "shape": 512, "dtype": "d"},
        "clEnqueueReadBufferRect": {"mem": buffer, "region": (64, 64), **origins},
        "clEnqueueWriteImage": {"mem": image, "hostbuf": host, **corner},
        "clEnqueueCopyImageToBuffer": {"src": image, "dest": buffer, "offset": 4032, **corner},
    }
    # These codes say themselves what is wrong, and only their numbers are added.
    proving = "CONTEXT|OVERLAP|MISMATCH|KERNEL_ARGS|OUT_OF_HOST|ALLOCATION_FAILURE|PYTHON"
    codes = {code for row in table.TABLE for code in row.codes.split()}
    codes = [code for code in codes if not re.search(proving, code)]
    said = [launch(rig, code, (64, 2), (8, 2), (1, 1)) for code in codes]
    said += [
        explained(routine, code, queue=rig.queue, **arguments)
        for routine, arguments in valid.items()
        for code in codes
        if code != "OUT_OF_RESOURCES" or "Enqueue" in routine
    ]
    assert len(said) > 150 and set(said) == {""}


def test_a_lack_of_resources_is_blamed_on_memory_only_if_that_is_full(rig, monkeypatch):
    buffer = rig.buffer()
    arguments = {"queue": rig.queue, "mem": buffer}
    assert explained("clEnqueueReadBuffer", "OUT_OF_RESOURCES", **arguments) == ""
    monkeypatch.setattr(Refusal, "device", SimpleNamespace(global_mem_size=buffer.size))
    assert "x Buffer" in explained("clEnqueueReadBuffer", "OUT_OF_RESOURCES", **arguments)


def test_without_a_driver_the_error_points_to_the_doctor(tmp_path):
    source = "import membrane, pyopencl; pyopencl.get_platforms()"
    done = python("-c", source, env={"OCL_ICD_VENDORS": str(tmp_path / "none.so")})
    assert (
        "PLATFORM_NOT_FOUND_KHR - no OpenCL driver was found; run `membrane doctor`" in done.stderr
    )


@pytest.mark.exhaustive
def test_an_explanation_changes_nothing_that_the_program_can_see():
    script("""
        import gc, warnings
        gc.disable()
        source = "kernel void f(local int *p, int n) { p[0] = n; }"
        kernel, buffer = cl.Program(ctx, source).build("-w").f, rig.buffer()
        before = len(membrane.live())
        warnings.simplefilter("error")
        for call in (
            lambda: kernel(queue, (3,), (2,), cl.LocalMemory(64), np.int32(1)),
            lambda: kernel(queue, (3,), None, cl.LocalMemory(64), rig.buffer()),
            lambda: cl.enqueue_copy(queue, rig.buffer(), np.zeros(9999)),
        ):
            try:
                call()
            except cl.LogicError as error:
                assert " - " in str(error)
            else:
                raise SystemExit("it was not refused")
        assert len(membrane.live()) == before
        assert not getattr(membrane.unwrap(kernel), "_wg_info_cache", None)
    """)
