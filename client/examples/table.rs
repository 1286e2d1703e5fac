//! Keeps a table with an index, and changes a row safely. Start `tailrace dev` first.
//!
//!     cargo run -p tailrace-client --example table [HOST:PORT]

use tailrace_client::{Client, Error, IndexSpec, KeyType, Lookup, TableSpec, Write};

fn main() -> Result<(), Error> {
    let client = Client::connect(&std::env::args().nth(1).unwrap_or("127.0.0.1:7460".into()))?;
    let menu = client.create_table(&TableSpec::new("menu").key_field("dish"))?;
    let by_price = menu.create_index(&IndexSpec::new("by-price", KeyType::Float).field("price"))?;

    menu.put(b"pizza", br#"{"dish": "pizza", "price": 11}"#)?;
    menu.put(b"soup", br#"{"dish": "soup", "price": 4.5}"#)?;
    let version = menu.put(b"salad", br#"{"dish": "salad", "price": 12}"#)?;

    // This fails if anybody has changed the row since that version.
    menu.write(&Write::put(b"salad", br#"{"dish": "salad", "price": 8}"#).if_version(version))?;

    for row in by_price.lookup(Lookup::all().below(10.0))? {
        println!("{}", String::from_utf8_lossy(row?.value()));
    }
    Ok(())
}
