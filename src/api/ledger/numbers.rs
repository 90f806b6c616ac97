//! How a ledger's numbers are stored. The API server doesn't check a ledger, so each is brought into a range in which
//! no sum overflows.

use serde::{Deserialize, Deserializer};

/// Takes and returns Unix seconds.
pub fn in_range(time: i64) -> i64 {
    time.clamp(0, jiff::Timestamp::MAX.as_second())
}

pub fn time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i64, D::Error> {
    i64::deserialize(deserializer).map(in_range)
}

pub fn optional_time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<i64>, D::Error> {
    Ok(Option::deserialize(deserializer)?.map(in_range))
}

pub fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i32, D::Error> {
    Ok(i32::deserialize(deserializer)?.max(0))
}

/// A hash is stored as text, because not every reader of JSON keeps all 64 bits of a number.
pub mod hex {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(value: &u64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{value:016x}"))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
        u64::from_str_radix(&String::deserialize(deserializer)?, 16).map_err(D::Error::custom)
    }
}
