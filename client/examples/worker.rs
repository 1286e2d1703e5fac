//! Two threads append jobs through one writer, and a worker of a group does them.

use std::thread;
use std::time::Duration;

use tailrace_client::{Builder, Consume, Error, Placement};

fn main() -> Result<(), Error> {
    let client = Builder::from_env(&[])?.connect()?;
    let (jobs, writer) = (client.create_stream("jobs")?, client.shared_writer(Placement::Inline));
    thread::scope(|scope| {
        let (jobs, writer) = (&jobs, &writer);
        let threads = ["soup", "souffle"]
            .map(|dish| scope.spawn(move || writer.append(jobs, dish.as_bytes())));
        threads.into_iter().try_for_each(|thread| thread.join().expect("it does not panic"))
    })?;

    let consumer =
        client.consume(Consume::new(&jobs, "kitchen").backoff(Duration::from_millis(10)))?;
    while let Some(job) = consumer.receive()? {
        if job.value() == b"souffle" && job.attempt() == 1 {
            job.refuse("it fell")?;
        } else {
            println!("{}, at attempt {}", job.value().escape_ascii(), job.attempt());
            job.ack()?;
        }
    }
    consumer.close()
}
