//! Rules of iptables and nftables. A rule that a fix adds carries a comment, by which it is found
//! again.

use node53_facts::{Backend, known::footprints::NetworkPart, text::quote};
use node53_netfilter::Hit;

use super::{Backup, files, only_if};
use crate::report::{Edit, Need, Step};

/// Names the rules that go ahead of one blocking rule. It differs from that of any earlier fix that
/// is still loaded.
pub fn tag(hit: &Hit, rules: &[String]) -> String {
    let text = format!(
        "{}{}{}{}",
        hit.place(),
        hit.quoted(),
        rules.concat(),
        hit.dump.text.matches("node53-").count()
    );
    let fnv = text.bytes().fold(0x811c_9dc5_u32, |hash, byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    });
    format!("node53-{:06x}", fnv >> 8)
}

/// The rule as its file would have it, without its handle.
pub fn text<'a>(hit: &Hit<'a>) -> Option<&'a str> {
    hit.rule.map(|(_, text)| {
        text.rsplit_once(" # handle ")
            .map_or(text, |(rule, _)| rule)
    })
}

/// For a step that deletes the rule, or lets packets past it.
pub fn unowned(hit: &Hit) -> Need {
    let [table, chain, text] =
        [hit.table, hit.chain, text(hit).unwrap_or_default()].map(str::to_owned);
    Need::Unowned(NetworkPart::FirewallRule { table, chain, text })
}

/// For an ACCEPT ahead of the rule, which also skips the rest of its built-in chain. In nftables, a
/// CNI has tables of its own, and they still see the packet.
pub fn skips_no_policy(hit: &Hit) -> Option<Need> {
    let outermost = hit.trail().next()?;
    let chain = outermost.strip_prefix("-A ")?.split(' ').next()?;
    let later = rules_of(hit, chain)
        .skip_while(|rule| *rule != outermost)
        .skip(1);
    Some(Need::Unowned(NetworkPart::LaterRules(
        later.map(str::to_owned).collect(),
    )))
}

/// Of a chain in the hit's iptables table.
fn rules_of<'a>(hit: &Hit<'a>, chain: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let (table, start) = (format!("*{}", hit.table), format!("-A {chain} "));
    let in_table = hit
        .dump
        .text
        .lines()
        .skip_while(move |own| *own != table)
        .take_while(|own| *own != "COMMIT");
    in_table.filter(move |own| own.starts_with(&start))
}

fn handle(hit: &Hit) -> Option<u64> {
    hit.rule?.1.rsplit_once(" # handle ")?.1.parse().ok()
}

pub fn iptables_in(command: &str, table: &str) -> String {
    if table == "filter" {
        command.to_owned()
    } else {
        format!("{command} -t {}", quote(table))
    }
}

/// The commands that add a rule once, and that delete every copy of it. Without a position it goes
/// last.
fn iptables_commands(
    tool: &str,
    chain: &str,
    position: Option<usize>,
    rule: &str,
) -> (String, String) {
    let chain = quote(chain);
    let exists = format!("{tool} -C {chain} {rule} 2>/dev/null");
    let place = position.map_or(format!("-A {chain}"), |position| {
        format!("-I {chain} {position}")
    });
    (
        format!("{exists} || {tool} {place} {rule}"),
        format!("while {exists}; do {tool} -D {chain} {rule} || break; done"),
    )
}

pub fn add_iptables(tool: &str, chain: &str, position: Option<usize>, rule: &str) -> Step {
    let (add, delete) = iptables_commands(tool, chain, position, rule);
    Step::change(add, delete)
}

/// `line` is one of the hit's table, as `iptables-save` prints it.
pub fn delete_iptables(hit: &Hit, line: &str) -> Option<Step> {
    let words = shlex::split(line.strip_prefix("-A ")?)?;
    let (chain, rule) = words.split_first()?;
    let position = rules_of(hit, chain)
        .position(|own| own == line)
        .map(|index| index + 1);
    let rule = rule.iter().map(quote).collect::<Vec<_>>().join(" ");
    let (add, delete) = iptables_commands(
        &iptables_in(&hit.dump.command, hit.table),
        chain,
        position,
        &rule,
    );
    Some(Step::change(delete, add).needs(unowned(hit)))
}

