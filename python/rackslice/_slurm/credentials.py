"""How a relay proves who it is: MUNGE vouches for its user, who says the rest."""

import os
import re
from typing import NamedTuple

from rackslice import InvalidValueError
from rackslice._slurm import commands
from rackslice._slurm.commands import SlurmError, SlurmRefusedError

# The tag keeps a credential that was made for another service from serving here.
_TAG = "rackslice-relay/1"
_PAYLOAD = rf"{_TAG} ([0-9]+(?:_[0-9]+)?) ([0-9]{{1,9}}) (\S+)"
_DECODED = re.compile(rf"UID: [^\n]*\(([0-9]+)\)\n\n{_PAYLOAD}")


class Task(NamedTuple):
    """One node's part in one run of a job."""

    job: str
    restarts: int
    node: str

    def __str__(self) -> str:
        return f"{_TAG} {self.job} {self.restarts} {self.node}"


def own_task() -> Task:
    """The task that this process is, by the variables that srun sets."""
    get = os.environ.get
    job = get("SLURM_JOB_ID")
    if get("SLURM_ARRAY_TASK_ID"):
        job = f"{get('SLURM_ARRAY_JOB_ID')}_{get('SLURM_ARRAY_TASK_ID')}"
    text = f"{_TAG} {job} {get('SLURM_RESTART_COUNT') or 0} {get('SLURMD_NODENAME', '')}"
    if not (match := re.fullmatch(_PAYLOAD, text)):
        raise InvalidValueError("a relay runs under srun, in a batch job, once on each node")
    return Task(match[1], int(match[2]), match[3])


def make_credential(task: Task) -> bytes:
    """MUNGE accepts each only once."""
    try:
        return commands.run(("munge",), str(task).encode()).encode()
    except SlurmError as error:
        raise InvalidValueError(f"cannot make a credential: {error}") from None


def read_credential(credential: bytes) -> tuple[int, Task]:
    """The id of the user who made it, and the task that it claims to be."""
    try:
        text = commands.run(("unmunge", "--keys=UID"), credential)
    except SlurmRefusedError:
        # What unmunge printed may be the payload, which is not for a stranger to read.
        why = "is expired, used or of another key, or the adapter's munged is down"
        raise InvalidValueError(f"its credential {why}") from None
    if not (match := _DECODED.fullmatch(text)):
        raise InvalidValueError("its credential is not a relay's")
    return int(match[1]), Task(match[2], int(match[3]), match[4])
