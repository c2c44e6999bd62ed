"""Many writers of one checkpoint file, and SIGTERM put off for one of them. With no torch."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from rackslice.training._checkpoint import Checkpoint


@pytest.fixture
def checkpoint(tmp_path):
    return Checkpoint(tmp_path / "train.pt", lambda file: int(file.read()))


def python(script, *arguments):
    return subprocess.Popen([sys.executable, "-c", script, *arguments], stdout=subprocess.PIPE)


def test_of_many_writers_one_writes_each_step_and_the_latest_stays(checkpoint, monkeypatch):
    monkeypatch.setattr("rackslice.training._checkpoint._PATIENCE_S", 120)
    written = []

    def save(step):
        checkpoint.save(step, lambda: written.append(step) or time.sleep(0.1) or b"%d" % step)
        assert checkpoint.step() >= step

    with ThreadPoolExecutor(16) as threads:
        list(threads.map(save, [7, 8] * 8))
    save(3)
    assert written in ([7, 8], [8])
    assert os.listdir(checkpoint.path.parent) == ["train.pt"]


FREEZING_WRITER = """
import os, pathlib, signal, sys
from rackslice.training._checkpoint import Checkpoint

def freeze(event, arguments):
    if event == sys.argv[2] and ".saving" in str(arguments[0]):
        os.kill(os.getpid(), signal.SIGSTOP)

sys.addaudithook(freeze)
Checkpoint(pathlib.Path(sys.argv[1]), lambda file: int(file.read())).save(5, lambda: b"5")
"""


@pytest.mark.parametrize("before", ["open", "os.rename"])
def test_a_writer_that_freezes_holds_up_nobody_and_spoils_nothing_when_it_thaws(checkpoint, before):
    with python(FREEZING_WRITER, checkpoint.path, before) as writer:
        try:
            assert os.WIFSTOPPED(os.waitpid(writer.pid, os.WUNTRACED)[1])
            checkpoint.save(9, lambda: b"9")
        finally:
            writer.send_signal(signal.SIGCONT)
    assert writer.returncode == 0
    assert checkpoint.step() == 9
    assert os.listdir(checkpoint.path.parent) == ["train.pt"]


def test_a_damaged_file_is_replaced_and_keeps_its_mode(checkpoint):
    checkpoint.path.write_text("rubbish")
    checkpoint.path.chmod(0o640)
    checkpoint.save(1, lambda: b"1")
    assert checkpoint.step() == 1
    assert checkpoint.path.stat().st_mode & 0o777 == 0o640


def test_a_missing_folder_is_an_error(tmp_path):
    with pytest.raises(FileNotFoundError):
        Checkpoint(tmp_path / "missing" / "train.pt", int).save(1, bytes)


TERMINATED = """
import multiprocessing, os, signal, sys, threading, time
from rackslice.training._termination import deferred_sigterm

if sys.argv[1] == "own":
    signal.signal(signal.SIGTERM, lambda *_: print("own", flush=True))
received = threading.Event()
with deferred_sigterm(received, lambda: time.sleep(0.2) or print("saved", flush=True)):
    if sys.argv[1] == "child":
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[60])
        child.start()
        child.terminate()
        child.join()
        print(child.exitcode)
    else:
        os.kill(os.getpid(), signal.SIGTERM)
        received.wait()
print("went on")
"""


@pytest.mark.parametrize(
    ("case", "output", "code"),
    [("plain", "saved\n", -15), ("own", "saved\nown\n", 143), ("child", "-15\nwent on\n", 0)],
)
def test_sigterm_takes_its_course_after_the_save(case, output, code):
    with python(TERMINATED, case) as process:
        assert process.communicate(timeout=120)[0].decode() == output
    assert process.returncode == code
