//! How long a review may wait for a workload's revisions.

use std::time::Duration;

/// The webhook's `timeoutSeconds` in the chart.
const USUAL_SECONDS: u64 = 3;
/// Kubernetes allows no webhook a longer timeout.
const MOST_SECONDS: u64 = 30;

/// The API server tells in the review's query how long it will wait, as `timeout=3s`. A third of that is kept for
/// the rest of the review.
pub fn time_allowed_for_lookup(query: &str) -> Duration {
    let timeout = form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == "timeout");
    let seconds = timeout.and_then(|(_, value)| value.strip_suffix('s')?.parse::<u64>().ok());
    Duration::from_secs(seconds.unwrap_or(USUAL_SECONDS).min(MOST_SECONDS)) * 2 / 3
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lookup_gets_two_thirds_of_the_api_servers_timeout() {
        let cases = [
            ("timeout=3s", 2_000),
            ("timeout=1s", 666),
            ("a=b&timeout=15s", 10_000),
            ("timeout=18446744073709551615s", 20_000),
            ("timeout=-1s", 2_000),
            ("", 2_000),
        ];
        for (query, milliseconds) in cases {
            assert_eq!(time_allowed_for_lookup(query).as_millis(), milliseconds, "{query}");
        }
    }
}
