//! Finds the names of links in free text: a script, a config file, an argument. Any whole word of
//! the right shape counts, whatever syntax surrounds it, because missing a dependent costs an
//! outage and a false alarm costs only a workload left as it was.

use memchr::memmem;

use super::Str;
use super::variables::is_link_shaped;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Usage {
    /// The program may read it.
    Named,
    /// An `X_PORT` where only a number can work. A link's URL breaks it.
    Number,
    /// A piece of a name that is put together at run time.
    Built,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Word {
    pub name: Str,
    pub usage: Usage,
}

/// Sorted, and each once.
pub fn words(text: &str) -> Vec<Word> {
    let mut found = Vec::new();
    if !text.contains(['_', '{']) {
        return found;
    }
    for needle in ["_PORT", "_SERVICE_HOST"] {
        let mut end = 0;
        for at in memmem::find_iter(text.as_bytes(), needle) {
            if at < end {
                continue;
            }
            let start = at - text[..at].bytes().rev().take_while(is_word).count();
            end = at + text[at..].bytes().take_while(is_word).count();
            found.extend(classify(&text[..start], &text[start..end], &text[end..]));
        }
    }
    found.extend(relaxed(text));
    found.sort();
    found.dedup();
    found
}

fn is_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

fn classify(before: &str, word: &str, after: &str) -> Option<Word> {
    let word = match word.as_bytes() {
        // In `\nDB_PORT` the first letter is an escape.
        [b'n' | b't', ..] if before.ends_with('\\') => &word[1..],
        // supervisord's syntax
        [b'E', b'N', b'V', b'_', ..] if before.ends_with("%(") => &word[4..],
        _ => word,
    };
    if is_link_shaped(word) && !word.ends_with('_') {
        let is_url = word.ends_with("_PORT") && !word.ends_with("_SERVICE_PORT") && !word.contains("_PORT_");
        if is_url && is_given_a_number(before, after) {
            return None;
        }
        let usage = if is_url && wants_a_number(before, after) { Usage::Number } else { Usage::Named };
        return Some(Word { name: word.into(), usage });
    }
    // `${SERVICE}_PORT_80_TCP_ADDR` lacks its start, and `DB_PORT_${PORT}_TCP_ADDR` its middle.
    let lacks_start = word.starts_with("_PORT_") && is_link_shaped(&format!("X{word}"));
    let rest = after
        .get(..after.floor_char_boundary(48))
        .unwrap_or_default()
        .split(char::is_whitespace)
        .next()
        .unwrap_or_default();
    let lacks_middle =
        word.ends_with("_PORT_") && ["_TCP", "_UDP", "_SCTP"].iter().any(|protocol| rest.contains(protocol));
    let at = match (word.find("_SERVICE_PORT"), word.rfind("_SERVICE_HOST")) {
        (Some(at), _) if matches!(word.as_bytes().get(at + "_SERVICE_PORT".len()), None | Some(b'_')) => at,
        (_, Some(at)) if word.trim_end_matches('_').ends_with("_SERVICE_HOST") => at,
        _ => word.find("_PORT_").filter(|_| lacks_start || lacks_middle)?,
    };
    (&word[..at] != "KUBERNETES").then(|| Word { name: word[at..].chars().take(80).collect(), usage: Usage::Built })
}

fn starts_with_number(text: &str) -> bool {
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
    rest.len() < text.len() && !rest.starts_with(|c: char| c.is_ascii_alphabetic() || matches!(c, '.' | ':'))
}

/// `DB_PORT=5432` and `"DB_PORT": 5432` set the name; they don't read it.
fn is_given_a_number(before: &str, after: &str) -> bool {
    let value = after.trim_start_matches(['"', '\'', ' ']).strip_prefix(['=', ':']);
    !before.ends_with(['$', '{', '('])
        && value.is_some_and(|value| starts_with_number(value.trim_start_matches(['"', '\'', ' '])))
}

fn wants_a_number(before: &str, after: &str) -> bool {
    // In bash, `${X:6}` drops the `tcp://`.
    if matches!(after.as_bytes(), [b':', b'0'..=b'9', b'}', ..]) {
        return false;
    }
    // `${X:-6379}`, `${X:6379}`, `getenv("X", 6379)`, `env.X || 6379`
    let default =
        [":-", ":=", ":", "-", "=", "\",", "',", " ||", " ??"].iter().find_map(|lead| after.strip_prefix(lead));
    if default.is_some_and(|default| starts_with_number(default.trim_start_matches(['"', '\'', ' ']))) {
        return true;
    }
    // `${X##*:}` takes the URL apart, and so relies on it.
    if after.starts_with(['#', '%', '/', ':']) && before.ends_with('{') {
        return false;
    }
    let line = &before[before.floor_char_boundary(before.len().saturating_sub(64))..];
    let line = line.rsplit('\n').next().unwrap_or_default().to_ascii_lowercase();
    let Some(lead) = ["${", "$(", "$"].iter().find_map(|sigil| line.strip_suffix(sigil)) else {
        // `int(os.environ["X"])`, but not `int(os.environ["X"].split(":")[2])`
        let lead = line.trim_end_matches(['"', '\'', '(', '[', '.']);
        let readers = ["os.environ.get", "os.environ", "os.getenv", "system.getenv", "process.env"];
        let call = readers.iter().find_map(|reader| lead.strip_suffix(reader)).and_then(|call| call.strip_suffix('('));
        let function = call.and_then(|call| call.rsplit(|c: char| !c.is_ascii_alphabetic()).next());
        return matches!(function, Some("int" | "parseint" | "atoi" | "number"))
            && !after.trim_start_matches(['"', '\'', ']', ')']).starts_with(['.', '[']);
    };
    // `host:$X`, but not the fallback in `${A:${X}}`
    if let Some(host) = lead.strip_suffix(':') {
        let stem = host.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '.' | '-'));
        if (stem.len() < host.len() && !stem.ends_with('{')) || host.ends_with(['}', ')', ']']) {
            return true;
        }
    }
    let key = lead.trim_end_matches(['"', '\'', ' ', '=', ':']);
    let key = key.rsplit([' ', '"', '\'']).next().unwrap_or_default();
    // `DB_PORT=$DB_PORT` only hands the link on.
    matches!(key, "-p" | "port" | "listen") || key.ends_with("-port") || key.ends_with(".port")
}

