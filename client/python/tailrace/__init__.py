"""The client of Tailrace, a replicated, totally ordered log.

    with tailrace.connect() as client:
        client.append("orders", b"pizza")
        for record in client.read("orders"):
            print(record.offset, record.value)

`tailrace.aio` has the same calls for asyncio.
"""

from datetime import timedelta
from typing import Literal, cast

from . import _native, aio
from ._native import (
    Change,
    Client,
    Consumer,
    CursorInfo,
    Draft,
    Feed,
    Flow,
    GroupInfo,
    Index,
    Job,
    Placed,
    Reader,
    Record,
    Row,
    StreamInfo,
    Table,
    Transaction,
)
from ._values import Path, options_of
from .errors import (
    Closed,
    ConditionFailed,
    Conflict,
    Damaged,
    DiskFull,
    Duplicate,
    Error,
    Fate,
    Fenced,
    Forbidden,
    InUse,
    Invalid,
    Limit,
    Lost,
    NoRdma,
    NoSuchIndex,
    NoSuchStream,
    NoSuchTable,
    Other,
    TimedOut,
    TooLate,
    Trimmed,
    Unreachable,
    WriterClosed,
)

__version__ = _native.VERSION
__all__ = [
    "Change",
    "Client",
    "Closed",
    "ConditionFailed",
    "Conflict",
    "Consumer",
    "CursorInfo",
    "Damaged",
    "DiskFull",
    "Draft",
    "Duplicate",
    "Error",
    "Fate",
    "Feed",
    "Fenced",
    "Flow",
    "Forbidden",
    "GroupInfo",
    "InUse",
    "Index",
    "Invalid",
    "Job",
    "Limit",
    "Lost",
    "NoRdma",
    "NoSuchIndex",
    "NoSuchStream",
    "NoSuchTable",
    "Other",
    "Placed",
    "Reader",
    "Record",
    "Row",
    "StreamInfo",
    "Table",
    "TimedOut",
    "TooLate",
    "Transaction",
    "Trimmed",
    "Unreachable",
    "WriterClosed",
    "aio",
    "connect",
]


def connect(
    cluster: str | None = None,
    *,
    transport: Literal["auto", "ring", "tcp", "rdma"] = "auto",
    timeout: float | timedelta | None = None,
    ca: Path | None = None,
    token: str | None = None,
    placement: Literal["inline", "split", "auto"] = "inline",
    **options: object,
) -> Client:
    """Connects to a cluster, by any of its nodes: "HOST:PORT", or several with commas.

    What is not given comes from TAILRACE_CLUSTER, TAILRACE_CA and TAILRACE_TOKEN, as for the command.
    `ca` is the path of the cluster's ca.pem, and turns TLS on. A call fails once nothing has moved for
    `timeout` seconds, 10 by default. The other options are `token_file` and those of RDMA, such as `rdma_device`.
    """
    given = options_of(timeout, cluster=cluster, transport=transport, ca=ca, token=token, **options)
    return cast(Client, _native.connect(given, placement, False))
