//! A connection for hyper, with the TLS session and the bytes that the acceptor has had of it.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tailrace_nic::WebCall;
use tailrace_nic::tls::Cipher;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::timeout;

const RECORD_BYTES: usize = 16 << 10;
const LINGER: Duration = Duration::from_secs(2);

pub struct Socket {
    tcp: TcpStream,
    cipher: Option<Cipher>,
    /// Decrypted, and not yet read.
    plain: Vec<u8>,
    /// Encrypted, and not yet sent.
    sealed: Vec<u8>,
}

impl Socket {
    pub fn new(WebCall { socket, cipher, received, .. }: WebCall) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self { tcp: TcpStream::from_std(socket)?, cipher, plain: received, sealed: Vec::new() })
    }

    /// To close with a body unread would reset the connection, and the client might never see why it was refused.
    pub async fn linger(mut self) {
        let closing = async {
            self.shutdown().await?;
            tokio::io::copy(&mut self.tcp, &mut tokio::io::sink()).await
        };
        _ = timeout(LINGER, closing).await;
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        into: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let Self { tcp, cipher, plain, .. } = self.get_mut();
        while plain.is_empty() {
            let Some(cipher) = cipher else { return Pin::new(tcp).poll_read(context, into) };
            let mut bytes = [0; RECORD_BYTES];
            let mut sealed = ReadBuf::new(&mut bytes);
            ready!(Pin::new(&mut *tcp).poll_read(context, &mut sealed))?;
            if sealed.filled().is_empty() {
                break;
            }
            cipher.open(sealed.filled(), plain)?;
        }
        into.put_slice(plain.drain(..plain.len().min(into.remaining())).as_slice());
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.as_mut().poll_flush(context))?;
        let Self { tcp, cipher, sealed, .. } = self.get_mut();
        let Some(cipher) = cipher else { return Pin::new(tcp).poll_write(context, bytes) };
        let taken = &bytes[..bytes.len().min(RECORD_BYTES)];
        Poll::Ready(cipher.seal(taken, sealed).map(|()| taken.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        let Self { tcp, sealed, .. } = self.get_mut();
        while !sealed.is_empty() {
            match ready!(Pin::new(&mut *tcp).poll_write(context, sealed))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => drop(sealed.drain(..count)),
            }
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        if let Some(mut cipher) = self.cipher.take() {
            cipher.close();
            cipher.seal(&[], &mut self.sealed)?;
        }
        ready!(self.as_mut().poll_flush(context))?;
        Pin::new(&mut self.tcp).poll_shutdown(context)
    }
}
