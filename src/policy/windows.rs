//! Maintenance windows, by the wall clock of their own time zone.

use jiff::civil::Date;
use jiff::{Timestamp, ToSpan};

use crate::api::policy::Window;

/// `None` if rollouts may start now, and otherwise when to ask again.
pub fn closed_until(windows: &[Window], now: i64) -> Option<i64> {
    let ahead = windows
        .iter()
        .flat_map(|window| spans(window, now).unwrap_or_default())
        .filter(|(start, end)| *end > now && end > start);
    let opens = ahead.map(|(start, _)| start).min().unwrap_or(now + 86_400);
    (!windows.is_empty() && opens > now).then_some(opens)
}

/// From yesterday's opening, which may still be open, to next week's.
fn spans(window: &Window, now: i64) -> Option<Vec<(i64, i64)>> {
    let (zone, start, end) = window.parse().ok()?;
    let end = if end <= start { end + 24 * 60 } else { end };
    let today = zone.to_datetime(Timestamp::from_second(now).ok()?).date();
    // A time that a clock change skips is moved on by the gap; one that it repeats is its first occurrence.
    let at = |day: Date, minutes: i16| {
        Some(zone.to_timestamp(day.at(0, 0, 0, 0).checked_add(minutes.minutes()).ok()?).ok()?.as_second())
    };
    let is_listed = |day: &Date| {
        window.days.is_empty()
            || window.days.iter().any(|listed| *listed as i8 == day.weekday().to_monday_zero_offset())
    };
    today
        .yesterday()
        .ok()?
        .series(1.day())
        .take(9)
        .filter(is_listed)
        .map(|day| at(day, start).zip(at(day, end)))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_window_follows_its_own_wall_clock() {
        let second = |text: &str| text.parse::<Timestamp>().unwrap().as_second();
        let night = json!({"days": ["Sat"], "start": "22:00", "end": "02:00"});
        let berlin = |start, end| json!({"days": ["Sun"], "start": start, "end": end, "timeZone": "Europe/Berlin"});
        for (window, now, opens) in [
            (night.clone(), "2026-01-03T21:59:59Z", Some("2026-01-03T22:00:00Z")),
            (night.clone(), "2026-01-03T22:00:00Z", None),
            (night.clone(), "2026-01-04T01:59:59Z", None),
            (night.clone(), "2026-01-04T02:00:00Z", Some("2026-01-10T22:00:00Z")),
            (night, "2026-01-03T01:00:00Z", Some("2026-01-03T22:00:00Z")),
            (json!({"start": "00:00", "end": "24:00"}), "2026-01-05T23:59:59Z", None),
            (berlin("00:00", "01:00"), "2026-01-03T23:30:00Z", None),
            // On 29 March the clocks go from 02:00 to 03:00, and on 25 October from 03:00 to 02:00.
            (berlin("02:00", "05:00"), "2026-03-29T00:30:00Z", Some("2026-03-29T01:00:00Z")),
            (berlin("02:00", "05:00"), "2026-03-29T03:00:00Z", Some("2026-04-05T00:00:00Z")),
            (berlin("02:00", "03:00"), "2026-03-29T01:00:00Z", Some("2026-04-05T00:00:00Z")),
            (berlin("02:00", "03:00"), "2026-10-25T00:00:00Z", None),
            (berlin("02:00", "03:00"), "2026-10-25T01:59:59Z", None),
        ] {
            let windows = [serde_json::from_value(window.clone()).unwrap()];
            assert_eq!(closed_until(&windows, second(now)), opens.map(second), "{window} at {now}");
        }
        assert_eq!(closed_until(&[], 0), None);
    }
}
