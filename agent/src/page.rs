//! Text for a terminal: styled lines and tables, in which nothing from outside can act.

use crate::{report::Status, text::escaped};

#[derive(Clone, Copy)]
pub enum Style {
    Plain,
    Bold = 1,
    Dim = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Cyan = 36,
}

pub struct Page {
    pub text: String,
    colour: bool,
    /// Longer lines are cut.
    width: usize,
}

impl Page {
    pub fn new(colour: bool) -> Self {
        Self::of_width(colour, usize::MAX)
    }

    pub fn of_width(colour: bool, width: usize) -> Self {
        Self { text: String::new(), colour, width }
    }

    pub fn height(&self) -> usize {
        self.text.lines().count()
    }

    pub fn line(&mut self, parts: &[(Style, &str)]) {
        let mut room = self.width;
        for &(style, part) in parts {
            let mut part = escaped(part);
            let length = part.chars().count();
            if length > room {
                part = part.chars().take(room.saturating_sub(1)).chain((room > 0).then_some('…')).collect();
            }
            room = room.saturating_sub(length);
            match style {
                _ if !self.colour => self.text += &part,
                Style::Plain => self.text += &part,
                _ => self.text += &format!("\x1b[{}m{part}\x1b[0m", style as u8),
            }
        }
        self.text.push('\n');
    }

    /// Breaks the text at spaces, and lines the rest up under its first word.
    pub fn paragraph(&mut self, lead: (Style, &str), text: &str) {
        let indent = " ".repeat(lead.1.chars().count());
        let mut lines = vec![String::new()];
        for word in text.split(' ') {
            match lines.last_mut() {
                Some(line) if line.is_empty() => *line += word,
                Some(line) if indent.len() + line.len() + word.len() < self.width => *line += &format!(" {word}"),
                _ => lines.push(word.to_owned()),
            }
        }
        for (index, line) in lines.iter().enumerate() {
            self.line(&[if index == 0 { lead } else { (Style::Plain, &indent) }, (Style::Plain, line)]);
        }
    }

    pub fn table<const N: usize>(&mut self, indent: &str, rows: &[(Style, [String; N])]) {
        let width_of = |column: usize| rows.iter().map(|row| escaped(&row.1[column]).chars().count()).max();
        let widths: [usize; N] = std::array::from_fn(|column| width_of(column).unwrap_or_default());
        for (style, cells) in rows {
            let cells: String =
                cells.iter().zip(widths).map(|(cell, width)| format!("{:width$}  ", escaped(cell))).collect();
            self.line(&[(Style::Plain, indent), (*style, cells.trim_end())]);
        }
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
