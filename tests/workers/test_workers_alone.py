"""Workers and shared files, without OpenCL."""

import os
import sys
from contextlib import closing

import pytest
from support import eventually, python

from membrane.workers import room, shared_file
from membrane.workers.messages import Lost, Raised
from membrane.workers.process import Worker
from membrane.workers.shared_file import CHUNK, SharedFile


@pytest.fixture
def worker():
    worker = Worker("builtins", os.environ)
    yield worker
    worker.stop()
    assert not worker.folder.exists()


def test_a_worker_answers_and_survives_an_error(worker):
    assert worker.call(60, "int", "x").name == "ValueError" and worker.is_usable
    assert worker.call(60, "divmod", 7, 2) == (3, 1)
    assert worker.call(60, "exec", "1 / 0") == Raised("ZeroDivisionError", "division by zero")


@pytest.mark.parametrize(
    "statement, seconds, expected",
    [
        ("raise SystemExit('gone')", 60, Lost("it ended with status 1: gone")),
        ("import os; os.kill(os.getpid(), 9)", 60, Lost("it crashed (Killed)", was_killed=True)),
        ("sum(range(1 << 60))", 0.2, Lost("it gave no answer in time", has_hung=True)),
    ],
)
@pytest.mark.skipif(sys.platform != "linux", reason="it names a signal")
def test_a_worker_that_is_lost_says_how(worker, statement, seconds, expected):
    pid = worker.call(60, "eval", "__import__('os').getpid()")
    assert worker.call(seconds, "exec", statement) == expected
    worker.stop()
    assert not os.path.exists(f"/proc/{pid}")


@pytest.mark.parametrize("is_in_memory", {shared_file._IS_IN_MEMORY, False})
def test_another_process_reads_a_shared_file_while_it_is_open(worker, monkeypatch, is_in_memory):
    monkeypatch.setattr(shared_file, "_IS_IN_MEMORY", is_in_memory)
    data = os.urandom(CHUNK + 5)
    with closing(SharedFile()) as file:
        file.append([memoryview(b"abc")])
        part = file.append(map(memoryview, [data[:7], data[7:]]))
        read = "b''.join(bytes(chunk) for _, chunk in part.chunks())"
        assert worker.call(60, "eval", read, {"part": part}) == data
    assert not os.path.exists(part.path)


def test_a_file_on_disk_goes_with_a_program_that_is_killed(tmp_path):
    program = """
import os
from membrane.workers import process, shared_file
shared_file._IS_IN_MEMORY = False
file, worker = shared_file.SharedFile(), process.Worker("builtins", os.environ)
print(worker.call(60, "len", os.listdir(os.environ["TMPDIR"])), flush=True)
os._exit(1)
"""
    assert python("-c", program, env={"TMPDIR": str(tmp_path)}).stdout == "2\n"
    assert eventually(lambda: not os.listdir(tmp_path))


@pytest.mark.parametrize("line", ["0::/job/step", "4:memory:/job/step"])
def test_the_limit_of_a_container_counts(tmp_path, monkeypatch, line):
    controller = line.split(":")[1]
    limit, use, cache = room._NAMES[controller]
    (job := tmp_path / controller / "job").mkdir(parents=True)
    (job / "step").mkdir()
    files = {limit: 1000, use: 900, "memory.stat": f"anon 5\n{cache} 100", f"step/{limit}": "max"}
    for name, text in {**files, "own": f"1:cpu:/\n{line}"}.items():
        (job / name).write_text(f"{text}\n")
    monkeypatch.setattr(room, "_GROUPS", tmp_path)
    monkeypatch.setattr(room, "_OWN_GROUPS", job / "own")
    assert room.has_room(100) and not room.has_room(101)


@pytest.mark.parametrize("is_in_memory", {False, shared_file._IS_IN_MEMORY})
def test_a_shared_file_that_is_never_closed_goes_with_its_object(monkeypatch, is_in_memory):
    monkeypatch.setattr(shared_file, "_IS_IN_MEMORY", is_in_memory)
    file = shared_file.SharedFile()
    path = file.append([memoryview(b"data")]).path
    assert os.path.exists(path)
    del file
    assert not os.path.exists(path)
