//! Keeps two operators that look after the same namespace from fighting over it.
//!
//! Each signs the reports that it writes. One that sees a senior's new signature stands back, and one that sees
//! a junior's signs again, so that the junior stands back. Neither can tell when the other has been uninstalled,
//! so the junior asks now and then, by signing the report and waiting for an answer.

use std::time::{Duration, Instant};

use super::clock::Now;
use crate::api::report::Signature;

/// How long a senior has to answer.
const ANSWER_TIME: Duration = Duration::from_secs(10);
/// A junior stands back for this long at first, and four times as long after each answer.
const SHORTEST_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum InstallRole {
    #[default]
    InCharge,
    /// We are in charge, and must sign the report to tell a junior so.
    Answering,
    /// We must sign the report, to learn whether its last writer is still there.
    Asking,
    AwaitingAnswer {
        until: Instant,
    },
    StandingBack {
        until: Instant,
    },
}

#[derive(Debug, Default)]
pub struct Rivalry {
    pub role: InstallRole,
    /// The other operator's install, and when to take it to be gone if it has not written again.
    rival: Option<(String, Instant)>,
    pause: Duration,
}

impl Rivalry {
    /// Takes in the signature of a report that was there before we first looked.
    pub fn found(&mut self, theirs: &Signature, ours: &Signature) {
        if theirs.writer.install != ours.writer.install && self.role == InstallRole::InCharge {
            self.role = InstallRole::Asking;
        }
    }

    /// Takes in the signature of a report that has changed while we were looking.
    pub fn saw_write(&mut self, theirs: &Signature, ours: &Signature, now: Now) {
        if theirs.writer == ours.writer {
            return;
        }
        // A report from a backup has an old signature.
        if theirs.written_at < ours.writer.leading_since {
            return self.found(theirs, ours);
        }
        self.rival = Some((theirs.writer.install.clone(), now.instant + 2 * LONGEST_PAUSE));
        if ours.writer < theirs.writer {
            self.role = InstallRole::Answering;
            return;
        }
        if !self.is_standing_back() {
            self.pause = (4 * self.pause).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        }
        self.role = InstallRole::StandingBack { until: now.instant + self.pause };
    }

    pub fn have_signed(&mut self, now: Now) {
        self.role = match self.role {
            InstallRole::Asking => InstallRole::AwaitingAnswer { until: now.instant + ANSWER_TIME },
            InstallRole::Answering => InstallRole::InCharge,
            other => other,
        };
    }

    pub fn let_time_pass(&mut self, now: Now) {
        if self.changes_at().is_none_or(|time| now.instant < time) {
            return;
        }
        match self.role {
            InstallRole::StandingBack { .. } => self.role = InstallRole::Asking,
            _ => *self = Self::default(),
        }
    }

    /// When `let_time_pass` will next have something to do.
    pub fn changes_at(&self) -> Option<Instant> {
        match self.role {
            InstallRole::AwaitingAnswer { until } | InstallRole::StandingBack { until } => Some(until),
            InstallRole::InCharge => self.rival.as_ref().map(|(_, gone_at)| *gone_at),
            InstallRole::Answering | InstallRole::Asking => None,
        }
    }

    /// The install of the other operator, as `namespace/name`.
    pub fn rival(&self) -> Option<&str> {
        self.rival.as_ref().map(|(install, _)| install.as_str())
    }

    pub fn is_standing_back(&self) -> bool {
        matches!(self.role, InstallRole::StandingBack { .. })
    }

    pub fn is_in_doubt(&self) -> bool {
        matches!(self.role, InstallRole::Asking | InstallRole::AwaitingAnswer { .. })
    }

    pub fn must_sign(&self) -> bool {
        matches!(self.role, InstallRole::Asking | InstallRole::Answering)
    }

    /// The two speak through the report, so it must stay even in a namespace that would need none.
    pub fn needs_report(&self) -> bool {
        self.role != InstallRole::InCharge || self.rival.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::report::Writer;

    fn signature(install: &str, installed_at: i64) -> Signature {
        let writer = Writer { installed_at, leading_since: 100, install: install.into(), replica: install.into() };
        Signature { writer, written_at: 200 }
    }

    fn at(start: Instant, seconds: u64) -> Now {
        Now { wall: jiff::Timestamp::UNIX_EPOCH, instant: start + Duration::from_secs(seconds) }
    }

    #[test]
    fn the_senior_answers_and_the_junior_asks_less_and_less_often() {
        let (senior, junior, start) = (signature("old", 1), signature("new", 2), Instant::now());
        let (mut of_senior, mut of_junior) = (Rivalry::default(), Rivalry::default());
        of_junior.found(&senior, &junior);
        let mut asked_at = Vec::new();
        for second in 0..9000 {
            let now = at(start, second);
            of_junior.let_time_pass(now);
            of_senior.let_time_pass(now);
            if of_junior.must_sign() {
                asked_at.push(second);
                of_junior.have_signed(now);
                of_senior.saw_write(&junior, &senior, now);
                assert!(of_senior.must_sign());
                of_senior.have_signed(now);
                of_junior.saw_write(&senior, &junior, now);
            }
            assert!(of_junior.is_standing_back() && of_senior.role == InstallRole::InCharge, "at {second}");
        }
        assert_eq!((asked_at, of_senior.rival()), (vec![0, 60, 300, 1260, 4860, 8460], Some("new")));
    }

    #[test]
    fn one_that_gets_no_answer_takes_charge() {
        let (start, mut rivalry) = (Instant::now(), Rivalry::default());
        rivalry.found(&signature("old", 1), &signature("new", 2));
        rivalry.have_signed(at(start, 0));
        rivalry.let_time_pass(at(start, 9));
        assert!(rivalry.is_in_doubt());
        rivalry.let_time_pass(at(start, 10));
        assert_eq!((rivalry.role, rivalry.needs_report()), (InstallRole::InCharge, false));
    }

    #[test]
    fn an_earlier_leader_of_the_same_install_is_no_rival_even_in_a_report_from_a_backup() {
        let (earlier, mut ours, mut rivalry) = (signature("same", 1), signature("same", 1), Rivalry::default());
        ours.writer.leading_since = 300;
        rivalry.found(&earlier, &ours);
        rivalry.saw_write(&earlier, &ours, at(Instant::now(), 0));
        assert_eq!((rivalry.role, rivalry.rival()), (InstallRole::InCharge, None));
    }
}
