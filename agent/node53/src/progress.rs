//! One line on a terminal that says what is being waited for.

use std::{
    io::{IsTerminal, Write, stderr},
    time::Duration,
};

use node53_facts::text::{clip, escaped};

/// From its first second on, shows `what` and for how long. `work` must print nothing.
pub async fn waiting<T>(what: &str, work: impl Future<Output = T>) -> T {
    let mut progress = Progress::default();
    tokio::pin!(work);
    let mut seconds = 0;
    loop {
        match tokio::time::timeout(Duration::from_secs(1), &mut work).await {
            Ok(value) => return value,
            Err(_) => seconds += 1,
        }
        progress.show(format_args!("{what}, for {seconds} s"));
    }
}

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
