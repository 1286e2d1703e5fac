//! A connection that carries lines of JSON, inside TLS if it has that.

use std::io;

use futures_util::{SinkExt, StreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tailrace_nic::tls::{Cipher, Stream};
use tailrace_wire::LINE_BYTES_MAX;
use tokio::net::TcpStream;
use tokio_util::bytes::BytesMut;
use tokio_util::codec::{Decoder, Encoder, Framed, LinesCodec};

struct Codec {
    cipher: Option<Cipher>,
    plain: BytesMut,
    lines: LinesCodec,
}

impl Decoder for Codec {
    type Item = String;
    type Error = io::Error;

    fn decode(&mut self, received: &mut BytesMut) -> io::Result<Option<String>> {
        let Some(cipher) = &mut self.cipher else {
            return self.lines.decode(received).map_err(io::Error::other);
        };
        let mut opened = Vec::new();
        cipher.open(&received.split(), &mut opened)?;
        self.plain.extend_from_slice(&opened);
        self.lines.decode(&mut self.plain).map_err(io::Error::other)
    }
}

impl Encoder<String> for Codec {
    type Error = io::Error;

    fn encode(&mut self, line: String, unsent: &mut BytesMut) -> io::Result<()> {
        let mut bytes = (line + "\n").into_bytes();
        if let Some(cipher) = &mut self.cipher {
            cipher.seal(&std::mem::take(&mut bytes), &mut bytes)?;
        }
        unsent.extend_from_slice(&bytes);
        Ok(())
    }
}

pub(crate) struct Lines(Framed<TcpStream, Codec>);

impl Lines {
    pub fn new(Stream { socket, cipher, .. }: Stream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let (plain, lines) = (BytesMut::new(), LinesCodec::new_with_max_length(LINE_BYTES_MAX));
        Ok(Self(Framed::new(TcpStream::from_std(socket)?, Codec { cipher, plain, lines })))
    }

    pub async fn send(&mut self, value: impl Serialize) -> io::Result<()> {
        self.0.send(serde_json::to_string(&value)?).await
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        Ok(serde_json::from_str(&self.0.next().await.ok_or(io::ErrorKind::UnexpectedEof)??)?)
    }
}
