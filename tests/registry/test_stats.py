import gc

import attrs
import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from support import MIB, RW, USE_HOST, python

import membrane
from membrane.registry.formatting import format_size


def test_shared_bytes_count_once_and_a_released_parent_still_counts(rig, growth):
    array = cla.empty(rig.queue, MIB, np.uint8)
    parent = array.base_data
    views = [array[5:], parent[:128], cl.Buffer.from_int_ptr(parent.int_ptr)]
    assert growth() == (MIB, 0, 0, 0)
    parent.release()
    assert growth() == (MIB, 0, 0, 0) and views[1].associated_memobject.size == MIB
    assert max(entry.device_bytes for entry in membrane.snapshot().objects) == MIB
    views[1].release()
    assert growth() == (0, 0, 0, 0)


def test_pool_bytes_move_between_in_use_and_unused(rig, growth):
    pool = rig.pool()
    block, size = pool(MIB), pool.managed_bytes
    alias = cl.Buffer.from_int_ptr(block.int_ptr)
    assert growth() == (size, 0, 0, 0) and alias.size == size
    del block
    assert growth() == (0, size, 0, 0)
    pool.free_held()
    assert growth() == (0, 0, 0, 0)
    pool(MIB)
    del pool
    assert growth() == (0, 0, 0, 0)


def test_a_host_array_counts_once_and_whole_until_its_last_pin_goes(rig, growth):
    host, target = np.zeros(MIB, np.uint8), rig.buffer()
    hosted = cl.Buffer(rig.ctx, USE_HOST, hostbuf=host)
    events = [cl.enqueue_copy(rig.queue, target, host[:16]) for _ in range(3)]
    events.append(cl.enqueue_copy(rig.queue, target, b"1234"))
    assert growth() == (4096, 0, 0, MIB + 4)
    hosted.release()
    events.pop().wait()
    events.pop().release()
    del events[0]
    assert growth() == (4096, 0, 0, MIB)
    events[0].wait()
    assert growth() == (4096, 0, 0, 0)


def test_a_buffer_on_svm_adds_no_bytes(svm_rig, growth):
    svm = svm_rig.svm(MIB)
    buffer = svm.as_buffer(svm_rig.ctx)
    svm.release()
    assert growth() == (MIB, 0, 0, 0) and buffer.size == MIB


def test_counts_and_peaks_by_kind(rig, no_gc):
    before = membrane.stats().kinds
    many = before["event"].peak_count + 10
    buffers = [cl.Buffer(rig.ctx, RW, 64) for _ in range(before["buffer"].peak_count + 10)]
    events = [rig.stamp(rig.queue, (1,), None, buffers[0]) for _ in range(many)]
    rig.queue.finish()
    events[0].release()
    now = membrane.stats().kinds
    assert now["event"].count == before["event"].count + many - 1 == len(membrane.live("event"))
    assert now["buffer"].bytes == before["buffer"].bytes + 64 * len(buffers)
    del events, buffers
    after = membrane.stats().kinds
    assert after["event"].peak_count == now["event"].count + 1
    assert after["buffer"].peak_count == now["buffer"].count
    assert (after["event"].count, after["buffer"].count) == (
        before["event"].count,
        before["buffer"].count,
    )


def test_live_lists_oldest_first_and_selects_by_class_or_name(rig):
    gc.collect()
    made = [rig.buffer(), cl.enqueue_marker(rig.queue), cl.UserEvent(rig.ctx), rig.pool()(64)]
    assert membrane.live()[-4:] == made
    assert membrane.live(cl.Buffer)[-1] is membrane.live("Buffer")[-1] is made[0]
    assert membrane.live(cl.UserEvent) == [made[2]] and membrane.live("event")[-2:] == made[1:3]
    assert membrane.live((cl.MemoryObjectHolder, "CommandQueue"))[-2:] == [made[0], made[3]]
    assert rig.program in membrane.live(cl.Program)
    with pytest.raises(ValueError, match="the kinds are platform"):
        membrane.live("bufer")
    with pytest.raises(TypeError, match="a kind is a class"):
        membrane.live(int)


def test_the_report_lists_objects_with_their_lines(rig, debug):
    buffer = membrane.wrap(rig.buffer(), label="[bold]\x1b[31m")
    (row,) = [line for line in membrane.report().splitlines() if repr(buffer) in line]
    assert "support.py:" in row and "\x1b" not in membrane.report()
    many = [rig.buffer() for _ in range(300)]
    assert f"{len(many)} buffers" in membrane.report()


@pytest.mark.parametrize("value, is_on", [("1", True), ("0", False), ("", False)])
@pytest.mark.exhaustive
@pytest.mark.unmeasured
def test_debug_mode_from_the_environment(value, is_on):
    program = "import membrane, support; r = support.Rig(); print(membrane.report())"
    output = python("-c", program, env={"MEMBRANE_DEBUG": value}).stdout
    assert ("support.py:" in output, "MEMBRANE_DEBUG=1" in output) == (is_on, not is_on)


def test_stats_cannot_be_changed_and_print_in_binary_units():
    stats = membrane.stats()
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        stats.device_bytes = 0
    assert "in use on the device" in str(stats) and hash(stats) == hash(attrs.evolve(stats))
    sizes = [0, 1023, 1536, MIB - 1, 200 * MIB, -MIB, 5 << 40]
    assert list(map(format_size, sizes)) == [
        "0 B",
        "1023 B",
        "1.5 KiB",
        "1 MiB",
        "200 MiB",
        "-1 MiB",
        "5 TiB",
    ]
