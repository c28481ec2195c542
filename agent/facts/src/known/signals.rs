//! Linux's signals, which have the same numbers on x86-64 and arm64.

/// A shell and a runtime add this to the number of the signal that ended a process.
const KILLED: i32 = 128;
const NAMES: [&str; 31] = [
    "SIGHUP",
    "SIGINT",
    "SIGQUIT",
    "SIGILL",
    "SIGTRAP",
    "SIGABRT",
    "SIGBUS",
    "SIGFPE",
    "SIGKILL",
    "SIGUSR1",
    "SIGSEGV",
    "SIGUSR2",
    "SIGPIPE",
    "SIGALRM",
    "SIGTERM",
    "SIGSTKFLT",
    "SIGCHLD",
    "SIGCONT",
    "SIGSTOP",
    "SIGTSTP",
    "SIGTTIN",
    "SIGTTOU",
    "SIGURG",
    "SIGXCPU",
    "SIGXFSZ",
    "SIGVTALRM",
    "SIGPROF",
    "SIGWINCH",
    "SIGIO",
    "SIGPWR",
    "SIGSYS",
];

/// The name of the signal that an exit code above 128 stands for: `SIGKILL` for 137.
pub fn of_exit_code(code: i32) -> Option<&'static str> {
    (KILLED + 1..)
        .zip(NAMES)
        .find(|(killed, _)| *killed == code)
        .map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_codes_above_128_name_a_signal() {
        let names = [1, 128, 129, 137, 159, 160].map(of_exit_code);
        assert_eq!(
            names,
            [
                None,
                None,
                Some("SIGHUP"),
                Some("SIGKILL"),
                Some("SIGSYS"),
                None
            ]
        );
    }
}
