//! What `--help` says.

use insta::assert_snapshot;

use crate::cli::transcript;
use crate::harness::servicelinks;

#[test]
fn help_lists_the_commands() {
    assert_snapshot!(transcript("--help", ""));
}

#[test]
fn each_command_explains_its_flags() {
    let help = servicelinks("--help", "").ok();
    let rows = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    // A description that goes on to a second line is indented further.
    let commands = rows.filter(|row| !row.starts_with("   ")).filter_map(|row| row.split_whitespace().next());
    let pages: Vec<_> = commands.map(|command| transcript(&format!("help {command}"), "")).collect();
    assert_snapshot!(pages.join("\n"));
}
