//! Names that look like markup stay text. `apps/reports.rs` opens the HTML report of the same names in a browser.

use pulldown_cmark::{Event, Options, Parser, Tag};
use serde_json::json;

use crate::harness::objects::*;
use crate::harness::{assert_contains, servicelinks};

pub const AWKWARD: &str =
    "<img src=a.png onerror=console.log(1)> [a](b) *c* `d` | &amp; </ul><script>e</script> https://f.invalid";

pub fn report(format: &str) -> String {
    let metadata = json!({"metadata": {"namespace": AWKWARD, "labels": {"team": AWKWARD}}});
    let broken = with_collision(deployment(AWKWARD)).with_container(json!({"name": AWKWARD}));
    let objects =
        [service("redis"), broken, stateful_set(AWKWARD).with_replicas(1)].map(|object| object.with(metadata.clone()));
    servicelinks(&format!("scan -f - --group-by team -o {format}"), &yaml_stream(&objects)).stdout
}

#[test]
fn names_and_messages_stay_text_in_markdown() {
    let (markdown, mut text) = (report("markdown"), String::new());
    for event in Parser::new_ext(&markdown, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH) {
        match event {
            Event::Text(part) => text.push_str(&part),
            Event::Html(_) | Event::InlineHtml(_) | Event::Code(_) | Event::Start(Tag::Link { .. } | Tag::Emphasis) => {
                panic!("{event:?} in:\n{markdown}")
            }
            _ => {}
        }
    }
    for lead in ["team=", "deployment/", "Container "] {
        assert_contains(&text, &format!("{lead}{AWKWARD}"));
    }
}
