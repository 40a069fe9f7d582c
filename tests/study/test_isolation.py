import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from cvxagg.study.isolation import Ending, Sandbox, measured


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox(time_limit=0.6, memory_limit=400, threads=1, prepare=lambda: None) as sandbox:
        yield sandbox


def test_a_call_inherits_nothing_from_the_one_before(sandbox):
    def mark():
        print("a solver's chatter")
        seen, sys.marked = hasattr(sys, "marked"), True
        return seen, os.environ["OPENBLAS_NUM_THREADS"]

    assert [sandbox.call(mark).value for _ in range(2)] == [(False, "1")] * 2


def test_time_and_memory_are_those_of_the_measured_part(sandbox):
    def work():
        held = np.ones(5_000_000)
        time.sleep(0.7)  # Longer than the limit, which does not cover it.
        return measured(lambda: np.ones(10_000_000).sum() + held[0])

    usage, result = sandbox.call(work).value
    assert result == 10_000_001 and 0 < usage.seconds < 0.6 and 70 < usage.peak_mb < 100


def spin(seconds):
    start = time.thread_time()
    while time.thread_time() - start < seconds:
        pass


def test_cpu_time_and_threads_are_those_really_used():
    def two_threads():
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(spin, [0.08, 0.08]))

    with Sandbox(time_limit=0.3, memory_limit=400, threads=1, prepare=lambda: None, clock="cpu") as sandbox:
        asleep, alone, together, endless = (
            sandbox.call(measured, run)
            for run in (lambda: time.sleep(0.4), lambda: spin(0.08), two_threads, lambda: spin(60))
        )
    assert asleep.value[0].seconds >= 0.4 and asleep.value[0].cpu_seconds < 0.05
    assert alone.value[0].cpu_seconds >= 0.08 and together.value[0].cpu_seconds >= 0.16
    assert [ending.value[0].threads_used for ending in (alone, together)] == [1, 2]
    assert endless.outcome == "timeout"


def test_a_crash_that_breaks_the_pipe_as_on_windows_stops_nothing():
    def as_on_windows():
        from multiprocessing.connection import Connection

        receive, poll, waiting = Connection.recv, Connection.poll, []

        def poll_or_break(self, timeout=0.0):
            try:
                waiting.extend([receive(self)] if poll(self, timeout) else [])
            except EOFError:
                raise BrokenPipeError(109, "The pipe has been ended") from None
            return bool(waiting)

        Connection.poll, Connection.recv = poll_or_break, lambda self: waiting.pop()

    with Sandbox(time_limit=5, memory_limit=400, threads=1, prepare=as_on_windows) as sandbox:
        assert sandbox.call(os._exit, 3) == Ending("crashed", message="exited with code 3")
        assert sandbox.call(max, 1, 2).value == 2


def hoard():
    held = []
    for _ in range(40):
        held.append(np.ones(2_500_000))
        time.sleep(0.005)


@pytest.mark.parametrize(
    ("function", "outcome", "words"),
    [
        (lambda: 1 / 0, "error", "ZeroDivisionError"),
        (lambda: sys.exit(3), "error", "SystemExit"),
        (lambda: os._exit(3), "crashed", "code 3"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "crashed", "signal 9"),
        (lambda: measured(lambda: sum(range(10**12))), "timeout", "0.6 s"),
        (lambda: np.empty(2**58), "out of memory", "MemoryError"),
        (hoard, "out of memory", "400 MB"),
    ],
)
def test_a_mishap_is_a_result_and_stops_nothing(sandbox, function, outcome, words):
    ending = sandbox.call(function)
    assert ending.outcome == outcome and words in ending.message
    assert sandbox.call(max, 1, 2).value == 2


def test_a_hung_run_takes_its_own_subprocesses_with_it(sandbox, tmp_path):
    def hang():
        helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(30)"])
        (tmp_path / "pid").write_text(str(helper.pid))
        measured(helper.wait)

    assert sandbox.call(hang).outcome == "timeout"
    time.sleep(0.2)
    pid = int((tmp_path / "pid").read_text())
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
