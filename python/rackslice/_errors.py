"""The exceptions. They are defined here and imported by the Rust module, so that they pickle."""


class RacksliceError(Exception):
    """The base of every error that rackslice raises. The call that raised changed nothing."""


class InvalidValueError(RacksliceError, ValueError):
    """An argument is out of range, or contradicts another."""


class InvalidTypeError(RacksliceError, TypeError):
    """An argument has the wrong type."""


class UnknownNameError(RacksliceError, KeyError):
    """No job, node, rack or level has this name."""

    def __str__(self) -> str:
        # KeyError would print the sentence in quotes.
        return Exception.__str__(self)


class ConflictError(RacksliceError):
    """The job's name is in use, or another job holds the node."""


class InputFileError(RacksliceError):
    """A file cannot be read, or is wrong or ambiguous. The message names the file and the line."""


class SnapshotError(RacksliceError):
    """A snapshot is damaged, truncated, or from a newer version."""


class AuditError(RacksliceError):
    """An index disagrees with the occupancy. This is a bug in rackslice."""
