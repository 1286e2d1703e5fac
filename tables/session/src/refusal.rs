//! Why a request to a table was refused.

tailrace_wire::service_refusals! {
    NO_SUCH_TABLE = 27, "the table has been dropped";
    NO_SUCH_INDEX = 28, "the index has been dropped";
    MOVED = 29, "the tablet or indexlet is no longer there";
    TABLET_FULL = 31, "the row's tablet has reached the table's limit of memory: delete rows, or load them into a table with more or larger tablets";
    MISFIT = 32, "a field of the row does not fit its index";
    UNMET = 33, "the row is not at the version that the write named";
    FORGOTTEN = 34, "the tablet cannot tell whether it has seen this write, after a gap in the log or too many other clients: read the row";
    ROW_TOO_LARGE = 35, "a row is larger than the limit of 1,000,000 bytes";
    BAD_ROW_KEY = 36, "a primary key must be 1 to 1,024 bytes";
    TOO_MANY_PARTITIONS = 39, "there would be too many tables, tablets, indexes or indexlets";
    OUT_OF_MEMORY = 47, "a node has used up its memory budget: `tailrace status` says what does not fit. Delete rows, drop a table or an index, raise `memory`, or add a node";
    LOCKED = 54, "another transaction has locked the row";
    DUPLICATE = 55, "another row has this row's key in a unique index";
    TRANSACTION_TOO_LARGE = 56, "a transaction is larger than the limit of 1,000 rows, or of 2 MiB for their keys and new values";
}
