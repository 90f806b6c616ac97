//! How a request to the API server can fail.

use std::fmt::Display;
use std::time::Duration;

/// The message is fit for a status or a log line.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub kind: ErrorKind,
    /// How long the API server has asked us to wait before the next try.
    pub retry_after: Duration,
    message: String,
}

/// Split by what the caller does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// No usable answer came, so a write may or may not have happened.
    NoAnswer,
    /// The write was accepted, but what was stored is not what we sent.
    NotKept,
    BadRequest,
    Unauthorized,
    Forbidden,
    NotFound,
    Conflict,
    /// The resourceVersion of a watch or of a list's next page is too old.
    Expired,
    TooLarge,
    /// Validation failed, or the `test` of a JSON patch did.
    Invalid,
    Throttled,
    /// Also the answer to a resourceVersion that the API server has not reached yet.
    Timeout,
    /// Any other status code.
    Other(u16),
}

impl ErrorKind {
    const BY_CODE: [(u16, Self); 10] = [
        (400, Self::BadRequest),
        (401, Self::Unauthorized),
        (403, Self::Forbidden),
        (404, Self::NotFound),
        (409, Self::Conflict),
        (410, Self::Expired),
        (413, Self::TooLarge),
        (422, Self::Invalid),
        (429, Self::Throttled),
        (504, Self::Timeout),
    ];

    /// The HTTP status code, if the API server answered with an error.
    pub fn code(self) -> Option<u16> {
        match self {
            Self::Other(code) => Some(code),
            _ => Self::BY_CODE.iter().find(|(_, kind)| *kind == self).map(|(code, _)| *code),
        }
    }
}

/// How much of the API server's message is kept. It may quote a whole object.
const MESSAGE_CHARS: usize = 500;

impl ApiError {
    pub fn from_status(code: u16, message: &str) -> Self {
        // The API server passes the refusal of a large object by etcd, or by its own client for etcd, on as a
        // plain 500. So only its text tells.
        let too_large = ["etcdserver: request is too large", "message larger than max"];
        let kind = if code == 500 && too_large.iter().any(|text| message.contains(text)) {
            ErrorKind::TooLarge
        } else {
            ErrorKind::BY_CODE
                .iter()
                .find(|(known, _)| *known == code)
                .map_or(ErrorKind::Other(code), |(_, kind)| *kind)
        };
        Self::new(kind, message.trim().chars().take(MESSAGE_CHARS).collect())
    }

    fn new(kind: ErrorKind, message: String) -> Self {
        Self { kind, retry_after: Duration::ZERO, message }
    }

    /// A rollback may be what waits, so a wish for more than a minute is not granted.
    pub fn retrying_after(self, delay: Duration) -> Self {
        Self { retry_after: delay.min(Duration::from_secs(60)), ..self }
    }

    pub fn no_answer(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::NoAnswer, message.into())
    }

    pub fn not_kept(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::NotKept, message.into())
    }

    pub fn malformed(error: impl Display) -> Self {
        Self::no_answer(format!("the API server's answer could not be read: {error}"))
    }

    /// Whether someone else has changed or deleted the object since we read it.
    pub fn is_stale_view(&self) -> bool {
        matches!(self.kind, ErrorKind::NotFound | ErrorKind::Conflict)
    }

    /// Whether waiting is likely to mend it. Otherwise a person must act.
    pub fn is_transient(&self) -> bool {
        matches!(self.kind, ErrorKind::NoAnswer | ErrorKind::Throttled | ErrorKind::Timeout | ErrorKind::Other(500..))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_is_sorted_by_what_the_caller_does_next() {
        for (code, message, kind, is_transient) in [
            (403, "forbidden", ErrorKind::Forbidden, false),
            (403, "a webhook finds this image too large", ErrorKind::Forbidden, false),
            (405, "method not allowed", ErrorKind::Other(405), false),
            (413, "limit is 3145728", ErrorKind::TooLarge, false),
            (429, "slow down", ErrorKind::Throttled, true),
            (500, "etcdserver: request is too large", ErrorKind::TooLarge, false),
            (500, "trying to send message larger than max (2300000 vs. 2097152)", ErrorKind::TooLarge, false),
            (500, "etcdserver: leader changed", ErrorKind::Other(500), true),
            (504, "Too large resource version", ErrorKind::Timeout, true),
        ] {
            let error = ApiError::from_status(code, message);
            assert_eq!((error.kind, error.is_transient()), (kind, is_transient), "{code} {message}");
        }
    }
}
