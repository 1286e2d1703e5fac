//! Windows.

use jiff::Timestamp;
use jiff::tz::TimeZoneDatabase;
use proptest::prelude::*;
use proptest::sample::select;
use tailrace_flow_logic::{Value, Window};

/// Between them they change by half an hour, at midnight, across midnight, and by a whole day.
const ZONES: &[&str] = &[
    "UTC",
    "Europe/Berlin",
    "America/New_York",
    "America/Sao_Paulo",
    "America/Havana",
    "America/St_Johns",
    "Australia/Lord_Howe",
    "Asia/Kathmandu",
    "Pacific/Apia",
    "Pacific/Kwajalein",
    "America/Juneau",
    "Africa/Casablanca",
];
const SETTINGS: &[&str] = &[
    "1s",
    "15m",
    "1h",
    "2h",
    "8h",
    "1d",
    "3d",
    "1week",
    "1month",
    "1year",
    "1h/15m",
    "6h/2h",
    "3d/1d",
    "5d/2d",
    "2weeks/1week",
    "1year/5months",
];

/// From `SIZE` or `SIZE/SLIDE`, and a zone unless that is empty.
fn window(settings: &str, zone: &str) -> Result<Window, (&'static str, String)> {
    let (size, slide) =
        settings.split_once('/').map_or((settings, None), |(size, slide)| (size, Some(slide)));
    Window::new(size, slide, Some(zone).filter(|zone| !zone.is_empty()))
}

fn ms(text: &str) -> i64 {
    Value::Text(text).event_time(None).unwrap()
}

#[test]
fn windows_follow_the_calendar_and_the_clock() {
    let berlin = "Europe/Berlin";
    for (settings, zone, time, expected) in [
        ("1month", "", "2026-03-31T12:00Z", "2026-03-01..2026-04-01"),
        ("3months", "", "1969-11-30", "1969-10-01..1970-01-01"),
        ("1year", "", "2026-03-01", "2026-01-01..2027-01-01"),
        ("1week", "", "2026-03-01T12:00Z", "2026-02-23..2026-03-02"),
        ("7d", "", "2026-03-01T12:00Z", "2026-02-26..2026-03-05"),
        ("2months/1month", "", "2024-02-29", "2024-02-01..2024-04-01 2024-01-01..2024-03-01"),
        ("5d/2d", "", "1970-01-02", "1970-01-01..1970-01-06 1969-12-30..1970-01-04"),
        ("1d", berlin, "2026-03-29T23:30+02", "2026-03-29T00:00+01..2026-03-30T00:00+02"),
        ("1month", berlin, "2026-09-30T22:00Z", "2026-10-01T00:00+02..2026-11-01T00:00+01"),
        ("1week", berlin, "2026-03-29", "2026-03-23T00:00+01..2026-03-30T00:00+02"),
        ("1h", berlin, "2026-10-25T02:30+02", "2026-10-25T02:00+02..2026-10-25T02:00+01"),
        ("1h", berlin, "2026-10-25T02:30+01", "2026-10-25T02:00+01..2026-10-25T03:00+01"),
        ("6h", berlin, "2026-10-25T02:30+01", "2026-10-25T00:00+02..2026-10-25T06:00+01"),
        ("2h", berlin, "2026-03-29T03:30+02", "2026-03-29T03:00+02..2026-03-29T04:00+02"),
        ("1h", "Asia/Kolkata", "2026-03-01T10:00Z", "2026-03-01T09:30Z..2026-03-01T10:30Z"),
        (
            "1d",
            "America/Sao_Paulo",
            "2018-11-04T12:00Z",
            "2018-11-04T01:00-02..2018-11-05T00:00-02",
        ),
        ("1d", "Pacific/Apia", "2011-12-29T23:00-10", "2011-12-29T00:00-10..2011-12-31T00:00+14"),
    ] {
        let window = window(settings, zone).unwrap();
        let found = Vec::from_iter(window.ends(ms(time)).map(|end| (window.start(end), end)));
        let bounds = expected.split(' ').map(|bounds| bounds.split_once("..").unwrap());
        assert_eq!(
            found,
            Vec::from_iter(bounds.map(|(start, end)| (ms(start), ms(end)))),
            "{settings} {time}"
        );
    }
}

