"""What squeue does not say of a job: its throttle, whether it can share a node, its segments."""

import re
import time
from collections.abc import Collection
from dataclasses import replace

from rackslice._slurm.commands import DATABASE_TIMEOUT_S, SlurmError, SlurmRefusedError, run
from rackslice._slurm.jobs import Phase, SlurmJob
from rackslice._slurm.pool import Pool

# Reading stops for this turn after so long, so that a long queue cannot delay a repair.
_READING_S = 1.0
_THROTTLE_S = 60.0
_DATABASE_PAUSE_S = 60.0
_SEGMENT = re.compile(r"(?<!\S)--segment[= ]+['\"]?([0-9]{1,9})")


class Details:
    """Asks once for each job or array, and again for a throttle, which its owner may change."""

    def __init__(self) -> None:
        self._segments: dict[str, int | None] = {}
        self._throttles: dict[str, tuple[float, int]] = {}
        self._crowded: set[str] = set()
        self._database_due = float("-inf")
        self._deadline = 0.0

    def fill_in(
        self, jobs: dict[str, SlurmJob], ours: Collection[SlurmJob], pool: Pool
    ) -> set[str]:
        """Complete `ours` in `jobs`, and return the ids of those for which there was no time."""
        self._deadline, unread = time.monotonic() + _READING_S, set()
        families = {job.array or job.id for job in ours}
        self._segments = {name: it for name, it in self._segments.items() if name in families}
        self._throttles = {name: it for name, it in self._throttles.items() if name in families}
        self._crowded &= jobs.keys()
        for job in sorted(ours, key=lambda job: -job.priority):
            if job.array and not self._read_throttle(job.array, job):
                unread.add(job.id)
            if pool.block_size and job.segment is None and not self._read_segment(job, pool):
                unread.add(job.id)
        # Tasks that have opted out count toward their array's throttle too.
        for job in [it for it in jobs.values() if (it.array or it.id) in families]:
            segment = self._segments.get(job.array or job.id, job.segment)
            throttle = self._throttles.get(job.array or "", (0, 0))[1]
            exclusive = job.exclusive or job.id in self._crowded
            if (segment, throttle, exclusive) != (job.segment, job.throttle, job.exclusive):
                jobs[job.id] = replace(job, segment=segment, throttle=throttle, exclusive=exclusive)
        return unread

    def guess_again(self, job: SlurmJob) -> bool:
        """Slurm has refused the job's nodes. Whether another reading of it is worth a try now."""
        name = job.array or job.id
        if job.node_count == 1:
            # Its CPUs or its memory may not fit beside those of the node's other jobs.
            self._crowded.add(job.id)
            return not job.exclusive
        if job.segment is None:
            self._segments[name] = 0
        else:
            # That guess was wrong too, or its owner may have mended the job by the next try.
            self._segments.pop(name, None)
        return job.segment is None

    def _read_throttle(self, array: str, job: SlurmJob) -> bool:
        now = time.monotonic()
        is_due = array not in self._throttles or now >= self._throttles[array][0]
        if is_due and job.phase is Phase.PENDING and now < self._deadline:
            text = _ask("scontrol", "--oneliner", "show", "job", job.id)
            # The job's name is the first text that its owner wrote.
            found = re.search(r"ArrayTaskThrottle=([0-9]+)", text.partition("JobName=")[0])
            self._throttles[array] = now + _THROTTLE_S, int(found[1]) if found else 0
        return array in self._throttles

    def _read_segment(self, job: SlurmJob, pool: Pool) -> bool:
        name = job.array or job.id
        is_one_node = job.max_node_count == 1 and job.gpus <= pool.topology.gpus_per_node
        if name in self._segments or is_one_node:
            return True
        if job.required and job.admin_comment:
            # Slurm takes required nodes only from a job without segments.
            self._segments[name] = 0
        elif job.id != job.key:
            self._segments[name] = None
        elif time.monotonic() < self._deadline:
            script = _ask("scontrol", "write", "batch_script", job.id, "-")
            self._segments[name] = segment_in(script, self._command_line(name))
        return name in self._segments

    def _command_line(self, name: str) -> str:
        """Empty where there is no accounting database."""
        if time.monotonic() >= self._database_due:
            command = ("sacct", "--noheader", "--parsable2", "--allocations", f"--jobs={name}")
            try:
                return run((*command, "--format=SubmitLine"), b"", DATABASE_TIMEOUT_S).strip()
            except SlurmError:
                self._database_due = time.monotonic() + _DATABASE_PAUSE_S
        return ""


def segment_in(script: str, command_line: str) -> int | None:
    """As sbatch reads it: the command line prevails, and directives end at the first command."""
    directives = []
    for line in map(str.strip, script.splitlines()):
        if line.startswith("#SBATCH"):
            directives.append(line[1:].partition("#")[0])
        elif line and not line.startswith("#"):
            break
    for text in (command_line, " ".join(directives)):
        if sizes := _SEGMENT.findall(text):
            return int(sizes[-1])
    return 0 if command_line else None


def _ask(*command: str) -> str:
    """Empty for a job that has just gone."""
    try:
        return run(command)
    except SlurmRefusedError:
        return ""
