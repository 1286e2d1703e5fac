//! What TLS costs: the same loads on a cluster without credentials and on one with them, by turns.

use anyhow::Result;
use tailrace_harness::Fleet;

use crate::Options;
use crate::measure::Timing;
use crate::product::Product;
use crate::report::Sheet;

type Figure = fn(&Timing) -> f64;

const ROWS: [(&str, &str, Figure); 6] = [
    ("Append p50 by tcp, µs", "append --transport tcp", |timing| timing.p50_us),
    ("Append p50 by ring, µs", "append --transport ring", |timing| timing.p50_us),
    ("Get p50 by tcp, µs", "get --transport tcp --rows 10000", |timing| timing.p50_us),
    ("128 B appends a second, thousands", "append --transport tcp --in-flight 256", |timing| {
        timing.per_second / 1e3
    }),
    ("4 KiB appends, MiB/s", "append --transport tcp --in-flight 256 --size 4096", |timing| {
        timing.per_second / 256.0
    }),
    ("4 KiB reads, MiB/s", "read --transport tcp --size 4096", |timing| timing.per_second / 256.0),
];

fn measure(options: &Options, security: &str) -> Result<Vec<f64>> {
    let settings = format!("durability = \"memory\"\n{security}");
    let fleet = Fleet::start(&options.tailrace, &options.dir, 3, &settings)?;
    ROWS.iter()
        .map(|(_, flags, figure)| Ok(figure(&fleet.bench(flags, options.duration)?)))
        .collect()
}

pub fn run(options: &Options) -> Result<Vec<Sheet>> {
    let mut sheet = Sheet::new("TLS", "Figure");
    options.each_round(|| {
        let (plain, sealed) = (measure(options, "")?, measure(options, "credentials = \"certs\"")?);
        for ((title, ..), (plain, sealed)) in ROWS.iter().zip(plain.into_iter().zip(sealed)) {
            sheet.put_row(
                title,
                [("Without", plain), ("With TLS", sealed), ("Ratio", sealed / plain)],
            );
        }
        Ok(())
    })?;
    Ok(vec![sheet])
}
