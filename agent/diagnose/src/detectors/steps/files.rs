//! Edits of files. Each finds its place by the text that was seen, and does nothing where that is
//! gone.

use node53_facts::{
    known::managers::Asset,
    text::{absolute, file_name, parent, quote},
};

use super::only_if;
use crate::report::{Edit, Need, Step};

fn with_backslashes(text: &str, special: &str) -> String {
    text.chars()
        .flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c]))
        .collect()
}

/// Text as an extended regular expression, between two `#`.
pub fn pattern(text: &str) -> String {
    with_backslashes(text, r"\.*[]^$#(){}+?|").replace('\n', r"\n")
}

pub fn replacement(text: &str) -> String {
    with_backslashes(text, r"\&#").replace('\n', r"\n")
}

/// A change to one of the node's configuration files.
pub fn edit(shown: Edit, command: impl Into<String>, undo: impl Into<String>) -> Step {
    Step::change(command, undo)
        .showing(shown)
        .needs(Need::Unmanaged(Asset::HostFiles))
}

pub fn sed(file: &str, script: &str) -> String {
    format!(
        "sed -E -i --follow-symlinks {} {}",
        quote(script),
        quote(file)
    )
}

/// Swaps a whole value for another, on the lines that the address `lines` selects.
/// `lead` is what stands before the value, for the reader.
pub fn substitute(file: &str, lines: &str, lead: &str, old: &str, new: &str) -> Step {
    const EDGE: &str = "[^[:alnum:]./-]";
    let swap = |from: &str, to: &str| {
        sed(
            file,
            &format!(
                r"{lines}s#(^|{EDGE}){}({EDGE}|$)#\1{}\2#",
                pattern(from),
                replacement(to)
            ),
        )
    };
    edit(
        swapping(file, lead, old, new),
        swap(old, new),
        swap(new, old),
    )
}

/// One setting's line, with its old value and its new one.
pub fn swapping(place: &str, lead: &str, old: &str, new: &str) -> Edit {
    Edit::adding(place, [format!("{lead}{new}")]).replacing([format!("{lead}{old}")])
}

/// Adds lines at the end, unless a line matches the regular expression `present`.
pub fn append(file: &str, lines: &[&str], present: &str) -> Step {
    let (command, undo) = appending(file, lines, present);
    edit(Edit::adding(file, lines), command, undo)
}

fn appending(file: &str, lines: &[&str], present: &str) -> (String, String) {
    let (path, words) = (
        quote(file),
        lines.iter().map(quote).collect::<Vec<_>>().join(" "),
    );
    // The line break in front is for a file that ends without one.
    let add = format!(
        r"printf '\n{}' {words} >> {path}",
        r"%s\n".repeat(lines.len())
    );
    let added = pattern(&format!("\n{}\n", lines.join("\n")));
    let remove = quote(format!(r"s#{added}$##; s#{added}#\n#"));
    (
        format!("grep -qsE {} {path} || {add}", quote(present)),
        format!("sed -Ez -i --follow-symlinks {remove} {path}"),
    )
}

/// The same, for a file that may not exist yet. The undo may leave its folder behind, empty.
pub fn append_or_create(file: &str, lines: &[&str], present: &str) -> Step {
    let (command, undo) = appending(file, lines, present);
    let path = quote(file);
    edit(
        Edit::adding(file, lines),
        format!("mkdir -p {} && {{ {command}; }}", quote(parent(file))),
        only_if(
            &format!("[ -e {path} ]"),
            &format!("{undo} && find {path} -empty -delete"),
        ),
    )
}

