"""The checks on devices that are busy, several, simulated or faulty."""

import pyopencl as cl
import pytest
from hazards import checking, i32
from support import RW, script

from membrane.boundary import driver
from membrane.sanitizer import probes
from membrane.sanitizer.reporting import Gap

ONE = i32(1)
POLLING = """
from hazards import *
from membrane.sanitizer import probes
lab, flags = Lab(rig), cl.svm_mem_flags
FINE = flags.READ_WRITE | flags.SVM_FINE_GRAIN_BUFFER

def poller(qualifier):
    return cl.Program(ctx, "kernel void poll(global " + qualifier + " int *p) {"
        "  volatile global int *f = p; for (long i = 0; i < 9000000000L && !f[0]; i++) {}"
        "  f[1] = f[0]; }").build().poll
"""
FILLED_BY_ONE_KERNEL = {"POCL_CPU_MAX_CU_COUNT": "1", "POCL_MAX_PTHREAD_COUNT": "1"}


@pytest.mark.parametrize(
    "memory, qualifier",
    [
        ("cl.SVM(flag := cl.svm_empty(ctx, FINE | flags.SVM_ATOMICS, 2, i32))", ""),
        ("cl.SVM(flag := cl.svm_empty(ctx, FINE, 2, i32))", "volatile"),
    ],
)
@pytest.mark.sampled(2)
@pytest.mark.unmeasured
def test_nothing_waits_for_a_kernel_that_polls_the_host(need, memory, qualifier):
    need("SVM atomics")
    source = f"""
probes.LONGEST_WAIT = 1000
with checking() as found:
    memory, other = {memory}, lab.other()
    flag[:] = 0
    event = poller({qualifier!r})(queue, (1,), None, memory)
    queue.flush()
    later = lab.put(other, (1000,), None, new := lab.blank(), i32(5))
    flag[0] = 1
    cl.wait_for_events([event, later])
    assert lab.get(new)[0] == 5
    lab.get(lab.blank())
print(flag[1], found)
"""
    assert script(POLLING + source, env=FILLED_BY_ONE_KERNEL) == "1 ['uninitialized']\n"


def test_a_probe_gives_up_on_a_device_that_is_filled_unseen(need):
    need("SVM atomics")
    source = """
from membrane.boundary import driver
probes.LONGEST_WAIT = 0.3
flag = cl.svm_empty(ctx, FINE | flags.SVM_ATOMICS, 2, i32)
flag[:] = 0
(poll := poller("")).set_args(cl.SVM(flag))
unseen = driver.native.CommandQueue(ctx._mb_native)
with checking() as found:
    lab.get(lab.zeros())
    event = driver.native.enqueue_nd_range_kernel(unseen, poll._mb_native, (1,), None)
    driver.flush(unseen)
    eventually(lambda: driver.status(event) == cl.command_execution_status.RUNNING)
    new, other = lab.blank(), lab.other()
    upload = cl.enqueue_copy(other, new, np.full(1000, 5, i32), is_blocking=False)
    flag[0] = 1
    upload.wait()
    driver.wait(event)
    print(flag[1], set(lab.get(new).tolist()), found)
"""
    assert script(POLLING + source, env=FILLED_BY_ONE_KERNEL) == "1 {5} []\n"


def test_an_interrupted_wait_forgets_nothing(lab, threads_rig, monkeypatch):
    def interrupted(queue, *args, wait=probes.wait):
        if queue is not lab.queue._mb_timeline.handle:  # one that another test has shared with C
            return wait(queue, *args)
        monkeypatch.undo()
        raise KeyboardInterrupt

    with checking() as found:
        blank, written = lab.blank(), lab.blank()
        monkeypatch.setattr(probes, "wait", interrupted)
        with pytest.raises(KeyboardInterrupt):
            lab.put(lab.queue, (1000,), None, written, ONE)
        lab.queue.finish()
        lab.get(written), lab.get(blank)
    assert found == ["uninitialized"]
    assert Gap.INTERRUPTED not in found.gaps