#[test]
fn settings_are_equal_when_their_windows_are() {
    let groups: [&[(&str, &str)]; 9] = [
        &[("60m", ""), ("1H", ""), ("1h/1h", ""), ("1h", "UTC"), ("1h", "Etc/GMT")],
        &[("1week", ""), ("1 W", ""), ("1week/7d", "")],
        &[("7d", ""), ("168h", "")],
        &[("1week/1d", ""), ("7d/1d", "")],
        &[("1year", ""), ("12months", ""), ("1y", "UTC")],
        &[("1y 6months", ""), ("18 months", "")],
        &[("1d", "Europe/Berlin"), ("24h", "europe/berlin")],
        &[("1d", "America/New_York"), ("1d", "US/Eastern")],
        &[("1d", "")],
    ];
    let all = Vec::from_iter(groups.iter().enumerate().flat_map(|(group, members)| {
        members.iter().map(move |(settings, zone)| (group, window(settings, zone).unwrap()))
    }));
    for (group, one) in &all {
        for (other_group, other) in &all {
            let are_same = [one == other, format!("{one:?}") == format!("{other:?}")];
            assert_eq!(are_same, [group == other_group; 2], "{one:?} {other:?}");
        }
    }
}

#[test]
fn a_setting_that_makes_no_sense_is_refused() {
    for (settings, zone, setting, cause) in [
        ("soon", "", "window", "it must be a duration"),
        ("1M", "", "window", "minutes or months"),
        ("0s", "", "window", "from 1 ms to ten years"),
        ("1500us", "", "window", "whole milliseconds"),
        ("11years", "", "window", "ten years"),
        ("1.5months", "", "window", "must be whole"),
        ("1month 1d", "", "window", "no shorter unit"),
        ("1week 1h", "", "window", "no shorter unit"),
        ("1m/2m", "", "slide", "1 to 1000 times"),
        ("1h/1s", "", "slide", "1 to 1000 times"),
        ("1month/1d", "", "slide", "both be months"),
        ("90d/1month", "", "slide", "both be months"),
        ("1d", "Berlin", "timezone", "IANA name"),
        ("7h", "Europe/Berlin", "window", "divide a day"),
        ("36h", "Europe/Berlin", "window", "whole days"),
        ("1d/1h", "Europe/Berlin", "slide", "whole days"),
        ("1h/25m", "Europe/Berlin", "slide", "divide both"),
    ] {
        let mistake = window(settings, zone).unwrap_err();
        assert!(mistake.0 == setting && mistake.1.contains(cause), "{settings}: {mistake:?}");
    }
}

fn check_windows_at(window: &Window, time: i64) {
    let ends = Vec::from_iter(window.ends(time));
    let holds = |end: i64, time: i64| window.ends(time).any(|other| other == end);
    assert!(!ends.is_empty() && ends.is_sorted_by(|one, next| one > next), "{window:?} {time}");
    for &end in &ends {
        let start = window.start(end);
        assert!((start..end).contains(&time), "{window:?} {time}");
        let held = [start - 1, start, end - 1, end].map(|time| holds(end, time));
        assert_eq!(held, [false, true, true, false], "{window:?} {time}");
    }
    if !window.is_sliding() {
        let next = window.ends(ends[0]).next().unwrap();
        assert_eq!((ends.len(), window.start(next)), (1, ends[0]), "{window:?} {time}");
    }
}

#[test]
fn windows_hold_their_times_and_tile_where_a_clock_changes() {
    for name in ZONES {
        let zone = TimeZoneDatabase::bundled().get(name).unwrap();
        let changes =
            zone.following(Timestamp::MIN).map(|change| change.timestamp().as_millisecond());
        let changes = Vec::from_iter(changes.take_while(|&change| change < ms("2045-01-01")));
        for settings in SETTINGS {
            let window = window(settings, name).unwrap();
            for &change in &changes {
                for time in [change - 1, change, change + 45 * 60_000] {
                    check_windows_at(&window, time);
                }
            }
        }
    }
}

proptest! {
    #[test]
    fn windows_hold_their_times_and_tile_at_any_time(
        settings in select(SETTINGS), zone in select(ZONES), far in -(1i64 << 60)..1 << 60, shift in 0..24,
    ) {
        let window = window(settings, zone).unwrap();
        for time in [far >> shift, (1 << 60) - 1, 1 - (1 << 60), ms("9999-12-31")] {
            check_windows_at(&window, time);
        }
    }
}
