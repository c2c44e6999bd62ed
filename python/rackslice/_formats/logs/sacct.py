"""What is peculiar to Slurm's accounting: job steps, TRES lists, and `sacct --json`."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from rackslice._formats.text.documents import mapping_at, mappings_in, text_of
from rackslice._formats.text.header import column_key
from rackslice._formats.text.numbers import Floats, looked_up
from rackslice._formats.text.table import Table

_HEADINGS = frozenset(
    (
        *("jobidraw", "nnodes", "allocnodes", "reqnodes", "alloctres", "reqtres"),
        *("allocgres", "reqgres", "elapsed", "elapsedraw"),
    )
)
_STEP = re.compile(r"[0-9]+(?:[_+][0-9]+)?\.")
_CUT_BEFORE_STEP = re.compile(r"[0-9]+(?:[_+][0-9]*)?\+")
_NODES = re.compile(r"(?<![^,\s])node=([0-9]{1,9})\b")
_GPUS = re.compile(r"(?<![^,\s])(?:gres[/:])?gpu(?::([^,=:]+))??[=:]([0-9]{1,9})(?![^,(])")


def is_sacct(table: Table) -> bool:
    """Does the table have a heading that only sacct uses?"""
    return any(column_key(heading) in _HEADINGS for heading in table.headings.values())


def skip_steps(table: Table) -> None:
    """A step, such as 123.batch, runs inside its job."""
    ids, limits = table.columns.get("id", []), table.columns.get("limit", [])
    steps = [bool("." in cell and _STEP.match(cell)) for cell in ids]
    for row, cell in enumerate(ids):
        if "+" in cell and _CUT_BEFORE_STEP.fullmatch(cell):
            # With the end of its id gone, a step shows only by having no time limit.
            if not limits:
                cause = "is cut short, and may be a job or a step; run sacct with --parsable2"
                raise table.cell_error("id", row, cause)
            steps[row] = not limits[row]
    if any(steps) and not all(steps):
        table.skip(steps, "a job step")


def read_tres(table: Table) -> tuple[Floats, Floats]:
    """The nodes and the GPUs of lists such as "cpu=8,gres/gpu=4,node=1"; NaN for an empty one."""
    nodes, gpus = {"": np.nan}, {"": np.nan}
    for cell in dict.fromkeys(table.columns["tres"]):
        if cell.endswith("+"):
            raise table.value_error("tres", cell, "is cut short; run sacct with --parsable2")
        if cell:
            node = _NODES.search(cell.lower())
            nodes[cell] = int(node[1]) if node else np.nan
            # "gres/gpu=8,gres/gpu:h100=8" lists the same GPUs twice.
            by_model = dict(_GPUS.findall(cell.lower()))
            gpus[cell] = int(by_model.get("", 0)) or sum(map(int, by_model.values()))
    return looked_up(table, "tres", nodes, "a list"), looked_up(table, "tres", gpus, "a list")


def flat_jobs(documents: list[Any]) -> list[Mapping[str, Any]]:
    """The jobs of `sacct --json` as flat records; none if this is something else."""
    jobs = [job for top in documents for job in mappings_in(mapping_at(top).get("jobs"))]
    return [_flat(job) for job in jobs] if jobs and mapping_at(jobs[0], "time") else []


def _flat(job: Mapping[str, Any]) -> dict[str, Any]:
    time = mapping_at(job, "time")
    tres = (
        "/".join(filter(None, (text_of(item.get("type")), text_of(item.get("name")))))
        + f"={text_of(item.get('count'))}"
        for item in mappings_in(mapping_at(job, "tres").get("allocated"))
    )
    return {
        "JobIDRaw": job.get("job_id"),
        "Submit": _number(time.get("submission")),
        "Start": _number(time.get("start")) or None,
        "End": _number(time.get("end")) or None,
        "ElapsedRaw": _number(time.get("elapsed")),
        "TimelimitRaw": _number(time.get("limit")),
        "NNodes": _number(job.get("allocation_nodes")),
        "AllocTRES": ",".join(tres),
        "QOS": job.get("qos"),
        "SegmentSize": _number(job.get("segment_size")),
    }


def _number(value: Any) -> Any:
    """Since 23.02, a number that may be absent is an object with "set" and "number"."""
    if isinstance(value, dict):
        return value.get("number") if value.get("set") and not value.get("infinite") else None
    return value
