//! A namespace's level.

use crate::api::report::{Level, Limits};
use crate::links::services::Figures;

/// Room for the container's own arguments and variables.
const MARGIN: i64 = 32 << 10;

/// Whether no container with links would start.
pub fn is_over_limit(figures: Figures, limits: Limits) -> bool {
    judge(figures, limits, None) == Level::OverLimit
}

/// A level is left only once the figures fall 10% below it, or its threshold has changed.
pub fn judge(figures: Figures, limits: Limits, last: Option<(Level, Limits)>) -> Level {
    let reaches = |level: Level, value: i64, threshold: fn(Limits) -> i64| {
        let was_at_level = last.is_some_and(|(last, then)| last >= level && threshold(then) == threshold(limits));
        value >= threshold(limits) || (was_at_level && value * 10 > threshold(limits) * 9)
    };
    if reaches(Level::OverLimit, figures.bytes, |limits| limits.exec_limit - MARGIN) {
        Level::OverLimit
    } else if reaches(Level::Critical, figures.variables, |limits| limits.critical)
        || reaches(Level::Critical, figures.bytes, Limits::critical_bytes)
    {
        Level::Critical
    } else if reaches(Level::Warning, figures.variables, |limits| limits.warning) {
        Level::Warning
    } else {
        Level::Ok
    }
}

#[cfg(test)]
mod tests {
    use super::Level::*;
    use super::*;

    #[test]
    fn a_level_is_entered_at_its_threshold_and_left_a_tenth_below() {
        let limits = Limits { warning: 1000, critical: 2500, exec_limit: 2 << 20 };
        let other = Limits { warning: 900, ..limits };
        for (variables, bytes, last, expected) in [
            (999, 0, None, Ok),
            (1000, 0, None, Warning),
            (2500, 0, None, Critical),
            (1, 1_572_863, None, Ok),
            (1, 1_572_864, None, Critical),
            (1, 2_064_383, None, Critical),
            (1, 2_064_384, None, OverLimit),
            (901, 0, Some((Warning, limits)), Warning),
            (900, 0, Some((Warning, limits)), Ok),
            (950, 0, Some((Warning, other)), Ok),
            (2400, 0, Some((Warning, limits)), Warning),
            (2400, 0, Some((Critical, other)), Critical),
            (950, 0, Some((OverLimit, limits)), Warning),
            (1, 1_900_000, Some((OverLimit, limits)), OverLimit),
        ] {
            assert_eq!(
                judge(Figures { services: 1, variables, bytes }, limits, last),
                expected,
                "{variables} {bytes} {last:?}"
            );
        }
    }
}
