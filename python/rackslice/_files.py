"""Writing a file so that a crash leaves the old content or the new, never a part."""

import os
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    """Replace the file at `path` with `data`, durably. An existing file keeps its mode."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        # A pipe or a device, such as /dev/stdout, must be written to and not replaced.
        Path(path).write_bytes(data)
        return
    scratch = target.with_name(f".rackslice-{os.urandom(8).hex()}.tmp")
    try:
        with scratch.open("xb") as file:
            if target.exists():
                scratch.chmod(target.stat().st_mode)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        scratch.unlink(missing_ok=True)
    sync_folder(target.parent)


def sync_folder(folder: Path) -> None:
    """Make a rename inside `folder` durable."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
