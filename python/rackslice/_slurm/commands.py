"""Running Slurm's commands: always with a list of arguments, and never through a shell."""

import os
import re
import subprocess
from collections.abc import Sequence

from rackslice._errors import RacksliceError

Command = tuple[str, ...]

_TIMEOUT_S = 120
# What the accounting database knows is never worth delaying a repair for.
DATABASE_TIMEOUT_S = 3
# These change what the commands list and how they print it.
_PREFERENCES = (
    *("SCANCEL_", "SCONTROL_", "SINFO_", "SQUEUE_", "SACCT_"),
    *("SLURM_BITSTR_LEN", "SLURM_JSON", "SLURM_YAML"),
)
_NO_ANSWER = re.compile(
    "unable to contact|timed out|zero bytes|try again|temporarily|standby mode|connection",
    re.IGNORECASE,
)
# A job may end at any moment, and then needs no command.
_JOB_HAS_ENDED = re.compile("Job has already finished|already completing or completed")


class SlurmError(RacksliceError):
    """A command of Slurm's failed, or printed something unexpected."""


class SlurmRefusedError(SlurmError):
    """Slurm answered, and said no."""


def run(command: Sequence[str], given: bytes = b"", timeout_s: float = _TIMEOUT_S) -> str:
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
            timeout=timeout_s,
            # Ctrl-C should stop the loop between two turns, and not a command in the middle.
            process_group=0,
        )
    except FileNotFoundError:
        package = "MUNGE" if command[0].endswith("munge") else "Slurm's client commands"
        raise SlurmError(f"{command[0]} is not on PATH: install {package}") from None
    except OSError as error:
        raise SlurmError(f"{label}: {error.strerror}") from error
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{label}: no answer in {timeout_s:g} s") from None
    if result.returncode != 0:
        lines = (result.stderr or result.stdout).decode(errors="replace").strip().splitlines()
        causes = [line for line in lines if not _JOB_HAS_ENDED.search(line)]
        if lines and not causes:
            return ""
        cause = causes[-1] if causes else f"exit status {result.returncode}"
        kind = SlurmError if _NO_ANSWER.search(cause) else SlurmRefusedError
        raise kind(f"{label}: {cause}")
    return result.stdout.decode(errors="replace")


def records(text: str, first_key: str) -> list[dict[str, str]]:
    """The lines of `scontrol --oneliner show` that begin with this key, as keys and values."""
    return [
        fields_in(line) for line in text.splitlines() if line.lstrip().startswith(f"{first_key}=")
    ]


def fields_in(text: str) -> dict[str, str]:
    """A value that is not set is empty. Free text comes last, so a key's first value counts."""
    pairs = reversed(re.findall(r"(?<!\S)([^\s=]+)=(\S*)", text))
    return {key: "" if value in ("(null)", "N/A") else value for key, value in pairs}
