//! A job that is under way.

use tailrace_client_machines::Topic;
use tailrace_client_machines::jobs::Job;
use tailrace_tables_session::{Session, TableCalls};
use tailrace_wire::EntryNumber;

use crate::Client;
use crate::driver::{Interest, Mode, State};

/// Gives its job up if it is dropped before that has ended.
pub(crate) struct Running<J: Job<TableCalls>> {
    client: Client,
    pub job: J,
    has_ended: bool,
}

impl<J: Job<TableCalls>> Running<J> {
    #[inline]
    pub fn new(client: &Client, job: J) -> Self {
        Self { client: client.clone(), job, has_ended: false }
    }

    pub fn start(client: &Client, start: impl FnOnce(&mut Session) -> J) -> Self {
        let job = start(&mut client.driver.lock().session);
        Self::new(client, job)
    }

    #[inline]
    fn interest(&self) -> Interest {
        (Topic::Call(self.job.topic()), EntryNumber(0))
    }

    #[inline]
    fn step(job: &mut J, client: &Client, state: &mut State) -> Option<J::Output> {
        let output = job.poll(&mut state.session);
        if output.is_none() {
            client.driver.send_soon(state);
        }
        output
    }

    /// Waits for the job's next output.
    #[inline]
    pub async fn next(&mut self, mode: Mode) -> J::Output {
        let (interest, Self { client, job, .. }) = (self.interest(), self);
        if mode == Mode::Async {
            if let Some(output) = job.poll(&mut client.driver.lock().session) {
                return output;
            }
            client.driver.gather().await;
        }
        client.driver.wait(mode, interest, |state| Self::step(job, client, state)).await
    }

    #[inline]
    pub async fn finish(mut self, mode: Mode) -> J::Output {
        self.next(mode).await
    }

    /// Sends and receives, but never blocks.
    pub fn try_next(&mut self) -> Option<J::Output> {
        let step =
            |own: &mut Self| Self::step(&mut own.job, &own.client, &mut own.client.driver.lock());
        step(self).or_else(|| {
            self.client.driver.receive_now();
            step(self)
        })
    }

    /// Notes that the job has left nothing behind, which spares a look for that.
    #[inline]
    pub fn set_ended(&mut self, has_ended: bool) {
        self.has_ended = has_ended;
    }
}

impl<J: Job<TableCalls>> Drop for Running<J> {
    #[inline]
    fn drop(&mut self) {
        if !self.has_ended {
            let (driver, topic) = (&self.client.driver, self.job.topic());
            let state = &mut *driver.lock();
            state.session.end_job(topic);
            driver.forget(state, Topic::Call(topic));
        }
    }
}

impl Client {
    pub(crate) async fn run<J: Job<TableCalls>>(
        &self,
        mode: Mode,
        start: impl FnOnce(&mut Session) -> J,
    ) -> J::Output {
        Running::start(self, start).finish(mode).await
    }
}
