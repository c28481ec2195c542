//! One line on a terminal that says what is being waited for.

use std::io::{IsTerminal, Write, stderr};

use node53_facts::text::{clip, escaped};

/// It is wiped when dropped.
#[derive(Default)]
pub struct Progress {
    is_shown: bool,
}

impl Progress {
    pub fn show(&mut self, text: impl ToString) {
        if stderr().is_terminal() {
            // A line that wraps could not be wiped.
            let width =
                terminal_size::terminal_size_of(stderr()).map_or(80, |(width, _)| width.0.max(20));
            let line = clip(&escaped(text.to_string()), usize::from(width) - 1);
            self.is_shown = write!(stderr(), "\r\x1b[K{line}").is_ok();
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_shown {
            let _ = write!(stderr(), "\r\x1b[K");
        }
    }
}
