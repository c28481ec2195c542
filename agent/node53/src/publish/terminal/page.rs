//! Text for a terminal: styled lines and tables, in which nothing from outside can act.

use node53_diagnose::report::Status;
use node53_facts::text::escaped;
use unicode_width::UnicodeWidthChar;

/// In a terminal's columns, of which a Chinese character takes two.
pub fn width_of(text: &str) -> usize {
    text.chars().filter_map(char::width).sum()
}

pub fn padded(text: &str, width: usize) -> String {
    text.to_owned() + &" ".repeat(width.saturating_sub(width_of(text)))
}

/// How many of these characters fit into so many columns.
fn fitting(cells: &[(Style, char)], mut columns: usize) -> usize {
    let fits = |cell: &&(Style, char)| {
        let left = columns.checked_sub(cell.1.width().unwrap_or_default());
        left.map(|left| columns = left).is_some()
    };
    cells.iter().take_while(fits).count()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Plain,
    Bold = 1,
    Dim = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Cyan = 36,
}

/// What the reader's terminal can show.
#[derive(Clone, Copy)]
pub struct Look {
    pub colour: bool,
    pub ascii: bool,
    pub width: usize,
}

impl Look {
    pub const PLAIN: Self = Self {
        colour: false,
        ascii: false,
        width: usize::MAX,
    };

    /// Each of our own symbols becomes one character, so that columns stay in line.
    pub fn spelled(self, text: &str) -> String {
        if !self.ascii {
            return text.to_owned();
        }
        let mut out = String::new();
        for c in text.chars() {
            match c {
                '✓' => out.push('+'),
                '✗' => out.push('x'),
                '─' => out.push('-'),
                '│' => out.push('|'),
                '·' => out.push('.'),
                '…' => out.push('~'),
                _ if c.is_ascii() => out.push(c),
                _ => out.extend(c.escape_unicode()),
            }
        }
        out
    }

    /// Prose of several lines.
    pub fn wrapped(self, text: &str) -> String {
        let mut page = Page::new(self);
        text.lines()
            .for_each(|line| page.line(&[(Style::Plain, line)]));
        page.text
    }
}

pub struct Page {
    pub text: String,
    look: Look,
    /// Long lines are cut, and not wrapped.
    cuts: bool,
}

impl Page {
    pub fn new(look: Look) -> Self {
        Self {
            text: String::new(),
            look,
            cuts: false,
        }
    }

    /// For what has to fit one screen.
    pub fn cutting(look: Look) -> Self {
        Self {
            cuts: true,
            ..Self::new(look)
        }
    }

    pub fn width(&self) -> usize {
        self.look.width
    }

    pub fn height(&self) -> usize {
        self.text.lines().count()
    }

    pub fn line(&mut self, parts: &[(Style, &str)]) {
        let mut cells = self.cells(parts);
        if self.cuts && fitting(&cells, self.look.width) < cells.len() {
            cells.truncate(fitting(&cells, self.look.width - 1) + 1);
            if let Some(last) = cells.last_mut() {
                last.1 = if self.look.ascii { '~' } else { '…' };
            }
        }
        let indent = cells.iter().take_while(|cell| cell.1 == ' ').count() + 2;
        self.wrap(cells, indent);
    }

    /// Breaks the text at spaces, and lines the rest up under its first word.
    pub fn paragraph(&mut self, lead: (Style, &str), text: &str) {
        self.wrap(self.cells(&[lead, (Style::Plain, text)]), width_of(lead.1));
    }

    /// Whole and on one line whatever the width, so that it can be pasted.
    pub fn command(&mut self, lead: (Style, &str), style: Style, command: &str) {
        let mut cells = self.cells(&[lead]);
        for c in escaped(command).chars() {
            // `text::quote` has put every other character between single quotes.
            let spelled = match c.is_ascii() || !self.look.ascii {
                true => c.to_string(),
                false => {
                    format!(
                        "'$'{}''",
                        c.to_string()
                            .bytes()
                            .map(|byte| format!("\\{byte:03o}"))
                            .collect::<String>()
                    )
                }
            };
            cells.extend(spelled.chars().map(|c| (style, c)));
        }
        self.write(&cells);
    }

