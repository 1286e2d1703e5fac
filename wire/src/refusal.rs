//! Why a request was refused. A code is never reused, and the services on the log have those that are missing here.

#[derive(Debug, PartialEq, Eq)]
pub struct ServiceRefusal {
    pub code: u64,
    pub text: &'static str,
}

/// Declares a service's refusals as constants, and a `from_code` that knows them beside the log's.
#[macro_export]
macro_rules! service_refusals {
    ($($name:ident = $code:literal, $text:literal;)*) => {
        $(pub const $name: $crate::Refusal =
            $crate::Refusal::Service(&$crate::ServiceRefusal { code: $code, text: $text });)*

        pub fn from_code(code: u64) -> $crate::Refusal {
            match code {
                $($code => $name,)*
                _ => $crate::Refusal::from_code(code),
            }
        }
    };
}

macro_rules! refusals {
    ($($name:ident = $code:literal, $text:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
        pub enum Refusal {
            $(#[error($text)] $name,)*
            #[error("{}", .0.text)]
            Service(&'static ServiceRefusal),
            #[error("the node refused with code {0}, which this client is too old to know")]
            Other(u64),
        }

        impl Refusal {
            pub fn code(self) -> u64 {
                match self {
                    $(Self::$name => $code,)*
                    Self::Service(refusal) => refusal.code,
                    Self::Other(code) => code,
                }
            }

            pub fn from_code(code: u64) -> Self {
                match code {
                    $($code => Self::$name,)*
                    _ => Self::Other(code),
                }
            }
        }
    };
}

refusals! {
    ValueTooLarge = 1, "a record's value, with any headers, is larger than the limit of 1 MiB";
    KeyTooLarge = 2, "a record's key is larger than the limit of 1 KiB";
    EntryTooLarge = 3, "an atomic entry is larger than the limit of 4 MiB or 65,536 records";
    EntryEmpty = 4, "an entry needs at least one record";
    BadStreamName = 5, "a stream's name must be 1 to 255 bytes of UTF-8 without control characters";
    SystemStreamName = 6, "stream names that start with `_` belong to the system";
    NoSuchStream = 7, "the stream does not exist";
    TooManyStreams = 8, "the log already has the limit of 65,536 streams";
    TooManyWriters = 9, "the log already has the limit of 65,536 open writers";
    TooManySubscriptions = 10, "the shard already serves the limit of 16,384 reads";
    WriterClosed = 11, "the writer is closed";
    OutOfSequence = 12, "the writer's entries did not arrive in sequence";
    NotLeader = 13, "the sequencer is not the leader";
    Damaged = 14, "the stored records are damaged or unreadable";
    Behind = 15, "no replica that is up has these records: start the nodes that are down";
    DiskFull = 16, "a node's disk is full: `tailrace status` shows which. Trim a stream, or free some space there";
    WriterLost = 17, "too many nodes failed at once, so even acknowledged appends may be lost";
    StaleLayout = 18, "the log has a shard that this client has not heard of";
    StreamOwned = 19, "an exclusive writer has the stream: close that one, or take the stream over";
    Fenced = 20, "another writer has taken the stream over";
    StreamHeld = 21, "the stream has cursors or groups: delete those first";
    TooManyCursors = 22, "the log already has the limit of 65,536 cursors";
    PastTail = 23, "that offset is past the stream's next one";
    BelowTrim = 24, "that offset has been trimmed";
    Revised = 25, "what was to be changed has been changed meanwhile";
    BadCursorName = 26, "a cursor's name must be 1 to 255 bytes of UTF-8 without control characters";
    Busy = 30, "the node has too many requests waiting";
    BadDefinition = 37, "it cannot be defined so";
    NameTaken = 38, "the name is taken";
    NeedsWrite = 42, "that needs a token with write rights";
    NeedsAdmin = 43, "that needs a token with admin rights";
    Restoring = 44, "a backup is being restored: wait for `tailrace restore`, or run it again if it has ended early";
    NotRestoring = 45, "no backup is being restored, or it is another";
    BackingUp = 46, "a backup is being taken, and holds every stream: try again when it is over";
    CursorReserved = 48, "the cursor belongs to the system, and goes with whatever has made it";
    Unknown = 49, "the node does not know that request: it runs an older release";
    NeedsLevel = 50, "the cluster's level has no headers, null values or writers' timestamps yet: run `tailrace cluster upgrade`";
    HeaderNameTooLong = 51, "a header's name is longer than the limit of 65,535 bytes";
    BadTimestamp = 52, "a writer's timestamp must lie in the years 0 to 9999";
    CursorInUse = 53, "another reader is using the cursor, and both would get every record: to share records among workers, use a group, as `tailrace consume --group` does";
    OutOfScope = 57, "that is outside the token's prefixes, which `tailrace token list` shows";
    OverQuota = 58, "the token has used up its storage quota: trim or delete some of what it has stored";
    ForeignWriter = 59, "the writer belongs to another token";
}

/// A refusal, in words that fit the case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Objection(pub Refusal, pub String);

impl From<Refusal> for Objection {
    fn from(refusal: Refusal) -> Self {
        Self(refusal, refusal.to_string())
    }
}