/// A new file of a few lines, and its folder. One that exists is left as it is.
pub fn create(file: &str, lines: &[&str]) -> Step {
    let (path, folder) = (quote(file), parent(file));
    let words = lines.iter().map(quote).collect::<Vec<_>>().join(" ");
    // No program needs a folder for systemd's drop-ins to exist.
    let is_optional = folder.starts_with("/etc/systemd/");
    let tidy = if is_optional {
        format!(" && find {} -maxdepth 0 -empty -delete", quote(folder))
    } else {
        String::new()
    };
    let write = format!(
        r"mkdir -p {} && printf '%s\n' {words} > {path}",
        quote(folder)
    );
    let is_ours = format!(r#"[ "$(cat {path} 2>/dev/null)" = "$(printf '%s\n' {words})" ]"#);
    edit(
        Edit::adding(file, lines),
        only_if(&format!("[ ! -e {path} ]"), &write),
        only_if(&is_ours, &format!("rm {path}{tidy}")),
    )
}

pub fn rename(from: &str, to: &str) -> Step {
    let (from, to) = (quote(from), quote(to));
    Step::change(
        only_if(&format!("[ -e {from} ]"), &format!("mv -b {from} {to}")),
        format!("[ -e {from} ] || mv {to} {from}"),
    )
}

pub fn make_executable(file: &str) -> Step {
    Step::change(
        format!("chmod +x {}", quote(file)),
        format!("chmod -x {}", quote(file)),
    )
}

/// Links programs of another folder into `folder`, which lacks them.
pub fn link_into(folder: &str, files: &[String]) -> Step {
    let links = files
        .iter()
        .map(|file| quote(absolute(folder, file_name(file))));
    let (links, files) = (
        links.collect::<Vec<_>>().join(" "),
        files.iter().map(quote).collect::<Vec<_>>().join(" "),
    );
    Step::change(
        format!("mkdir -p {0} && ln -sf {files} {0}/", quote(folder)),
        format!("find {links} -maxdepth 0 -type l -delete"),
    )
}

/// Puts a link in the place of a file or link, which is kept beside it.
pub fn replace_with_link(file: &str, target: &str) -> Step {
    let shown = Edit::adding(file, [format!("a link to {target}")]);
    let (path, kept, target) = (quote(file), quote(format!("{file}.node53")), quote(target));
    let is_linked = format!("[ \"$(readlink {path})\" = {target} ]");
    edit(
        shown,
        format!("{is_linked} || ln -sfb -S .node53 {target} {path}"),
        only_if(
            &format!("{is_linked} && {{ [ -L {kept} ] || [ -e {kept} ]; }}"),
            &format!("mv {kept} {path}"),
        ),
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::report::{Affects, Fix};

    /// The file after the step, after the step again, and after its undo.
    fn rehearse(before: Option<&str>, step: impl Fn(&str) -> Step) -> [Option<String>; 3] {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a file");
        before
            .iter()
            .for_each(|text| std::fs::write(&path, text).unwrap());
        let fix = Fix::new(Affects::Node, "").run(step(path.to_str().unwrap()));
        let (command, undo) = (&fix.commands[0], &fix.undo[0]);
        [command, command, undo].map(|script| {
            assert!(
                std::process::Command::new("sh")
                    .args(["-ec", script])
                    .status()
                    .unwrap()
                    .success(),
                "{script}"
            );
            std::fs::read_to_string(&path).ok()
        })
    }

    #[track_caller]
    fn assert_edit(before: Option<&str>, after: &str, step: impl Fn(&str) -> Step) {
        assert_eq!(
            rehearse(before, step),
            [Some(after), Some(after), before].map(|text| text.map(str::to_owned))
        );
    }

    #[test]
    fn a_value_is_swapped_whole_and_once() {
        let step = |file: &str| substitute(file, "/clusterDNS/,+3", "", "10.96.0.1", "10.96.0.10");
        assert_edit(
            Some("a: 10.96.0.1\nclusterDNS:\r\n- 10.96.0.1\r\n"),
            "a: 10.96.0.1\nclusterDNS:\r\n- 10.96.0.10\r\n",
            step,
        );
        assert_edit(
            Some("clusterDNS: [\"10.96.0.1\"]"),
            "clusterDNS: [\"10.96.0.10\"]",
            step,
        );
        assert_edit(
            Some("clusterDNS: [10.96.0.111]\n"),
            "clusterDNS: [10.96.0.111]\n",
            step,
        );
    }

    #[test]
    fn a_line_is_added_once_and_only_where_nobody_has_set_it_since() {
        let step = |file: &str| append_or_create(file, &["key: [\"a\"]"], "^key:");
        assert_edit(Some("other: 1"), "other: 1\nkey: [\"a\"]\n", step);
        assert_edit(Some("other: 1\n"), "other: 1\n\nkey: [\"a\"]\n", step);
        assert_edit(Some("key: theirs\n"), "key: theirs\n", step);
        assert_edit(None, "\nkey: [\"a\"]\n", step);
        assert_edit(None, "a\nb\n", |file| create(file, &["a", "b"]));
        assert_edit(Some("theirs\n"), "theirs\n", |file| {
            create(file, &["a", "b"])
        });
    }

    #[test]
    fn a_file_comes_back_from_behind_a_link() {
        let [linked, again, undone] =
            rehearse(Some("mine"), |file| replace_with_link(file, "/dev/null"));
        assert_eq!(
            [linked.unwrap(), again.unwrap(), undone.unwrap()],
            ["", "", "mine"]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]
        #[test]
        fn any_value_is_only_text_to_sed(old in "o[!-~]{1,12}", new in "n[!-~]{1,12}") {
            let after = format!("x = {new}\n");
            assert_edit(Some(&format!("x = {old}\n")), &after, |file| substitute(file, "/^x/", "",  &old, &new));
        }
    }
}