/// Deletes the rules of the table `raw` that name one of these addresses.
pub fn delete_raw_rules(tool: &str, addresses: &[std::net::IpAddr]) -> Step {
    let patterns: Vec<String> = addresses
        .iter()
        .map(|own| format!("-e ' {own}/'"))
        .collect();
    let (find, each) = (
        format!("{tool} -t raw -S | grep -F {}", patterns.join(" ")),
        format!("xargs -L 1 {tool} -t raw"),
    );
    let backup = Backup::on_node(&format!("{tool}-raw"));
    backup.around(
        &format!("{find} -q"),
        &find,
        &format!("sed 's/^-A/-D/' {} | {each}", backup.path()),
        &each,
    )
}

/// For a script of nft's, where a name that is no plain word has no spelling.
fn nft_chain(hit: &Hit) -> String {
    format!(
        "{} {} {}",
        quote(hit.family),
        quote(hit.table),
        quote(hit.chain)
    )
}

/// Deletes the chain's rules that the regular expression matches. Handles change when a table is
/// loaded again.
fn delete_matching(chain: &str, rule: &str) -> String {
    let handles = quote(format!(r"s#^\s*{rule} \# handle ##p"));
    format!(
        "nft -as list chain {chain} | sed -En {handles} | xargs -rn1 nft delete rule {chain} \
         handle"
    )
}

/// Ahead of the hit's rule, or last in its chain. Each rule ends in the comment `tag`.
pub fn add_nft(hit: &Hit, rules: &[String], tag: &str) -> Step {
    let chain = nft_chain(hit);
    let place = handle(hit).map_or(format!("add rule {chain}"), |handle| {
        format!("insert rule {chain} position {handle}")
    });
    let script = rules
        .iter()
        .map(|rule| format!("{place} {rule}"))
        .collect::<Vec<_>>()
        .join("; ");
    Step::change(
        format!(
            "nft list chain {chain} | grep -q {tag} || nft {}",
            quote(script)
        ),
        delete_matching(&chain, &format!(".*{tag}.*")),
    )
}

/// `None` for a policy.
pub fn delete_nft(hit: &Hit) -> Option<Step> {
    let (chain, rule) = (nft_chain(hit), text(hit)?);
    let place = match hit.rule?.0 {
        1 => format!("insert rule {chain}"),
        position => format!("add rule {chain} index {}", position - 2),
    };
    let pattern = files::pattern(rule);
    let exists = format!(
        "nft -s list chain {chain} | grep -qE {}",
        quote(format!(r"^\s*{}$", pattern.replace(r"\#", "#")))
    );
    Some(
        Step::change(
            delete_matching(&chain, &pattern),
            format!("{exists} || nft {place} {}", quote(rule)),
        )
        .needs(unowned(hit)),
    )
}

pub fn delete_nft_table(hit: &Hit) -> Step {
    let table = format!("table {} {}", quote(hit.family), quote(hit.table));
    let (list, backup) = (format!("nft list {table}"), Backup::on_node(&table));
    backup.around(
        &format!("{list} >/dev/null 2>&1"),
        &list,
        &format!("nft delete {table}"),
        "nft -f /dev/stdin",
    )
}

/// Writes rules into the file that the hit's own is loaded from, ahead of it. A policy's go last in
/// its table.
pub fn add_to_file(file: &str, hit: &Hit, rules: &[String], tag: &str) -> Step {
    let lead = if hit.dump.backend == Backend::Nftables {
        String::new()
    } else {
        format!("-A {} ", hit.chain)
    };
    let lines: String = rules
        .iter()
        .map(|rule| format!(r"\1{}\n", files::replacement(&format!("{lead}{rule}"))))
        .collect();
    let script = match text(hit) {
        Some(rule) => format!(r"s#^(\s*){};?\s*$#{lines}&#", files::pattern(rule)),
        None => format!(
            r"\#^:{} DROP#,/^COMMIT/s#^(\s*)COMMIT#{lines}&#",
            files::pattern(hit.chain)
        ),
    };
    let has_tag = format!("grep -q {tag} {}", quote(file));
    files::edit(
        Edit::adding(file, rules.iter().map(|rule| format!("{lead}{rule}"))),
        format!("{has_tag} || {}", files::sed(file, &script)),
        only_if(&has_tag, &files::sed(file, &format!("/{tag}/d"))),
    )
}
