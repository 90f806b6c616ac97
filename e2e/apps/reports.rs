//! The HTML report in a real browser.

use std::process::Command;

use crate::cli::offline::scan_markup::{AWKWARD, report};
use crate::harness::{assert_contains, empty_dir, run};

#[test]
#[ignore = "needs Chromium"]
fn the_html_report_opens_with_no_error_and_no_request() {
    let dir = empty_dir("html-report");
    // A blocked request, like any error, would be logged to the console.
    let open = |page: &str| {
        std::fs::write(dir.join("report.html"), page).unwrap();
        let flags = ["--no-sandbox", "--enable-logging=stderr", "--host-resolver-rules=MAP * ~NOTFOUND", "--dump-dom"];
        let mut chromium = Command::new("chromium-headless-shell");
        chromium
            .args(flags)
            .arg(format!("--user-data-dir={}", dir.display()))
            .arg(format!("file://{}/report.html", dir.display()));
        run(&mut chromium, "")
    };
    let page = report("html");
    let opened = open(&page);
    assert!(!opened.stderr.contains("CONSOLE"), "{}", opened.stderr);
    let dom = opened.ok();
    assert!(!dom.contains("<img") && !dom.contains("<script"), "{dom}");
    assert_contains(&dom, &format!("team={}", AWKWARD.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")));
    assert_contains(&open(&format!("{page}<img src=a.png>")).stderr, "CONSOLE");
}
