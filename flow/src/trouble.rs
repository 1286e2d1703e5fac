//! Why a step of a flow, or of its administration, has failed.

use std::fmt;

use tailrace_client_machines::Failure;
use tailrace_flow_plan::Mistake;
use tailrace_wire::Malformed;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trouble {
    Log(Failure),
    File(Mistake),
    Other(String),
}

impl From<Failure> for Trouble {
    fn from(failure: Failure) -> Self {
        Self::Log(failure)
    }
}

impl From<Malformed> for Trouble {
    fn from(malformed: Malformed) -> Self {
        Self::Log(malformed.into())
    }
}

impl From<Mistake> for Trouble {
    fn from(mistake: Mistake) -> Self {
        Self::File(mistake)
    }
}

impl From<String> for Trouble {
    fn from(text: String) -> Self {
        Self::Other(text)
    }
}

impl From<&str> for Trouble {
    fn from(text: &str) -> Self {
        Self::Other(text.into())
    }
}

impl fmt::Display for Trouble {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Log(Failure::Refused(refusal)) => refusal.fmt(formatter),
            Self::Log(Failure::Objected(objection)) => objection.1.fmt(formatter),
            Self::Log(Failure::Garbled(malformed)) => malformed.fmt(formatter),
            Self::Log(failure) => write!(formatter, "{failure:?}"),
            Self::File(mistake) => mistake.fmt(formatter),
            Self::Other(text) => text.fmt(formatter),
        }
    }
}
