//! The token that a lookup goes on from: a place in its index, behind a checksum of that and of the index's ids.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use tailrace_tables_session::hash;

pub(super) fn token_of(identity: [u64; 2], place: &[u8]) -> String {
    let sum = hash(&[identity.map(u64::to_le_bytes).as_flattened(), place].concat());
    // A hyphen at the start would read as a flag.
    format!("t{}", BASE64_URL_SAFE_NO_PAD.encode([&sum.to_le_bytes()[..4], place].concat()))
}

/// `None` if it is no token of that index.
pub(super) fn place_of(identity: [u64; 2], token: &str) -> Option<Vec<u8>> {
    let place = BASE64_URL_SAFE_NO_PAD.decode(token.get(1..)?).ok()?.get(4..)?.to_vec();
    (place.ends_with(&[0]) && place.len() <= u16::MAX.into() && token_of(identity, &place) == token)
        .then_some(place)
}