TWO_DEVICES = """
from hazards import *
from membrane.boundary import driver
devices = rig.ctx.devices[0].platform.get_devices()
rig.ctx = cl.Context(devices)
rig.queue = cl.CommandQueue(rig.ctx, devices[1])
lab, idle, used = Lab(rig), cl.CommandQueue(rig.ctx, devices[0]), set()

def spy(plain):
    def call(queue, *args, **kwargs):
        used.add(driver.device_address(driver.queue_info(queue, cl.command_queue_info.DEVICE)))
        return plain(queue, *args, **kwargs)
    return call

for name in ("fill_buffer", "read_buffer", "read_image", "write_image"):
    setattr(driver, name, spy(getattr(driver, name)))
with checking() as found:
    lab.get(lab.blank())
    lab.get(lab.blank("pooled buffer"))
    lab.get(lab.blank("sub-buffer"))
    lab.get(lab.image(), 64, f32, origin=(0, 0), region=(4, 4))
    lab.put(lab.queue, (1001,), None, lab.blank(), i32(1))
    C(idle).fill_all(written_by_c := lab.blank())
    idle.finish()
    assert not lab.get(written_by_c).any()
print(found, used == {devices[1].int_ptr})
"""


def test_probes_go_to_the_device_that_the_program_uses(rig):
    if "Portable" not in rig.queue.device.platform.name:
        pytest.skip("only PoCL makes two devices of one")
    name = "cpu" if rig.queue.device.name.startswith("cpu") else "pthread"
    output = script(TWO_DEVICES, env={"POCL_DEVICES": f"{name} {name}"})
    assert output == f"{['uninitialized'] * 4 + ['overflow']} True\n"


def test_a_driver_that_drops_fills(lab, need, monkeypatch):
    need("redzones")
    monkeypatch.setattr(driver, "fill_buffer", lambda *_: None)
    with checking() as found:
        lab.put(lab.queue, (1000,), None, buffer := lab.blank(), ONE)
        lab.get(buffer)
        assert found.gaps == {Gap.NO_POISON: 1}
        lab.put(lab.queue, (1001,), None, buffer, i32(0x12345678))
    assert found == ["overflow"] and "0x12345678" in found.text


def test_a_redzone_that_a_migration_wipes(lab, need):
    need("redzones")
    with checking() as found:
        buffer, queue = cl.tools.ImmediateAllocator(lab.queue)(4000), lab.queue._mb_native
        driver.wait(driver.fill_buffer(queue, buffer._mb_native, b"\0", 0, 8096))
        lab.put(lab.queue, (1000,), None, buffer, ONE)
    assert found == []


def test_oclgrind_gets_no_redzones_and_the_verdict_says_so(lab):
    with checking() as found:
        lab.put(lab.queue, (1000,), None, buffer := lab.blank(), ONE)
    has_redzone = driver.memory_info(buffer._mb_native, cl.mem_info.SIZE) > 4000
    assert has_redzone == lab.rig.offers("redzones") == (Gap.NO_REDZONE not in found.gaps)


@pytest.mark.parametrize("pixels", [256, 257])
def test_an_image_on_a_buffer_fits_as_it_would_without_a_redzone(lab, pixels):
    def outcome():
        descriptor, buffer = cl.ImageDescriptor(), cl.Buffer(lab.ctx, RW, 1024)
        descriptor.image_type, descriptor.shape = cl.mem_object_type.IMAGE1D_BUFFER, (pixels,)
        descriptor.pitches, descriptor.buffer = (0, 0), buffer
        form = cl.ImageFormat(cl.channel_order.R, cl.channel_type.FLOAT)
        try:
            image = cl.Image.__new__(cl.Image)
            cl.Image._custom_init(image, lab.ctx, RW, form, descriptor, None)
        except cl.Error as error:
            return error.code
        return image.get_image_info(cl.image_info.WIDTH)

    plain = outcome()
    with checking():
        assert outcome() == plain
    assert plain == 256 or pixels > 256
