"""Running Slurm's commands: always with a list of arguments, and never through a shell."""

import os
import re
import subprocess
from collections.abc import Sequence

from rackslice._errors import RacksliceError

Command = tuple[str, ...]

_TIMEOUT_S = 120
# These change what the commands list and how they print it.
_PREFERENCES = (
    *("SCANCEL_", "SCONTROL_", "SINFO_", "SQUEUE_"),
    *("SLURM_BITSTR_LEN", "SLURM_JSON", "SLURM_YAML"),
)
_NO_ANSWER = re.compile(
    "unable to contact|timed out|zero bytes|try again|temporarily|standby mode|connection",
    re.IGNORECASE,
)


class SlurmError(RacksliceError):
    """A command of Slurm's failed, or printed something unexpected."""


class SlurmRefusedError(SlurmError):
    """Slurm answered, and said no."""


def run(command: Sequence[str], given: bytes = b"") -> str:
    """Run one command to its end on the `given` input, and return what it printed."""
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(_PREFERENCES)
    }
    label = " ".join(command[:2])
    try:
        result = subprocess.run(
            command,
            input=given,
            capture_output=True,
            env={**environment, "SLURM_TIME_FORMAT": "%s", "LC_ALL": "C"},
            timeout=_TIMEOUT_S,
            # Ctrl-C should stop the loop between two turns, and not a command in the middle.
            process_group=0,
        )
    except FileNotFoundError:
        package = "MUNGE" if command[0].endswith("munge") else "Slurm's client commands"
        raise SlurmError(f"{command[0]} is not on PATH: install {package}") from None
    except OSError as error:
        raise SlurmError(f"{label}: {error.strerror}") from error
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{label}: no answer in {_TIMEOUT_S} s") from None
    if result.returncode != 0:
        lines = (result.stderr or result.stdout).decode(errors="replace").strip().splitlines()
        cause = lines[-1] if lines else f"exit status {result.returncode}"
        kind = SlurmError if _NO_ANSWER.search(cause) else SlurmRefusedError
        raise kind(f"{label}: {cause}")
    return result.stdout.decode(errors="replace")
