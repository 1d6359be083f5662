"""What listeners hear of each command."""

import copy

import numpy as np
import pyopencl as cl
import pytest
from support import RW

from membrane.registry import listeners


class Recorder(listeners.Listener):
    def __init__(self):
        self.commands, self.log = [], []

    def submit(self, command, proceed):
        self.log.append("submitting")
        event = proceed()
        self.log.append("submitted")
        self.commands.append(copy.copy(command))  # before it drops its objects
        return event

    def waited(self, event):
        self.log.append(event.serial)

    def finished(self, timeline):
        self.log.append("finished")


@pytest.fixture
def heard(rig):
    with listeners.subscribed(recorder := Recorder()):
        yield recorder
    rig.queue.finish()


def spelt(command, **names):
    """Write accesses as "name r 0:16", with a ? for those that are not exact."""
    by_id = {id(getattr(getattr(v, "_mb_record", v), "allocation", v)): k for k, v in names.items()}
    return [
        f"{by_id[id(each.allocation or each.host)]} "
        f"{'r' * each.reads}{'w' * each.writes}{'?' * (not each.is_exact)} "
        + ",".join(f"{span.start}:{span.stop}" for span in each.spans)
        for each in command.accesses
    ]


HOST = np.zeros(16, np.float32)
RECT = {"buffer_origin": (4, 1), "host_origin": (0, 0), "region": (8, 2), "buffer_pitches": (32,)}
BOX = {"origin": (0, 0), "region": (2, 1)}
CORNERS = {"src_origin": (0, 0), "dest_origin": (0, 1), "region": (2, 1)}
COMMANDS = [
    (lambda q, a, b, i: cl.enqueue_copy(q, HOST, a, src_offset=8), ["a r 8:72", "host w 0:64"]),
    (lambda q, a, b, i: cl.enqueue_copy(q, a[128:], HOST), ["host r 0:64", "a w 128:192"]),
    (lambda q, a, b, i: cl.enqueue_copy(q, b, a), ["a r 0:4096", "b w 0:4096"]),
    (
        lambda q, a, b, i: cl.enqueue_copy(q, b, a, byte_count=8, dst_offset=4),
        ["a r 0:8", "b w 4:12"],
    ),
    (
        lambda q, a, b, i: cl.enqueue_copy(q, HOST, a, **RECT),
        ["a r 36:44,68:76", "host w 0:16"],
    ),
    (
        lambda q, a, b, i: cl.enqueue_copy(q, a, HOST, **RECT),
        ["host r 0:16", "a w 36:44,68:76"],
    ),
    (
        lambda q, a, b, i: cl.enqueue_copy(
            q, b, a, src_origin=(0, 0, 1), dst_origin=(4,), region=(4, 1, 1)
        ),
        ["a r 4:8", "b w 4:8"],
    ),
    (lambda q, a, b, i: cl.enqueue_fill(q, a, np.int32(0), 8, offset=4), ["a w 4:12"]),
    (lambda q, a, b, i: cl.enqueue_copy(q, HOST, i, **BOX), ["i r 0:32", "host w 0:32"]),
    (lambda q, a, b, i: cl.enqueue_copy(q, i, HOST, **BOX), ["host r 0:32", "i w 0:32"]),
    (lambda q, a, b, i: cl.enqueue_copy(q, a, i, offset=16, **BOX), ["i r 0:32", "a w 16:48"]),
    (lambda q, a, b, i: cl.enqueue_copy(q, i, a, offset=16, **BOX), ["a r 16:48", "i w 0:32"]),
    (lambda q, a, b, i: cl.enqueue_copy(q, i, i, **CORNERS), ["i r 0:32", "i w 64:96"]),
    (lambda q, a, b, i: cl.enqueue_fill_image(q, i, HOST[:4], **BOX), ["i w 0:32"]),
    (lambda q, a, b, i: cl.enqueue_map_buffer(q, a, cl.map_flags.READ, 8, 2, "i"), ["a r 8:16"]),
    (
        lambda q, a, b, i: cl.enqueue_map_buffer(q, a, cl.map_flags.WRITE, 8, 2, "i")[
            0
        ].base.release(),
        ["a w 8:16"],
    ),
    (lambda q, a, b, i: cl.enqueue_migrate_mem_objects(q, [a, b]), []),
    (lambda q, a, b, i: cl.enqueue_marker(q), []),
]


@pytest.mark.parametrize("command, expected", COMMANDS)
def test_reads_and_writes(rig, heard, command, expected):
    memories = {"a": rig.buffer(), "b": rig.buffer(), "i": rig.image()}
    command(rig.queue, *memories.values())
    assert spelt(heard.commands[-1], host=HOST, **memories) == expected


def test_svm_and_its_tags(svm_rig, heard):
    queue, svm = svm_rig.queue, svm_rig.svm()
    part = cl.SVM(svm.buf[64:128])
    cl.enqueue_svm_memfill(queue, part, np.int32(0), 8)
    cl.enqueue_copy(queue, part, cl.SVM(svm.buf[:32]), byte_count=32)
    svm_rig.stamp(queue, (1,), None, part)
    with svm.map_ro(queue):
        pass
    assert [spelt(command, s=svm) for command in heard.commands] == [
        ["s w 64:72"], ["s r 0:32", "s w 64:96"], ["s rw? 64:128"], ["s r 0:4096"], ["s ? 0:4096"],
    ]  # fmt: skip


def test_a_launch_by_either_route_with_its_waits_and_its_site(rig, heard, debug):
    buffer, kernel = rig.buffer(), cl.Kernel(rig.program, "put")
    part = buffer[128:256]
    first = kernel(rig.queue, (1,), None, part, np.int32(1))
    kernel.set_arg(0, buffer)
    owner = buffer[:128]
    allocation = buffer._mb_record
    del buffer  # not `part`: PoCL 7.1 can abort if that is freed as its parent is used
    second = cl.enqueue_nd_range_kernel(rig.queue, kernel, (1,), None, wait_for=[first])
    second.wait()
    rig.queue.finish()
    one, two = heard.commands
    assert spelt(one, b=allocation) == ["b rw? 128:256"] and spelt(two, b=owner) == ["b rw? 0:4096"]
    assert one.name == two.name == "put" and one.timeline is two.timeline and not two.blocks
    assert two.waits == [first._mb_record] and two.site[0][0] == __file__
    assert heard.log == ["submitting", "submitted"] * 2 + [second._mb_record.serial, "finished"]


def test_a_refused_command_is_not_submitted_and_gets_pyopencls_own_error(rig, heard):
    with pytest.raises(TypeError, match="incompatible function arguments"):
        cl._cl._enqueue_fill_buffer(rig.queue, rig.buffer(), np.int32(0), "start", 4)
    with pytest.raises(cl.LogicError, match="INVALID_VALUE"):
        cl.enqueue_copy(rig.queue, HOST, cl.Buffer(rig.ctx, RW, 4))
    assert heard.log == ["submitting"] * 2


def test_a_listener_can_stop_a_command(rig, heard):
    buffer = rig.buffer(1)
    heard.submit = lambda command, proceed: 1 / (command.name != "stamp") and proceed()
    with pytest.raises(ZeroDivisionError):
        rig.stamp(rig.queue, (1,), None, buffer)
    assert rig.first(buffer) == 1
