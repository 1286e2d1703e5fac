//! Runs seeds of the simulator, and reports what they reached.

use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use clap::Parser;
use indicatif::ProgressBar;
use tailrace_sim::{
    Outcome, Rare, run, run_flows, run_groups, run_kafka, run_tables, run_transactions,
};

/// Runs Tailrace's protocol code under simulated faults, and checks its promises
#[derive(Parser)]
#[command(name = "scripts/simulate")]
struct Arguments {
    /// Try a table and its indexes, in place of the log alone
    #[arg(long)]
    tables: bool,
    /// Try flows
    #[arg(long, conflicts_with = "tables")]
    flows: bool,
    /// Try a worker group
    #[arg(long, conflicts_with_all = ["tables", "flows"])]
    groups: bool,
    /// Try Kafka's brokers
    #[arg(long, conflicts_with_all = ["tables", "flows", "groups"])]
    kafka: bool,
    /// Try transactions and unique indexes
    #[arg(long, conflicts_with_all = ["tables", "flows", "groups", "kafka"])]
    transactions: bool,
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// How many seeds
    #[arg(long, default_value_t = 1000)]
    seeds: u64,
    /// Run only this seed, and tell what happens in it
    #[arg(long, value_name = "SEED", conflicts_with_all = ["from", "seeds"])]
    replay: Option<u64>,
    /// Begin no more seeds once one has failed
    #[arg(long)]
    fail_fast: bool,
}

fn main() -> ExitCode {
    let Arguments { tables, flows, groups, kafka, transactions, from, seeds, replay, fail_fast } =
        Arguments::parse();
    let run = match (tables, flows, groups, kafka) {
        (true, ..) => run_tables,
        (_, true, ..) => run_flows,
        (.., true, _) => run_groups,
        (.., true) => run_kafka,
        _ if transactions => run_transactions,
        _ => run,
    };
    let (from, seeds) = replay.map_or((from, seeds), |seed| (seed, 1));
    let (started, next, bar) = (Instant::now(), AtomicU64::new(0), ProgressBar::new(seeds));
    let (sender, outcomes) = mpsc::channel();
    let (mut failed, mut totals, mut least) = (0, [0; 4], [u64::MAX; 4]);
    let mut digests = 0u64;
    let mut branches = [(0, 0); Rare::ALL.len()];
    thread::scope(|scope| {
        for sender in vec![sender; thread::available_parallelism().map_or(1, usize::from)] {
            let turns = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            let own = turns
                .take_while(move |&turn| turn < seeds)
                .map(move |turn| from.wrapping_add(turn));
            scope.spawn(move || {
                own.for_each(|seed| _ = sender.send((seed, run(seed, replay.is_some()))))
            });
        }
        for (
            seed,
            Outcome { result, acknowledged, faults, views, simulated_ms, reached, digest },
        ) in outcomes
        {
            bar.inc(1);
            digests = digests.wrapping_add(digest);
            if let Err(failure) = result {
                failed += 1;
                if fail_fast {
                    next.fetch_max(seeds, Ordering::Relaxed);
                }
                bar.suspend(|| println!("seed {seed}: {failure}"));
            }
            for (index, count) in
                [acknowledged as u64, faults as u64, views, simulated_ms].into_iter().enumerate()
            {
                (totals[index], least[index]) = (totals[index] + count, least[index].min(count));
            }
            for ((times, seeds), count) in branches.iter_mut().zip(reached) {
                (*times, *seeds) = (*times + count, *seeds + u64::from(count > 0));
            }
        }
    });
    let seeds = bar.position();
    bar.finish_and_clear();

    let seconds = started.elapsed().as_secs();
    println!("{seeds} seeds from {from}: {failed} failed, in {seconds} s, digest {digests:016x}\n");
    println!("| Count | In all | Least in a seed |\n|---|--:|--:|");
    let names = ["Acknowledged writes", "Faults", "View numbers taken", "Simulated milliseconds"];
    for ((name, total), least) in names.iter().zip(totals).zip(least) {
        println!("| {name} | {total} | {least} |");
    }
    println!("\n| Rare branch | Times | Seeds |\n|---|--:|--:|");
    for (branch, (times, seeds)) in Rare::ALL.iter().zip(branches) {
        println!("| {branch:?} | {times} | {seeds} |");
    }
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
