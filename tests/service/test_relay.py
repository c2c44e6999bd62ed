"""The real relay command, against a real switchboard."""

import json
import queue
import signal
import socket
import subprocess
import sys
import time
import zlib
from contextlib import contextmanager
from pathlib import Path

import pytest

from rackslice import InvalidValueError
from rackslice._service.frames import Kind, frame
from rackslice._service.switchboard import Caller, Switchboard

CALLER = Caller("train", "uid", 0, "n0", "127.0.0.1:29400")
SHOW = 'echo "$RACKSLICE_NODE $RACKSLICE_LAYOUT $RACKSLICE_REPORT"; exec sleep 600'


def until(condition):
    deadline = time.monotonic() + 60
    while not (answer := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return answer


def identify(credential):
    if credential != b"secret":
        raise InvalidValueError("who is this?")
    return CALLER


@contextmanager
def switchboard(port=0):
    wakes = queue.SimpleQueue()
    with Switchboard(("127.0.0.1", port), identify, lambda: wakes.put(None)) as board:
        board.next_news = lambda: wakes.get(timeout=60) or board.take()
        yield board


def tell(board, layout):
    assert board.next_news().connected == {CALLER: True}
    board.send([CALLER], Kind.LAYOUT, zlib.compress(layout))


@pytest.fixture
def arguments(tmp_path):
    (tmp_path / "token").write_text("secret")
    return lambda port: (
        *("kube", "relay", f"--controller=127.0.0.1:{port}"),
        *(f"--token={tmp_path / 'token'}", "--node=n0", "--"),
    )


@contextmanager
def relay(arguments):
    command = [sys.executable, "-m", "rackslice", *arguments, "sh", "-c", SHOW]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            node, layout, report = process.stdout.readline().split()
            assert node == "n0"
            yield Path(layout), Path(report)
        finally:
            process.terminate()
    assert process.returncode == -signal.SIGTERM
    until(lambda: not Path(layout).parent.exists())


def write(path, **fields):
    path.write_text(json.dumps(fields))
    return {CALLER: path.read_bytes()}


def test_only_news_is_sent_until_there_is_an_inquiry(arguments):
    with switchboard() as board, relay(arguments(board.port)) as (layout, report):
        tell(board, b"first")
        until(lambda: layout.exists() and layout.read_bytes() == b"first")
        write(report, beat=1, silent=[])
        time.sleep(0.3)
        assert not board.take().reports
        for fields in ({"silent": [3]}, {"silent": []}, {"checkpoint": "a"}):
            assert write(report, **fields) == board.next_news().reports
        calm = write(report, checkpoint="a", beat=2)
        board.send([CALLER], Kind.INQUIRY)
        assert board.next_news().reports == calm


def test_a_relay_keeps_its_layout_and_tells_the_next_adapter_its_news(arguments):
    with switchboard() as first:
        port = first.port
    with relay(arguments(port)) as (layout, report):
        with switchboard(port) as first:
            tell(first, b"first")
            until(layout.exists)
        news = write(report, checkpoint="a")
        assert layout.read_bytes() == b"first"
        with switchboard(port) as second:
            tell(second, b"second")
            assert second.next_news().reports == news
            assert layout.read_bytes() == b"second"


def test_the_command_keeps_its_status_and_a_missing_one_is_named(cli, arguments):
    with switchboard() as board:
        own = arguments(board.port)
        assert cli(*own, "sh", "-c", "exit 7", ok=False).returncode == 7
        assert "no command 'absent'" in cli(*own, "absent", "--flag", ok=False).stderr


@pytest.mark.parametrize("number", [signal.SIGPIPE, signal.SIGXFSZ])
def test_the_command_does_not_inherit_the_signals_that_python_ignores(cli, arguments, number):
    with switchboard() as board:
        script = f"ulimit -c 0; kill -{number:d} $$"
        assert cli(*arguments(board.port), "sh", "-c", script, ok=False).returncode == -number


@pytest.mark.parametrize(
    ("sent", "answer"),
    [
        (frame(Kind.CREDENTIAL, b"guess"), frame(Kind.REFUSAL, b"who is this?")),
        (b"GET / HTTP/1.1\r\n\r\n", b""),
    ],
)
def test_a_stranger_is_told_no_layout(sent, answer):
    with switchboard() as board, socket.create_connection(("127.0.0.1", board.port), 60) as line:
        line.sendall(sent)
        assert line.recv(100) == answer
        assert not any(board.take())
