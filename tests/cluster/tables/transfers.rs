//! Money moves between accounts, with an event for each transfer, while things fail.

use std::process::{Command, Stdio};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP};
use serde_json::{Value, json};
use tailrace_client::{Client, Draft, Error, Stream, Table, TableSpec, Transaction, Transport};
use tailrace_harness::{Fleet, Process, await_value, signal};

use crate::support::*;

const ACCOUNTS: usize = 10;
const HELPER_VARIABLE: &str = "TRANSFERS_CLUSTER";

struct Bank {
    client: Client,
    accounts: Table,
    events: Stream,
}

impl Bank {
    fn open(fleet: &Fleet) -> Self {
        Self::of(fleet.client(Transport::Tcp).unwrap())
    }

    fn of(client: Client) -> Self {
        let accounts = client.create_table(&TableSpec::new("accounts").key_field("id")).unwrap();
        Self { events: client.create_stream("events").unwrap(), accounts, client }
    }

    /// An account that has no row has nothing.
    fn transfer(&self, transaction: &mut Transaction, number: usize) -> Result<(), Error> {
        let (from, amount) = (number % ACCOUNTS, number as i64 % 17);
        let ids = [from, (from + 1 + number / ACCOUNTS % (ACCOUNTS - 1)) % ACCOUNTS]
            .map(|id| id.to_string());
        let mut balances = Vec::new();
        for ((id, row), change) in
            ids.iter().zip(transaction.get_many(&self.accounts, &ids)?).zip([-amount, amount])
        {
            balances.push(row.map_or(0, |row| balance_of(row.value())) + change);
            transaction.put(
                &self.accounts,
                id.as_bytes(),
                json!({"id": id, "balance": balances.last()}).to_string().as_bytes(),
            );
        }
        let event = json!({"from": ids[0], "to": ids[1], "amount": amount, "balance": balances[0]});
        transaction.append(Draft::new(&self.events, event.to_string().as_bytes()));
        Ok(())
    }
}

fn balance_of(row: &[u8]) -> i64 {
    serde_json::from_slice::<Value>(row).unwrap()["balance"].as_i64().unwrap()
}

/// Returns how many events there are, once their replay has given the balances.
fn audit(fleet: &Fleet) -> u64 {
    let (bank, mut replayed) = (Bank::open(fleet), [0; ACCOUNTS]);
    let balances = Vec::from_iter((0..ACCOUNTS).map(|id| {
        bank.accounts
            .get(id.to_string().as_bytes())
            .unwrap()
            .map_or(0, |row| balance_of(row.value()))
    }));
    let events = fleet.read("events").unwrap();
    for event in events.iter().map(|text| serde_json::from_str::<Value>(text).unwrap()) {
        let [from, to] =
            ["from", "to"].map(|side| event[side].as_str().unwrap().parse::<usize>().unwrap());
        replayed[from] -= event["amount"].as_i64().unwrap();
        replayed[to] += event["amount"].as_i64().unwrap();
        assert_eq!(event["balance"], replayed[from]);
    }
    assert_eq!(balances, replayed);
    events.len() as u64
}

/// Calls `meanwhile` with a wait for more transfers, and returns how many were committed, and how many may have been.
fn while_transferring(
    fleet: &mut Fleet,
    meanwhile: impl FnOnce(&mut Fleet, &dyn Fn()),
) -> (u64, u64) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let (is_over, [done, unknown]) = (&AtomicBool::new(false), &[0, 0].map(AtomicU64::new));
    thread::scope(|scope| {
        let _stop = Stop(is_over);
        for (first, bank) in (0..4).map(|first| (first, Bank::open(fleet))) {
            scope.spawn(move || {
                for number in (first..).step_by(7).take_while(|_| !is_over.load(Relaxed)) {
                    match bank.client.transact(|transaction| bank.transfer(transaction, number)) {
                        Ok(()) => done.fetch_add(1, Relaxed),
                        Err(error) => unknown.fetch_add(
                            (error.fate() == Some(tailrace_client::Fate::Unknown)).into(),
                            Relaxed,
                        ),
                    };
                }
            });
        }
        meanwhile(fleet, &|| {
            let wanted = done.load(Relaxed) + 300;
            await_value("transfers", || (done.load(Relaxed) >= wanted).then_some(())).unwrap()
        });
    });
    (done.load(Relaxed), done.load(Relaxed) + unknown.load(Relaxed))
}

#[test]
fn the_events_give_the_balances_through_kills_pauses_and_a_restart_and_in_every_backup() {
    let (mut cluster, mut backups) = (fleet(3, "durability = \"disk\""), Vec::new());
    let (least, most) = while_transferring(&mut cluster, |fleet, go_on| {
        for node in 1..=3 {
            go_on();
            fleet.end(&[node], SIGKILL).unwrap();
            go_on();
            fleet.start_nodes(&[node]).and_then(|()| fleet.await_whole()).unwrap();
            let dir = backups
                .push_mut(fleet.dir.path().join(format!("backup-{node}")).display().to_string());
            fleet.done(&format!("backup {dir} --timeout 60s")).unwrap();
        }
        fleet.signal(&[1], SIGSTOP).unwrap();
        go_on();
        fleet.signal(&[1], SIGCONT).and_then(|()| fleet.await_whole()).unwrap();
        fleet.end(&[1, 2, 3], SIGKILL).and_then(|()| fleet.start_nodes(&[1, 2, 3])).unwrap();
        go_on();
    });
    assert!((least..=most).contains(&audit(&cluster)));
    for dir in backups {
        let restored = fleet(3, "durability = \"memory\"");
        restored.done(&format!("restore {dir} --timeout 60s")).unwrap();
        assert!(audit(&restored) >= 600);
    }
}

