//! An order service. An order is a row and an event in one commit. Workers book each payment exactly once, though a job may come twice.
//! A flow can keep a view of the ledger, as `revenue.toml` beside this file does.

use std::time::Duration;

use serde_json::{Value, json};
use tailrace_client::{Builder, Consume, Draft, Error, IndexSpec, KeyType, Lookup, TableSpec};

fn parse(bytes: &[u8]) -> Value {
    serde_json::from_slice(bytes).expect("this program writes JSON")
}

fn main() -> Result<(), Error> {
    let client = Builder::from_env(&[])?.connect()?;
    let table = |name| client.create_table(&TableSpec::new(name).key_field("id"));
    let (orders, balances) = (table("orders")?, table("balances")?);
    let by_customer = IndexSpec::new("by-customer", KeyType::String)
        .field("customer")
        .then("day", KeyType::Integer);
    let by_customer = orders.create_index(&by_customer)?;
    let (placed, ledger) = (client.create_stream("placed")?, client.create_stream("ledger")?);

    for (id, customer, day, cents) in
        [("o1", "ann", 1, 900), ("o2", "bob", 1, 450), ("o3", "ann", 2, 1200)]
    {
        let order =
            json!({"id": id, "customer": customer, "day": day, "cents": cents, "paid": false});
        client.transact(|transaction| {
            // So an order that is sent again is placed once.
            if transaction.get(&orders, id.as_bytes())?.is_none() {
                transaction.put(&orders, id.as_bytes(), order.to_string().as_bytes());
                transaction.append(Draft::new(&placed, id.as_bytes()));
            }
            Ok::<_, Error>(())
        })?;
    }

    let consumer =
        client.consume(Consume::new(&placed, "payments").backoff(Duration::from_millis(10)))?;
    while let Some(job) = consumer.receive()? {
        client.transact(|transaction| {
            let mut order = parse(
                transaction.get(&orders, job.value())?.expect("it came with its event").value(),
            );
            if order["paid"] == true {
                return Ok::<_, Error>(());
            }
            let (customer, cents) = (
                order["customer"].as_str().unwrap_or_default().to_owned(),
                order["cents"].as_i64().unwrap_or(0),
            );
            let balance = transaction
                .get(&balances, customer.as_bytes())?
                .and_then(|row| parse(row.value())["cents"].as_i64());
            let balance = json!({"id": customer, "cents": balance.unwrap_or(0) - cents});
            order["paid"] = true.into();
            transaction.put(&orders, job.value(), order.to_string().as_bytes());
            transaction.put(&balances, customer.as_bytes(), balance.to_string().as_bytes());
            transaction.append(Draft::new(&ledger, order.to_string().as_bytes()));
            Ok(())
        })?;
        // As if the worker had died between its commit and its acknowledgement.
        if job.attempt() == 1 { job.refuse("it is to come again")? } else { job.ack()? }
    }
    consumer.close()?;

    for row in by_customer.lookup(Lookup::equal("ann").reverse())? {
        println!("{}", String::from_utf8_lossy(row?.value()));
    }
    Ok(())
}