/// Spring and Quarkus resolve `${db.service.host}` from `DB_SERVICE_HOST`.
fn relaxed(text: &str) -> impl Iterator<Item = Word> {
    memmem::find_iter(text.as_bytes(), "${").filter_map(|at| {
        let key = text[at + 2..].bytes().take(160);
        let key = key.take_while(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b"._-".contains(b));
        let name: Str =
            key.map(|b| if b.is_ascii_alphanumeric() { char::from(b.to_ascii_uppercase()) } else { '_' }).collect();
        (name.contains("_SERVICE_") && is_link_shaped(&name)).then_some(Word { name, usage: Usage::Named })
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Usage::*;
    use super::*;

    #[test]
    fn tells_reading_from_setting_and_numbers_from_urls() {
        for (text, expected) in [
            ("$DB_SERVICE_HOST", Some(("DB_SERVICE_HOST", Named))),
            ("${DB_SERVICE_PORT:5432}", Some(("DB_SERVICE_PORT", Named))),
            ("os.environ['DB_PORT_5432_TCP_ADDR']", Some(("DB_PORT_5432_TCP_ADDR", Named))),
            ("printf 'a\\nDB_PORT'", Some(("DB_PORT", Named))),
            ("url: ${DB_PORT}", Some(("DB_PORT", Named))),
            ("--port ${DB_PORT##*:}", Some(("DB_PORT", Named))),
            ("${URL:${DB_PORT}}", Some(("DB_PORT", Named))),
            ("export DB_PORT=$DB_PORT", Some(("DB_PORT", Named))),
            ("print(os.environ['DB_PORT'])", Some(("DB_PORT", Named))),
            ("int(os.environ['DB_PORT'].split(':')[2])", Some(("DB_PORT", Named))),
            ("host: ${db.service.host}", Some(("DB_SERVICE_HOST", Named))),
            ("serve ${DB_PORT:-5432}", Some(("DB_PORT", Number))),
            ("getenv(\"DB_PORT\", \"5432\")", Some(("DB_PORT", Number))),
            ("--db-port=$(DB_PORT)", Some(("DB_PORT", Number))),
            ("psql -p \"$DB_PORT\"", Some(("DB_PORT", Number))),
            ("pg://${HOST}:${DB_PORT}/x", Some(("DB_PORT", Number))),
            ("int(os.environ['DB_PORT'])", Some(("DB_PORT", Number))),
            ("${NAME}_SERVICE_HOST", Some(("_SERVICE_HOST", Built))),
            ("'%s_SERVICE_PORT' % name", Some(("_SERVICE_PORT", Built))),
            ("DB_SERVICE_PORT_${kind}", Some(("_SERVICE_PORT_", Built))),
            ("KUBERNETES_SERVICE_PORT_${kind}", None),
            ("os.environ[name + '_SERVICE_PORT']", Some(("_SERVICE_PORT", Built))),
            ("${RELEASE}_DB_SERVICE_HOST", Some(("_SERVICE_HOST", Built))),
            ("${NAME}_PORT_80_TCP_ADDR", Some(("_PORT_80_TCP_ADDR", Built))),
            ("DB_PORT_${P}_TCP_ADDR", Some(("_PORT_", Built))),
            ("%(ENV_DB_SERVICE_HOST)s", Some(("DB_SERVICE_HOST", Named))),
            ("nc ${DB_PORT:6}", Some(("DB_PORT", Named))),
            ("${FOO_SERVICE_HOST_NAME} ${X}_PORT LISTEN_PORT_${N}", None),
            ("DB_PORT=5432", None),
            ("\"DB_PORT\": \"5432\"", None),
            ("${server.port} DB_SERVICE_HOSTNAME MY_PORTAL é_PORT", None),
        ] {
            let expected: Vec<_> =
                expected.map(|(name, usage)| Word { name: name.into(), usage }).into_iter().collect();
            assert_eq!(words(text), expected, "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]
        #[test]
        fn a_name_is_found_among_any_text(noise in "(_PORT|_SERVICE_HOST|[$({}:é€A1 _\\\\n-]){0,40}") {
            let found = words(&format!("{noise} DB_SERVICE_HOST {noise}"));
            prop_assert!(found.iter().any(|word| word.name == "DB_SERVICE_HOST"));
        }
    }
}
