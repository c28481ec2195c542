//! The daemon's capture: one socket and one thread, which count as much as the budget allows.

use std::{
    fs, io,
    sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender, TryRecvError},
    thread,
    time::{Duration, Instant},
};

use nix::time::ClockId;
use node53_facts::Unreadable;
use procfs::{FromRead, net::InterfaceDeviceStatus};

use super::{
    Counted, Limits, Schedule, Setup,
    budget::{Pace, Usage},
    reader::Reader,
};
use crate::{
    capture::unwatched,
    view::{Netns, net_folder},
};

/// While nobody takes them, later windows are dropped.
const WINDOWS_QUEUED: usize = 256;
/// Between rests, a window is at least this share of the usual one.
const SHORTEST_WINDOW: f64 = 0.3;
/// The least time between two changes of pace.
const SHORTEST_LAP: Duration = Duration::from_millis(300);

/// Its thread ends soon after it is dropped.
pub struct Capture {
    netns: Option<u32>,
    setups: SyncSender<Setup>,
    windows: Receiver<Result<Counted, Unreadable>>,
}

impl Capture {
    /// `budget` is a share of one core.
    pub fn start(
        netns: Netns,
        setup: Setup,
        window: Duration,
        budget: f64,
    ) -> Result<Self, Unreadable> {
        let (setups, inbox) = mpsc::sync_channel(1);
        let (outbox, windows) = mpsc::sync_channel(WINDOWS_QUEUED);
        let capture = Self {
            netns: netns.identity(),
            setups,
            windows,
        };
        let run = move || {
            let failures = outbox.clone();
            let watch = move || {
                let reader = Reader::open(setup, Limits::DAEMON)?;
                let mut watcher = Watcher {
                    reader,
                    window,
                    budget,
                    pace: Pace::FULL,
                    inbox,
                    outbox,
                    is_wanted: true,
                };
                watcher.run()
            };
            if let Err(error) = netns.enter(|| watch().map_err(unwatched)).flatten() {
                let _ = failures.try_send(Err(error));
            }
        };
        let thread = thread::Builder::new().name("capture".to_owned());
        thread.spawn(run).map_err(unwatched)?;
        Ok(capture)
    }

    pub fn is_in(&self, netns: &Netns) -> bool {
        self.netns == netns.identity()
    }

    /// Tells it of the pods and DNS servers that are there now.
    pub fn learn(&self, setup: Setup) {
        let _ = self.setups.try_send(setup);
    }

    /// The windows that are complete, oldest first. After an error there are no more.
    pub fn take_windows(&self) -> Result<Vec<Counted>, Unreadable> {
        let mut windows = Vec::new();
        loop {
            match self.windows.try_recv() {
                Ok(window) => windows.push(window?),
                Err(TryRecvError::Empty) => return Ok(windows),
                Err(TryRecvError::Disconnected) => {
                    return Err(Unreadable::new(
                        "the pods' queries",
                        "the reader crashed, which is a bug in node53",
                    ));
                }
            }
        }
    }
}

struct Watcher {
    reader: Reader,
    window: Duration,
    budget: f64,
    pace: Pace,
    inbox: Receiver<Setup>,
    outbox: SyncSender<Result<Counted, Unreadable>>,
    is_wanted: bool,
}

/// Running totals at the start of a span of watching.
struct Lap {
    began: Instant,
    crossings: u64,
    frames: u64,
    reading: Duration,
}

impl Watcher {
    fn run(&mut self) -> io::Result<()> {
        while self.is_wanted {
            self.reader.start(Schedule {
                window: self.window,
                windows: usize::MAX,
                keeps_names: false,
            })?;
            let mut lap = self.lap()?;
            self.watch(&lap)?;
            while self.is_wanted && self.pace.duty == 1.0 {
                lap = self.review(lap)?;
                self.watch(&lap)?;
            }
            self.reader.stop();
            while self.is_wanted && !self.reader.ledger.is_done() {
                self.read()?;
            }
            self.reader.pause()?;
            let watched = lap.began.elapsed();
            self.review(lap)?;
            // Of random length, so that a fault with a period of its own cannot hide in it.
            self.rest(
                watched.mul_f64((1.0 / self.pace.duty - 1.0) * (0.75 + fastrand::f64() / 2.0)),
            )?;
        }
        Ok(())
    }

    /// For one window, or until a flood has used that window's budget up.
    fn watch(&mut self, lap: &Lap) -> io::Result<()> {
        let length = self.window.mul_f64(self.pace.duty.max(SHORTEST_WINDOW));
        let allowance = self.window.mul_f64(self.budget);
        while self.is_wanted {
            self.read()?;
            let elapsed = lap.began.elapsed();
            if elapsed >= SHORTEST_LAP
                && (elapsed >= length || cpu_time()? - lap.reading > allowance)
            {
                break;
            }
        }
        Ok(())
    }

    fn read(&mut self) -> io::Result<()> {
        for counted in self.reader.read()? {
            let _ = self.outbox.try_send(Ok(counted));
        }
        self.rest(Duration::ZERO)
    }

    /// Takes what the daemon has sent, for this long.
    fn rest(&mut self, time: Duration) -> io::Result<()> {
        let began = Instant::now();
        loop {
            match self
                .inbox
                .recv_timeout(time.saturating_sub(began.elapsed()))
            {
                Ok(setup) => self.reader.learn(setup)?,
                Err(ended) => {
                    self.is_wanted = ended == RecvTimeoutError::Timeout;
                    return Ok(());
                }
            }
        }
    }

    fn lap(&self) -> io::Result<Lap> {
        Ok(Lap {
            began: Instant::now(),
            crossings: crossings()?,
            frames: self.reader.frames,
            reading: cpu_time()?,
        })
    }

    /// Sets the pace by what this lap took, and begins the next.
    fn review(&mut self, lap: Lap) -> io::Result<Lap> {
        let next = self.lap()?;
        let usage = Usage {
            watched: next.began - lap.began,
            // A link that is gone takes its count with it.
            crossings: next.crossings.saturating_sub(lap.crossings),
            frames: next.frames - lap.frames,
            reading: next.reading - lap.reading,
            fill: self.reader.ledger.take_fill(),
        };
        self.pace = self.pace.next(usage, self.budget);
        self.reader.sample(self.pace.one_in)?;
        Ok(next)
    }
}

fn cpu_time() -> io::Result<Duration> {
    Ok(ClockId::CLOCK_THREAD_CPUTIME_ID.now()?.into())
}

/// The packets of all links so far. A network card counts them before the kernel merges them, so
/// this errs on the side of resting.
fn crossings() -> io::Result<u64> {
    let table = fs::read(format!("{}/dev", net_folder()))?;
    let links = InterfaceDeviceStatus::from_read(String::from_utf8_lossy(&table).as_bytes());
    let links = links.map_err(io::Error::other)?.0.into_values();
    Ok(links
        .map(|link| link.recv_packets + link.sent_packets)
        .sum())
}
