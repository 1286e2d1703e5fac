use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::rc::Rc;

use tailrace_uring::{Buffer, Completion, Fd, Options, Output, Token, Uring};

const TOKEN: Token = Token { owner: 1, kind: 2, subject: 3 };

fn wait<T>(uring: &mut Uring, then: impl FnOnce(Completion) -> T) -> T {
    loop {
        if let Some(completion) = uring.completion() {
            assert_eq!(completion.token, TOKEN);
            return then(completion);
        }
        uring.sleep(None).unwrap();
    }
}

fn pattern(bytes: usize) -> Vec<u8> {
    (0..bytes).map(|at| (at % 251) as u8).collect()
}

#[test]
fn more_writes_than_the_queue_holds_all_reach_the_file_and_read_back() {
    let file = tempfile::tempfile().unwrap();
    let fd: Fd = Rc::new(file.try_clone().unwrap().into());
    let expected = pattern(600 * 4096);
    let mut uring = Uring::new().unwrap();
    for (page, bytes) in expected.chunks(4096).enumerate() {
        uring.write_synced(&fd, page as u64 * 4096, Rc::new(Buffer::padded(bytes)), TOKEN);
    }
    for _ in 0..600 {
        assert_eq!(wait(&mut uring, |done| done.result.unwrap()), 4096);
    }
    let mut plain = vec![0; expected.len()];
    file.read_exact_at(&mut plain, 0).unwrap();
    assert_eq!(plain, expected);

    uring.read(&fd, 599 * 4096, 8192, TOKEN);
    wait(&mut uring, |done| match done.output {
        Output::Read(buffer) => assert_eq!(&buffer[..], &expected[599 * 4096..]),
        other => panic!("{other:?}"),
    });
}

#[test]
fn a_receive_recycles_its_buffers_and_a_send_returns_its_own() {
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    let fd: Fd = Rc::new(ours.into());
    let mut uring = Uring::new().unwrap();
    uring.send(&fd, b"..hello".to_vec(), 2, TOKEN);
    assert!(wait(&mut uring, |done| matches!(done.output, Output::Sent(b) if b == b"..hello")));
    let mut hello = [0; 5];
    theirs.read_exact(&mut hello).unwrap();
    assert_eq!(&hello, b"hello");

    let sender = std::thread::spawn(move || theirs.write_all(&pattern(20 << 20)).unwrap());
    let (mut received, mut armed) = (Vec::new(), false);
    while received.len() < 20 << 20 {
        if !armed {
            uring.receive(&fd, TOKEN);
        }
        armed = wait(&mut uring, |done| {
            if let Output::Received(bytes) = done.output {
                received.extend_from_slice(bytes);
            }
            done.more
        });
    }
    sender.join().unwrap();
    assert!(received == pattern(20 << 20));
}

#[test]
fn dropping_the_ring_ends_its_operations_and_closes_their_descriptors() {
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    let mut uring = Uring::new().unwrap();
    uring.receive(&Rc::new(ours.into()), TOKEN);
    drop(uring);
    assert_eq!(theirs.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_receive_into_a_vector_keeps_what_that_had() {
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    let mut uring = Uring::new().unwrap();
    uring.receive_into(&Rc::new(ours.into()), b"he".to_vec(), 3, TOKEN);
    theirs.write_all(b"llo, and more").unwrap();
    assert!(wait(&mut uring, |done| matches!(done.output, Output::Filled(b) if b == b"hello")));
}

#[test]
fn a_send_without_a_copy_holds_its_bytes_until_the_kernel_lets_go() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let fd: Fd = Rc::new(TcpStream::connect(listener.local_addr().unwrap()).unwrap().into());
    let mut uring = Uring::with(Options { zero_copy_send: true, ..Options::default() }).unwrap();
    let (bytes, mut received) = (Rc::new(pattern(20_000)), vec![0; 20_000]);
    uring.send_pinned(&fd, bytes.clone(), TOKEN);
    assert_eq!(wait(&mut uring, |done| done.result.unwrap()), bytes.len());
    listener.accept().unwrap().0.read_exact(&mut received).unwrap();
    assert!(received == *bytes);
    while uring.completion().is_none() && Rc::strong_count(&bytes) > 1 {
        uring.sleep(None).unwrap();
    }
    assert_eq!(Rc::strong_count(&bytes), 1);
}

/// Its page cache cannot be polled, so these are turned down and take the ordinary way.
#[test]
fn urgent_writes_reach_a_file_that_cannot_be_polled() {
    let file = tempfile::tempfile().unwrap();
    let (fd, expected): (Fd, _) = (Rc::new(file.try_clone().unwrap().into()), pattern(20 * 4096));
    let mut uring = Uring::with(Options { polled_io: true, ..Options::default() }).unwrap();
    assert!(uring.options().polled_io);
    for (page, bytes) in expected.chunks(4096).enumerate() {
        uring.write_urgent(&fd, page as u64 * 4096, Rc::new(Buffer::padded(bytes)), TOKEN);
    }
    (0..20).for_each(|_| assert_eq!(wait(&mut uring, |done| done.result.unwrap()), 4096));
    let mut plain = vec![0; expected.len()];
    file.read_exact_at(&mut plain, 0).unwrap();
    assert!(plain == expected && !uring.options().polled_io);
}
