//! Feeds a ledger from a packet socket, and keeps the socket's filter in step with it.

use std::{
    io,
    time::{Duration, Instant},
};

use super::{Counted, Limits, Schedule, Setup, WAIT, filter, ledger::Ledger, ring::Ring};

/// A query that was crossing the node when the socket began to listen would be seen in part.
const SETTLING_MICROSECONDS: i64 = 2_000;
const CLOCK_STEP_MICROSECONDS: i64 = 50_000;

pub struct Reader {
    pub ledger: Ledger,
    ring: Ring,
    flush: Duration,
    one_in: u32,
    /// While it stays, a smaller sample is a part of a larger one.
    salt: u32,
    /// The packets that have passed the filter, with those that found no room.
    pub frames: u64,
    /// When the ledger was last advanced, by both clocks.
    last_look: (Instant, i64),
}

fn now() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}

impl Reader {
    /// In the calling thread's network. It sees nothing before `start`.
    pub fn open(setup: Setup, limits: Limits) -> io::Result<Self> {
        Ok(Self {
            ring: Ring::open(limits.ring)?,
            ledger: Ledger::new(setup, limits),
            flush: limits.ring.flush_after,
            one_in: 1,
            salt: 0,
            frames: 0,
            last_look: (Instant::now(), now()),
        })
    }

    fn filter(&self) -> io::Result<()> {
        let ports = &self.ledger.setup().ports;
        self.ring
            .filter(&filter::for_queries(ports, self.one_in, self.salt))
    }

    /// Begins to listen, at first or after `pause`.
    pub fn start(&mut self, schedule: Schedule) -> io::Result<()> {
        self.salt = fastrand::u32(..);
        self.filter()?;
        self.ring.listen()?;
        self.last_look = (Instant::now(), now());
        self.ledger
            .start(now() + SETTLING_MICROSECONDS, schedule, self.one_in);
        Ok(())
    }

    /// Takes no more queries. `read` still brings the replies to those that wait.
    pub fn stop(&mut self) {
        self.ledger.stop(now());
    }

    /// From here to the next `start`, the socket costs the node's packets nothing.
    pub fn pause(&self) -> io::Result<()> {
        self.ring.ignore()
    }

    /// From now on the kernel picks one query in this many.
    pub fn sample(&mut self, one_in: u32) -> io::Result<()> {
        if std::mem::replace(&mut self.one_in, one_in) != one_in {
            self.filter()?;
            self.ledger.resample(now(), one_in);
        }
        Ok(())
    }

    /// Follows the pods and DNS servers that have come and gone.
    pub fn learn(&mut self, setup: Setup) -> io::Result<()> {
        let has_other_ports = setup.ports != self.ledger.setup().ports;
        self.ledger.learn(setup);
        if has_other_ports {
            self.filter()?;
            self.ledger.missed(0, now());
        }
        Ok(())
    }

    /// Waits for packets, at most `WAIT`, and gives the windows that are complete.
    pub fn read(&mut self) -> io::Result<Vec<Counted>> {
        // The kernel holds a packet back for up to two flushes.
        let held_back = self.flush.as_micros() as i64 * 5 / 2;
        let idle = self
            .ledger
            .idle_until()
            .map_or(0, |until| until + held_back + SETTLING_MICROSECONDS - now());
        self.ring
            .wait(Duration::from_micros(idle.max(0).cast_unsigned()).clamp(self.flush, WAIT))?;
        // Twice, since this thread may have been held up between the two clocks.
        if self.has_clock_stepped() && self.has_clock_stepped() {
            return Err(io::Error::other("the clock was set meanwhile"));
        }
        let look = (Instant::now(), now());
        self.ring.drain(|frame| {
            self.frames += 1;
            self.ledger.see(&frame);
        });
        if look.0 - self.last_look.0 < self.flush {
            return Ok(Vec::new());
        }
        if !self.has_stepped_by(look) {
            self.last_look = look;
        }
        if let missed @ 1.. = self.ring.missed()? {
            self.frames += missed;
            self.ledger.missed(missed, now());
        }
        Ok(self.ledger.advance(look.1 - held_back))
    }

    fn has_clock_stepped(&self) -> bool {
        self.has_stepped_by((Instant::now(), now()))
    }

    fn has_stepped_by(&self, (instant, time): (Instant, i64)) -> bool {
        let elapsed = (instant - self.last_look.0).as_micros() as i64;
        (time - self.last_look.1 - elapsed).abs() > CLOCK_STEP_MICROSECONDS
    }
}
