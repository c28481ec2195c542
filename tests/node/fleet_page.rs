//! The fleet's page in a browser, for the nodes that `fleet.rs` makes.

use node53_tests::{Browser, eventually};

const TILES: &str = "document.querySelectorAll('#tiles button:not([hidden])')";
const FIRST_IS_IN_VIEW: &str = "(tile => (box => document.elementFromPoint(box.x + 5, box.y + 5)?.closest('button') === tile)\
    (tile.getBoundingClientRect()))(document.querySelector('#tiles button:not([hidden])'))";

/// Going back takes effect a moment later.
#[track_caller]
fn assert_shown(browser: &mut Browser, nodes: u64) {
    eventually(10, || {
        let shown = browser.eval(&format!("{TILES}.length"));
        (shown == nodes)
            .then_some(())
            .ok_or(format!("{shown} nodes are shown, and not {nodes}"))
    });
}

fn text(browser: &mut Browser, selector: &str) -> String {
    browser
        .eval(&format!("document.querySelector({selector:?}).innerText"))
        .as_str()
        .unwrap()
        .to_owned()
}

fn filter_by(browser: &mut Browser, words: &str) {
    browser.eval("filter.value = ''; filter.focus()");
    browser.type_text(words);
}

pub fn assert_it_works(html: &str) {
    let mut browser = Browser::open(html);
    assert_shown(&mut browser, 5000);
    assert_eq!(text(&mut browser, "#tiles button"), "✗ worker-0100");
    assert_eq!(
        browser.eval("performance.getEntriesByType('resource').length + document.images.length"),
        0
    );
    let mut backgrounds = ["dark", "light"].map(|scheme| {
        browser.prefer_colours(scheme);
        browser.screenshot(&format!("fleet-{scheme}.png"));
        browser.eval("getComputedStyle(document.body).backgroundColor")
    });
    assert_ne!(backgrounds[0].take(), backgrounds[1].take());

    assert_names_can_be_had(&mut browser);
    assert_the_address_holds_the_filter(&mut browser);
    for (words, nodes) in [
        ("kernel 3.10.0-1160.el7", 12),
        ("kernel=3.10", 12),
        ("runtime containerd 1.7.27 resolver /etc/resolv.conf:", 3),
        ("failing", 15),
        ("ok worker-03", 93),
        ("ResolverLoop", 3),
        ("rootless", 2),
        ("rootless=true", 2),
        ("NotReady", 1),
        ("not Ready", 1),
        ("ready=no", 1),
        ("Ready no", 1),
        ("worker-0100", 1),
        ("worker-010", 10),
        ("not ok failing", 15),
        ("port 53=systemd-resolved failing", 15),
        ("0.1.0 warning", 7),
        ("agent version 0.1.0 warning", 7),
        ("version=1.0.0", 0),
        ("forward", 6),
        ("Worker-0601", 1),
    ] {
        filter_by(&mut browser, words);
        assert_shown(&mut browser, nodes);
    }
    browser.click("#tiles button:not([hidden])");
    browser.screenshot("fleet-details.png");
    assert!(text(&mut browser, "dialog[open]").contains("</script><img src=x"));
    assert!(
        browser
            .eval("document.title")
            .as_str()
            .unwrap()
            .starts_with("Cluster DNS in ")
    );
    browser.eval("history.back()");
    assert_closed(&mut browser);
    browser.click("#tiles button:not([hidden])");
    browser.click("dialog button");
    assert_closed(&mut browser);
    filter_by(&mut browser, "colour=red");
    assert_eq!(text(&mut browser, "#matches"), "no such field: colour");
    filter_by(&mut browser, "worker-0900");
    browser.click("#causes article button");
    assert_shown(&mut browser, 12);
    assert!(text(&mut browser, "#causes article").contains("kernel 3.10.0-1160.el7: 12 of 12"));
    filter_by(&mut browser, " ");
    assert_eq!(
        text(&mut browser, "#counts button:last-child"),
        "2 rootless"
    );
    browser.click("#counts button:last-child");
    assert_shown(&mut browser, 2);

    for (width, height) in [(1280, 400), (320, 568)] {
        browser.resize(width, height);
        browser.click("#causes article:last-child button");
        assert_eq!(
            browser.eval(FIRST_IS_IN_VIEW),
            true,
            "at {width} by {height}"
        );
        browser.click("#clear");
    }
    let first_cause = "scrollTo(0, 0); document.querySelector('#causes article').getBoundingClientRect().top < innerHeight";
    assert_eq!(
        browser.eval(&format!(
            "{first_cause} && filter.getBoundingClientRect().bottom < innerHeight && document.body.scrollWidth <= innerWidth"
        )),
        true
    );
    browser.screenshot("fleet-phone.png");
}

/// The filter stays as it was.
#[track_caller]
fn assert_closed(browser: &mut Browser) {
    eventually(10, || {
        let state = browser.eval("`${details.open} ${location.hash}`");
        (state == "false #filter=Worker-0601")
            .then_some(())
            .ok_or(state.to_string())
    });
}

fn assert_names_can_be_had(browser: &mut Browser) {
    assert_eq!(text(browser, "#tiles button.ok"), "✓");
    browser.click("#name-all");
    assert_eq!(text(browser, "#tiles button.ok"), "✓ test-fleet");
    browser.click("#name-all");
    browser.click("#causes article:nth-of-type(2) button");
    browser.click("#copy");
    assert_eq!(text(browser, "#copy"), "Copied");
    assert_eq!(
        browser.eval("names.value.slice(names.selectionStart, names.selectionEnd)"),
        "worker-0200\nworker-0201\nworker-0202\n"
    );
}

fn assert_the_address_holds_the_filter(browser: &mut Browser) {
    filter_by(browser, "worker-0900");
    assert_eq!(
        text(browser, "#matches"),
        "0 of 5,000 nodes; 1 found outside ResolverLoop"
    );
    browser.click("#clear");
    assert_shown(browser, 1);
    browser.reload();
    assert_shown(browser, 1);
    browser.eval("history.back()");
    assert_shown(browser, 0);
    assert_eq!(
        (browser.eval("filter.value"), text(browser, "#clear")),
        ("worker-0900".into(), "Only ResolverLoop: clear".into())
    );
    browser.click("#clear");
}

pub fn assert_it_owns_up_to_skipping(html: &str) {
    assert!(text(&mut Browser::open(html), "#causes").contains("every node was skipped"));
}
