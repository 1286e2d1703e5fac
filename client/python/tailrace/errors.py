"""The exceptions: one for each kind of failure."""

from enum import Enum


class Fate(str, Enum):
    """What is known of an append, a write or a verdict that has failed."""

    NOT_WRITTEN = "NotWritten"
    """It has had no effect, and never will."""
    UNKNOWN = "Unknown"
    """It may have taken effect, or may yet."""


class Error(Exception):
    """A call has failed. The message names the cause."""

    fate: Fate | None = None
    """For a call that writes, what became of the write."""
    acknowledged: int | None = None
    """For a batch, how many of its first items are written."""

    @property
    def kind(self) -> str:
        """The name of its class, as the command prints it with --json."""
        return type(self).__name__


class Unreachable(Error, ConnectionError):
    """No node answered, or none offers the ring that was asked for."""


class NoRdma(Error):
    """RDMA was asked for, and does not work."""


class Forbidden(Error):
    """The token is missing, wrong, revoked or without the rights, or the node is of another authority."""


class TimedOut(Error, TimeoutError):
    """The cluster made no progress for as long as the client's timeout."""


class Limit(Error):
    """A size or a count is past a limit, which the message names."""


class Invalid(Error, ValueError):
    """An argument cannot be used, or a row does not fit an index."""


class NoSuchStream(Error):
    """The stream does not exist, or the group has been deleted."""


class NoSuchTable(Error):
    """The table does not exist."""


class NoSuchIndex(Error):
    """The index does not exist."""


class ConditionFailed(Error):
    """The stream was not at that offset, or the row not at that version."""

    version: int | None = None
    """The version that the row had, or 0 if there was none."""
    next_offset: int | None = None
    """The next offset that the stream had."""


class Conflict(Error):
    """A transaction has met other ones on its rows for all of the client's timeout. Nothing is written."""


class Duplicate(Error):
    """Another row has the key in a unique index."""


class InUse(Error):
    """A writer, a reader, a cursor, a flow or a backup holds it, or the name is taken."""


class TooLate(Error):
    """The job has been settled already, or has taken so long that the group has taken it back."""


class WriterClosed(Error):
    """The cluster has closed the client's writer. The next append opens another."""


class Fenced(Error):
    """Another writer has taken the stream over."""


class DiskFull(Error):
    """A node's disk is full."""


class Trimmed(Error):
    """The records have been trimmed. A reader can go on behind them."""

    offsets: range | None = None
    """Their offsets, or their positions."""


class Lost(Error):
    """The log has a gap, since too many nodes failed at once. A reader can go on behind it."""

    offsets: range | None = None
    """The offsets that the gap covers, or the positions."""


class Damaged(Error):
    """No replica has an intact copy of the next record."""


class Closed(Error):
    """The client or the iterator has been closed, or belongs to the parent of this process."""


class Other(Error):
    """Any other failure."""
