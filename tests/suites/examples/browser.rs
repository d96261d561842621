use lock_harness::eventually;

use crate::support::{Browser, Deployment};

#[test]
#[ignore = "needs Chromium and chromedriver: run tests/scripts/browser"]
fn the_reset_page_shows_each_outcome() {
    let deployment = Deployment::in_memory("password_reset");
    let [mut service] = deployment.serve(&[]);
    let browser = Browser::start();
    let await_summary = |summary: &str| {
        eventually(&format!("it says {summary:?}"), || browser.texts("#summary") == [summary]);
    };
    let expect_row = |selector: &str, text: &str| {
        let rows = browser.texts(selector);
        assert!(rows.len() == 1 && rows[0].contains(text), "{rows:?}");
    };
    browser.open(&service.url);

    browser.fill("#emp_code", "e1001 ");
    browser.fill("#password", "short");
    browser.click("#once");
    await_summary("1 failed");
    expect_row(".failed", "A password is 8 to 128 characters");

    browser.fill("#password", "correct horse & battery");
    browser.click("#once");
    await_summary("1 done");
    expect_row(".done", "E1001 now has password version 1");

    let stall = deployment.stall_writes();
    browser.click("#many");
    await_summary("19 refused, 1 waiting");
    drop(stall);
    await_summary("1 done, 19 refused");
    expect_row(".done", "E1001 now has password version 2");
    let refused = browser.texts(".refused");
    assert_eq!(refused.len(), 19);
    assert!(refused.iter().all(|row| row.contains("409") && !row.contains("Success")));
    assert_eq!(deployment.number("SELECT count(*) FROM resets"), 2);

    service.process.kill();
    browser.click("#once");
    await_summary("1 failed");
    expect_row(".failed", "could not be reached");
}
