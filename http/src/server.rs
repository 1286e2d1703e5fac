//! The server's thread, and the life of a connection.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tailrace_dataplane::{WebPort, WebVisit};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::{runtime, select, time};

use crate::callers::Callers;
use crate::gate::Peer;
use crate::limits::{
    CONNECTIONS_MAX, HEAD_BYTES_MAX, IDLE_TIMEOUT, SPARE_CONNECTIONS_MAX, STRANGER_TIMEOUT,
};
use crate::socket::Socket;
use crate::{Settings, routes};

/// Of the connections that have been answered, and that their clients have yet to close.
const LINGERING_MAX: usize = 32;
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

/// The connections that the acceptor has handed over.
pub struct Visits(mpsc::Receiver<WebVisit>);

/// For the dataplane, and for [`Server::start`].
pub fn port() -> (WebPort, Visits) {
    let (sender, visits) = mpsc::channel(CONNECTIONS_MAX);
    (Box::new(move |visit| _ = sender.try_send(visit)), Visits(visits))
}

/// It stops when it is dropped.
pub struct Server(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl Server {
    pub fn start(settings: Settings, visits: Visits) -> io::Result<Self> {
        let runtime =
            runtime::Builder::new_current_thread().enable_all().thread_name("http-call").build()?;
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("http".into()).spawn(move || {
            runtime.spawn(accept(Arc::new(Callers::new(settings)), visits));
            _ = runtime.block_on(stopped);
            runtime.shutdown_background();
        })?;
        Ok(Self(Some((stop, thread))))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let thread = self.0.take().map(|(_, thread)| thread);
        thread.into_iter().for_each(|thread| _ = thread.join());
    }
}

async fn accept(callers: Arc<Callers>, Visits(mut visits): Visits) {
    let (router, mut sweeps) = (routes::router(callers.clone()), time::interval(SWEEP_INTERVAL));
    let [room, spare, lingering] = [CONNECTIONS_MAX, SPARE_CONNECTIONS_MAX, LINGERING_MAX]
        .map(|count| Arc::new(Semaphore::new(count)));
    loop {
        let visit = select! {
            visit = visits.recv() => visit,
            _ = sweeps.tick() => {
                callers.sweep();
                continue;
            }
        };
        let Some(visit) = visit else { return };
        let place = visit.permit.as_ref().and_then(|_| room.clone().try_acquire_owned().ok());
        let has_room = place.is_some();
        let Some(place) = place.or_else(|| spare.clone().try_acquire_owned().ok()) else {
            continue;
        };
        let (router, lingering) = (router.clone(), lingering.clone());
        tokio::spawn(async move {
            let served = serve(visit, has_room, router).await;
            drop(place);
            if let (Ok(socket), Ok(_place)) = (served, lingering.try_acquire()) {
                socket.linger().await;
            }
        });
    }
}

async fn serve(
    WebVisit { call, permit: _permit }: WebVisit,
    has_room: bool,
    router: Router,
) -> io::Result<Socket> {
    let address = call.socket.peer_addr()?.ip().to_canonical();
    let peer = Arc::new(Peer { address, proof: call.proof, has_room, is_known: false.into() });
    let (mut socket, router) = (Socket::new(call)?, TowerToHyperService::new(router));
    let service = service_fn(|mut request: Request<Incoming>| {
        routes::escape_names(request.uri_mut());
        request.extensions_mut().insert(peer.clone());
        router.call(request)
    });
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .max_buf_size(HEAD_BYTES_MAX)
        .title_case_headers(true);
    let stays_a_stranger = async {
        time::sleep(STRANGER_TIMEOUT).await;
        if peer.is_known.load(Ordering::Relaxed) {
            std::future::pending().await
        }
    };
    let served = select! {
        served = builder.serve_connection(TokioIo::new(&mut socket), service) => served,
        () = stays_a_stranger => Ok(()),
    };
    served.unwrap_or_else(|error| tracing::debug!("an HTTP connection has failed: {error}"));
    Ok(socket)
}
