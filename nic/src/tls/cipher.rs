//! One end of a TLS connection, without its socket.

use std::io::{self, BufRead, ErrorKind, Write};

use rustls::{AlertDescription, CertificateError, Connection, Error};
use tailrace_wire::handshake::Denial;
use tailrace_wire::{ClusterId, NodeId};

pub struct Cipher(Box<Connection>);

impl Cipher {
    pub(super) fn new(mut connection: Connection) -> Self {
        // Its users bound what they hand it.
        connection.set_buffer_limit(None);
        Self(Box::new(connection))
    }

    pub(crate) fn is_handshaking(&self) -> bool {
        self.0.is_handshaking()
    }

    /// The node that the other end has proved itself to be.
    pub(crate) fn certified(&self) -> Option<(NodeId, ClusterId)> {
        super::named_in(self.0.peer_certificates()?.first()?)
    }

    /// Appends to `sealed` the records for `plain`, after any that TLS itself has to send. It fails once
    /// the other end has broken the protocol.
    #[inline]
    pub fn seal(&mut self, plain: &[u8], sealed: &mut Vec<u8>) -> io::Result<()> {
        self.0.writer().write_all(plain)?;
        while self.0.wants_write() {
            self.0.write_tls(sealed)?;
        }
        Ok(())
    }

    /// The next `seal` says that no more will follow.
    pub fn close(&mut self) {
        self.0.send_close_notify();
    }

    /// Appends to `plain` what has become readable with these bytes.
    #[inline]
    pub fn open(&mut self, mut sealed: &[u8], plain: &mut Vec<u8>) -> io::Result<()> {
        while !sealed.is_empty() {
            if self.0.read_tls(&mut sealed)? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            let mut left = self.0.process_new_packets().map_err(explain)?.plaintext_bytes_to_read();
            let mut reader = self.0.reader();
            while left > 0 {
                let piece = reader.fill_buf()?;
                plain.extend_from_slice(piece);
                let count = piece.len();
                reader.consume(count);
                left -= count;
            }
        }
        Ok(())
    }
}

fn explain(error: Error) -> io::Error {
    use AlertDescription::*;
    let denial = match error {
        Error::InvalidCertificate(
            CertificateError::UnknownIssuer | CertificateError::BadSignature,
        ) => Denial::Forbidden(
            "its certificate is from another authority. Use this cluster's ca.pem".into(),
        ),
        // Another node may have taken its address, which is no reason to give the cluster up.
        Error::InvalidCertificate(cause) => {
            Denial::Other(format!("its certificate is wrong: {cause}"))
        }
        Error::AlertReceived(UnknownCA | BadCertificate | DecryptError | CertificateExpired) => {
            Denial::Forbidden(
                "it does not take our certificate, which has expired or is from another authority"
                    .into(),
            )
        }
        error => return io::Error::new(ErrorKind::InvalidData, format!("TLS has failed: {error}")),
    };
    io::Error::other(denial)
}
