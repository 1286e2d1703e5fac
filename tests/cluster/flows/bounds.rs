//! State stays within what the file says.

use super::*;

const BY_TIME: &str = ", time = 'record[0]'";

#[test]
fn state_is_level_at_ten_times_the_input() {
    let fleet = in_memory();
    let values = "values = { kinds = 'count_distinct(record[0])', p = 'percentile(record[0], 0.5)', all = 'collect(record[0])' }";
    for (number, operator) in [
        format!("kind = 'aggregate', input = 'in', window = '100ms', {values}"),
        format!("kind = 'aggregate', input = 'in', gap = '100ms', {values}"),
        format!("kind = 'aggregate', input = 'in', ttl = '100ms', {values}"),
        "kind = 'top', input = 'in', by = 'record[0]', count = 3, ttl = '100ms'".into(),
        "kind = 'distinct', input = 'in', ttl = '100ms'".into(),
        "kind = 'join', left = 'in', right = 'in', type = 'full', within = '100ms'".into(),
    ]
    .iter()
    .enumerate()
    {
        let name = format!("f{number}");
        fleet
            .start_flow(&flow(
                &name,
                BY_TIME,
                &format!("last = {{ {operator}, key = 'record[1]' }}"),
            ))
            .unwrap();
        let [small, large] = [0..1050, 1050..11_050].map(|times| {
            fleet
                .append(
                    &format!("{name}.in"),
                    times.map(|time| format!("[{time}, {}]", 10_000 + time / 4)),
                )
                .unwrap();
            fleet.drain(&name).unwrap();
            fleet.flow_status(&name).unwrap().task("last").state_bytes
        });
        assert!(small > 0 && large < small * 3 / 2, "{operator}: {small} and then {large} bytes");
    }
}

#[test]
fn a_hot_key_and_a_flood_of_distinct_values_end_in_errors() {
    let fleet = in_memory();
    for (number, operator) in [
        "kind = 'aggregate', input = 'in', window = '1h', values = { n = 'count_distinct(record[0])' }",
        "kind = 'aggregate', input = 'in', gap = '1h', values = { n = 'collect(record[0])' }",
        "kind = 'distinct', input = 'in', key = 'record[0]'",
        "kind = 'join', left = 'in', right = 'in', left_key = '1', right_key = '2', within = '1h'",
    ]
    .iter()
    .enumerate()
    {
        let name = format!("f{number}");
        fleet.start_flow(&format!("state_limit = '64KiB'\n{}", flow(&name, BY_TIME, &format!("last = {{ {operator} }}")))).unwrap();
        fleet.append(&format!("{name}.in"), (0..3000).map(|time| format!("[{time}]"))).unwrap();
        fleet.drain(&name).unwrap();
        let errors = json(&fleet, &format!("{name}.errors"));
        assert!(errors.len() > 1000 && errors.iter().all(|error| error["reason"].as_str().unwrap().contains("state_limit")), "{operator}");
        assert!(fleet.flow_status(&name).unwrap().task("last").state_bytes < 66 << 10, "{operator}");
    }
}
