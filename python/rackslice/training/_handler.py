"""torchrun's rendezvous interface, on a `Launcher`."""

import math
import os
import re
from datetime import timedelta
from pathlib import Path

from torch.distributed import Store, TCPStore
from torch.distributed.elastic.rendezvous import (
    RendezvousClosedError,
    RendezvousHandler,
    RendezvousInfo,
    RendezvousParameters,
    RendezvousStoreInfo,
)

from rackslice import InvalidValueError
from rackslice.training._launcher import Launcher
from rackslice.training._worker import LAUNCHER_VARIABLE


class Handler(RendezvousHandler):
    def __init__(self, parameters: RendezvousParameters) -> None:
        report = os.environ.get("RACKSLICE_REPORT")
        self._store: TCPStore | None = None
        self._launcher = Launcher(
            _variable("RACKSLICE_NODE"),
            Path(_variable("RACKSLICE_LAYOUT")),
            Path(report) if report else None,
            self._open_store,
            **_timeouts(parameters),
        )
        # Workers inherit the launcher's environment.
        os.environ[LAUNCHER_VARIABLE] = self._launcher.socket_path
        # Otherwise launchers number their workers through a store, and exit if a peer dies then.
        os.environ["TORCH_ELASTIC_WORKER_IDENTICAL"] = "1"

    def get_backend(self) -> str:
        return "rackslice"

    def get_run_id(self) -> str:
        """torchrun makes it a part of a file's name."""
        return re.sub(r"[^\w.-]", "_", self._launcher.job or "rackslice", flags=re.ASCII)[:100]

    @property
    def use_agent_store(self) -> bool:
        return True

    def next_rendezvous(self) -> RendezvousInfo:
        group = self._launcher.join()
        if group is None:
            raise RendezvousClosedError("a rank has finished, so the group cannot be formed again")
        group.export_slice()
        workers_store = RendezvousStoreInfo(group.store_host, group.store_port)
        barrier = _ExitBarrier(self._launcher)
        return RendezvousInfo(barrier, group.node_rank, group.nodes, workers_store)

    def num_nodes_waiting(self) -> int:
        """Anything above 0 makes torchrun restart its workers, at no cost in `--max-restarts`."""
        return int(self._launcher.must_restart_workers())

    def is_closed(self) -> bool:
        return self._launcher.is_closed

    def set_closed(self) -> None:
        self._launcher.close()

    def shutdown(self) -> bool:
        # The job is not closed: a launcher that gives up is replaced like one that died.
        self._launcher.stop()
        return True

    def _open_store(self, host: str) -> int:
        self._store = TCPStore(host, 0, is_master=True, wait_for_workers=False)
        return int(self._store.port)


class _ExitBarrier(Store):
    """The launcher's own store, which torchrun uses only to wait for the others at the end.

    A real one would not do: by then its node may be gone, and the number of nodes another.
    """

    def __init__(self, launcher: Launcher) -> None:
        super().__init__()
        self._launcher = launcher

    def add(self, key: str, value: int) -> int:
        return 0

    def wait(self, keys: list[str], timeout: timedelta | None = None) -> None:
        self._launcher.finish((timeout or self.timeout).total_seconds())


def _variable(name: str) -> str:
    if not os.environ.get(name):
        raise InvalidValueError(
            f"--rdzv-backend=rackslice needs {name} from the job's host. On Kubernetes and Slurm, "
            "start torchrun through rackslice's relay, as the examples do"
        )
    return os.environ[name]


def _timeouts(parameters: RendezvousParameters) -> dict[str, float]:
    timeouts = {}
    for name in ("silent_after_s", "start_timeout_s"):
        if (text := parameters.get(name)) is None:
            continue
        try:
            timeouts[name] = float(text)
        except ValueError:
            timeouts[name] = math.nan
        if not timeouts[name] > 0:
            raise InvalidValueError(f"{name} in --rdzv-conf must be above 0, not {text!r}")
    return timeouts