/// Not a test by itself: the next one runs it as a process, which transfers until it is killed or its parent has gone.
#[test]
#[ignore = "a helper"]
fn transfer_as_a_process() {
    let Ok(cluster) = std::env::var(HELPER_VARIABLE) else { return };
    let (bank, parent) =
        (Bank::of(Client::connect(&cluster).unwrap()), std::os::unix::process::parent_id());
    for number in (std::process::id() as usize..)
        .take_while(|_| std::os::unix::process::parent_id() == parent)
    {
        _ = bank.client.transact(|transaction| bank.transfer(transaction, number));
    }
}

#[test]
fn the_events_give_the_balances_when_clients_are_killed_and_paused() {
    let mut fleet = fleet(3, "durability = \"disk\"");
    let (bank, address) = (Bank::open(&fleet), [1, 2, 3].map(|id| fleet.address(id)).join(","));
    let start = || {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["transfer_as_a_process", "--ignored"]).env(HELPER_VARIABLE, &address);
        Process::spawn(command.stdout(Stdio::null())).unwrap()
    };
    let go_on = || {
        let count = || bank.client.check_tail(Some(&bank.events)).ok();
        let wanted = await_value("the tail", count).unwrap() + 100;
        await_value("transfers", || count().filter(|&count| count >= wanted)).unwrap();
    };
    let touch_all = || {
        let began = Instant::now();
        bank.client
            .transact(|transaction| {
                (0..ACCOUNTS).try_for_each(|number| bank.transfer(transaction, number))
            })
            .unwrap();
        began.elapsed()
    };
    let mut longest = Duration::ZERO;
    for round in 0..6 {
        let clients = [(); 4].map(|()| start());
        go_on();
        if round % 3 == 2 {
            fleet
                .end(&[1, 2, 3][..round / 2 + 1], SIGKILL)
                .and_then(|()| fleet.start_nodes(&[1, 2, 3][..round / 2 + 1]))
                .unwrap();
            fleet.await_whole().unwrap();
            go_on();
        }
        clients.iter().for_each(|client| signal(client.0.id(), SIGSTOP).unwrap());
        longest = longest.max(touch_all());
        clients.iter().for_each(|client| signal(client.0.id(), SIGCONT).unwrap());
        go_on();
        clients.iter().for_each(|client| signal(client.0.id(), SIGKILL).unwrap());
        longest = longest.max(touch_all());
    }
    println!("the rows were free after at most {longest:?}");
    assert!(audit(&fleet) >= 1200);
}

#[test]
fn the_rows_of_a_client_that_stops_in_its_commit_come_free() {
    let fleet = fleet(3, "durability = \"memory\"");
    let (bank, other) = (Bank::open(&fleet), Bank::open(&fleet));
    (0..100).for_each(|number| {
        bank.client.transact(|transaction| bank.transfer(transaction, number)).unwrap()
    });
    let mut transaction = bank.client.transaction();
    bank.transfer(&mut transaction, 1).unwrap();
    let mut commit = Box::pin(transaction.commit_async());
    assert!(
        commit
            .as_mut()
            .poll(&mut std::task::Context::from_waker(std::task::Waker::noop()))
            .is_pending()
    );
    // This comes behind the prepare, on the same link.
    let began = Instant::now();
    bank.accounts.get(b"1").unwrap();
    other.client.transact(|transaction| other.transfer(transaction, 1)).unwrap();
    println!("the rows were free after {:?}", began.elapsed());
    assert!(began.elapsed() > Duration::from_millis(500));
    let error = tailrace_client::within(Duration::from_secs(30), commit).unwrap().unwrap_err();
    assert_eq!((error.kind(), audit(&fleet)), (tailrace_client::ErrorKind::Conflict, 101));
}

#[test]
fn in_a_flow_each_event_meets_the_row_that_was_committed_with_it() {
    let mut fleet = fleet(3, "durability = \"memory\"");
    Bank::open(&fleet);
    let file = "name = 'f'\n[operators]\nevents = { kind = 'source', stream = 'events' }\nrows = { kind = 'source', table = 'accounts' }\n\
        both = { kind = 'join', left = 'events', right = 'rows', left_key = 'record.from', right_key = 'record.key' }\n\
        off = { kind = 'map', input = 'both', to = 'record.left.balance - record.right.row.balance' }\n\
        out = { kind = 'sink', input = 'off', stream = 'out' }";
    fleet.start_flow(file).unwrap();
    while_transferring(&mut fleet, |fleet, go_on| {
        for node in 1..=2 {
            go_on();
            fleet
                .end(&[node], SIGKILL)
                .and_then(|()| fleet.start_nodes(&[node]))
                .and_then(|()| fleet.await_whole())
                .unwrap();
        }
        go_on();
    });
    let count = audit(&fleet) as usize;
    fleet.drain("f").unwrap();
    let differences = fleet.read("out").unwrap();
    assert_eq!(
        (differences.len(), differences.iter().filter(|own| *own != "0").count()),
        (count, 0)
    );
}