    pub fn table<const N: usize>(&mut self, indent: &str, rows: &[(Style, [String; N])]) {
        let look = self.look;
        let shown = |cell: &String| look.spelled(&escaped(cell));
        let widest = |column: usize| {
            rows.iter()
                .map(|row| width_of(&shown(&row.1[column])))
                .max()
        };
        let widths: [usize; N] = std::array::from_fn(|column| widest(column).unwrap_or_default());
        for (style, cells) in rows {
            let cells: String = cells
                .iter()
                .zip(widths)
                .map(|(cell, width)| padded(&shown(cell), width + 2))
                .collect();
            self.line(&[(Style::Plain, indent), (*style, cells.trim_end())]);
        }
    }

    fn cells(&self, parts: &[(Style, &str)]) -> Vec<(Style, char)> {
        let mut cells = Vec::new();
        for &(style, part) in parts {
            cells.extend(
                self.look
                    .spelled(&escaped(part))
                    .chars()
                    .map(|c| (style, c)),
            );
        }
        cells
    }

    /// A word is broken only if no line could hold it.
    fn wrap(&mut self, mut cells: Vec<(Style, char)>, indent: usize) {
        let width = self.look.width;
        let indent = indent.min(width / 2);
        while let end = fitting(&cells, width)
            && end < cells.len()
        {
            let space = cells[..=end]
                .iter()
                .rposition(|cell| cell.1 == ' ')
                .filter(|&at| at > indent);
            let rest = cells.split_off(space.unwrap_or(end));
            while cells.pop_if(|cell| cell.1 == ' ').is_some() {}
            self.write(&cells);
            cells = vec![(Style::Plain, ' '); indent];
            cells.extend(rest.into_iter().skip_while(|cell| cell.1 == ' '));
        }
        self.write(&cells);
    }

    fn write(&mut self, cells: &[(Style, char)]) {
        for run in cells.chunk_by(|one, other| one.0 == other.0) {
            let (style, text) = (run[0].0, run.iter().map(|cell| cell.1).collect::<String>());
            match self.look.colour && style != Style::Plain {
                true => self.text += &format!("\x1b[{}m{text}\x1b[0m", style as u8),
                false => self.text += &text,
            }
        }
        self.text.push('\n');
    }
}

pub fn mark(status: Status) -> (Style, &'static str) {
    match status {
        Status::Ok => (Style::Green, "✓ "),
        Status::Warning => (Style::Yellow, "! "),
        Status::Failing => (Style::Red, "✗ "),
        Status::Unknown => (Style::Yellow, "? "),
        Status::Skipped => (Style::Dim, "- "),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(128))]
        #[test]
        fn a_line_fits_and_loses_nothing_but_spaces(text in "[ a-c✗é]{0,200}", width in 20..100usize) {
            let look = Look { width, ascii: true, ..Look::PLAIN };
            let shown = look.wrapped(&text);
            prop_assert!(shown.is_ascii() && shown.lines().all(|line| line.len() <= width), "{shown}");
            prop_assert_eq!(shown.replace([' ', '\n'], ""), look.spelled(&text).replace(' ', ""));
        }
    }

    #[test]
    fn a_wide_character_takes_two_columns() {
        let look = Look {
            width: 20,
            ..Look::PLAIN
        };
        let mut page = Page::cutting(look);
        let row = |name: &str| (Style::Plain, [name.to_owned(), "ok".to_owned()]);
        page.table("", &[row("节点"), row("a")]);
        page.line(&[(Style::Plain, &"点".repeat(11))]);
        assert_eq!(
            page.text,
            format!("节点  ok\na     ok\n{}…\n", "点".repeat(9))
        );
        assert_eq!(
            look.wrapped(&"点".repeat(11)),
            format!("{}\n  点\n", "点".repeat(10))
        );
    }

    #[test]
    fn a_command_stays_whole_and_means_the_same_in_ascii() {
        let mut page = Page::new(Look {
            width: 20,
            ascii: true,
            ..Look::PLAIN
        });
        page.command(
            (Style::Plain, "  "),
            Style::Bold,
            &format!(
                "printf %s {}",
                node53_facts::text::quote("/etc/café ✗/a long name")
            ),
        );
        let shell = std::process::Command::new("bash")
            .args(["-c", &page.text])
            .output()
            .unwrap();
        assert!(page.text.is_ascii() && page.height() == 1);
        assert_eq!(
            String::from_utf8(shell.stdout).unwrap(),
            "/etc/café ✗/a long name"
        );
    }
}
