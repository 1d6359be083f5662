"""A program that keeps running: SIGUSR1, console scripts and the hard budget."""

import os
import signal
import subprocess
import sys
import textwrap
from contextlib import contextmanager

import pytest
from corpus import START
from support import ROOT, eventually, python

from membrane import Snapshot, __version__

pytestmark = [pytest.mark.sampled(7), pytest.mark.unmeasured]

# Each line of input is a request. An empty one ends the service.
SERVICE = """
import faulthandler, signal, threading, time
answers = []
def serve():
    while print(flush=True) or input():
        answers.extend(rig.buffer() for _ in range(50))
"""
# A Python handler for a signal that comes just before a long read would wait for its end.
WITH_NAPS = """
threading.Thread(target=serve).start()
while threading.active_count() > 1: time.sleep(0.05)
"""


@contextmanager
def service(folder, body="serve()", start=START):
    """Yield the process, a function that sends it a request, and one that reads its stderr."""
    (folder / "p.py").write_text(start + SERVICE + textwrap.dedent(body))
    command = [sys.executable, "-m", "membrane", "run", "--json=s.json", "--html=s.html", "p.py"]
    env = {**os.environ, "PYTHONPATH": str(ROOT / "tests")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        open(folder / "err", "w") as err,
        subprocess.Popen(command, cwd=folder, env=env, stderr=err, **pipes) as job,
    ):

        def request():
            print("more", file=job.stdin, flush=True)
            assert job.stdout.readline()

        try:
            assert job.stdout.readline()
            yield job, request, (folder / "err").read_text
        finally:
            job.kill()


def ask(job, log, phrase):
    job.send_signal(signal.SIGUSR1)
    assert eventually(lambda: phrase in log(), 100), log()


def test_sigusr1_gives_the_report_and_the_files_and_the_program_goes_on(tmp_path):
    with service(tmp_path) as (job, request, log):
        for count in (50, 100):
            request()
            ask(job, log, f"1. {count} buffers")
            assert Snapshot.load(tmp_path / "s.json").filter(kind="buffer").count == count + 1
            assert f"{count} buffers" in (tmp_path / "s.html").read_text()
        job.communicate("\n", timeout=100)
        assert job.returncode == 0 and log().count("membrane: 1 leak found") == 3


def test_also_before_the_first_opencl_object(tmp_path):
    with service(tmp_path, WITH_NAPS, start="") as (job, _, log):
        ask(job, log, "nothing was watched")
        job.communicate("\n", timeout=100)
        assert job.returncode == 0


def test_also_while_the_main_thread_waits_in_the_driver(tmp_path, need):
    need("threads")
    body = """
        threading.Timer(0.3, serve).start()
        cl.enqueue_marker(queue, wait_for=[gate := cl.UserEvent(ctx)]).wait()
    """
    with service(tmp_path, body) as (job, request, log):
        request()
        ask(job, log, "held by __main__.answers[")
        request()


@pytest.mark.parametrize(
    "handler, phrase",
    [
        ("signal.signal(signal.SIGUSR1, lambda *_: print('mine', file=sys.stderr))", "mine"),
        ("faulthandler.register(signal.SIGUSR1)", "most recent call first"),
    ],
)
def test_a_programs_own_handler_wins(tmp_path, handler, phrase):
    body = f"assert signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL\n{handler}\n"
    with service(tmp_path, body + WITH_NAPS) as (job, request, log):
        request()
        ask(job, log, phrase)
        job.communicate("\n", timeout=100)
        assert job.returncode == 0 and log().count("membrane: ") == 1


@pytest.mark.parametrize(
    "first_line, status, phrase",
    [
        (f"#!{sys.executable}", 0, "membrane: nothing was watched"),
        ("#!/usr/bin/env python3", 0, "membrane: nothing was watched"),
        ("#!/bin/sh", 2, "it is not a Python script"),
        ("#!/elsewhere/bin/python3", 2, "it belongs to /elsewhere/bin/python3"),
    ],
)
def test_a_console_script_is_found_on_the_path(tmp_path, first_line, status, phrase):
    for folder in ("bin", "serve-it"):  # the second stands for the project's package
        (tmp_path / folder).mkdir()
    script = tmp_path / "bin/serve-it"
    script.write_text(f"{first_line}\nimport sys\nprint(__name__, *sys.argv)\n")
    script.chmod(0o755)
    env = {"PATH": f"{script.parent}{os.pathsep}{os.environ['PATH']}"}
    done = python("-m", "membrane", "run", "serve-it", "--version", cwd=tmp_path, env=env)
    assert done.returncode == status and phrase in done.stderr
    assert done.stdout == f"__main__ {script} --version\n" * (status == 0)


def test_the_hard_budget_holds_in_children_too(report):
    child = "from support import *; cl.Buffer(Rig().ctx, RW, 2 * MIB)"
    _, text = report(f"subprocess.run([sys.executable, '-c', {child!r}])", "--hard-budget=1MiB")
    assert "BudgetExceededError" in text and "1 fault raised" in text


def test_the_version_is_that_of_the_changelog():
    assert python("-m", "membrane", "run", "--version").stdout == f"membrane {__version__}\n"
    assert f"\n## {__version__}\n" in (ROOT / "CHANGELOG.md").read_text()
