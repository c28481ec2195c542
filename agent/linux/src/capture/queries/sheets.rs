//! Which window a moment belongs to. Times are in microseconds. Pure.

use std::collections::VecDeque;

use super::{Counted, Schedule, sheet::Sheet};

/// The sheets that are open, and the schedule of those to come.
#[derive(Default)]
pub struct Sheets {
    /// Oldest first, after `closed` others.
    open: VecDeque<Sheet>,
    closed: usize,
    /// `windows` counts down as they open.
    schedule: Schedule,
    one_in: u32,
    next_start: i64,
    /// The end of the last one that was closed.
    covered_until: Option<i64>,
}

impl Sheets {
    pub fn start(&mut self, at: i64, schedule: Schedule, one_in: u32) {
        (self.next_start, self.schedule, self.one_in) = (at, schedule, one_in);
    }

    pub fn stop(&mut self, now: i64) {
        self.cut(now);
        self.schedule.windows = 0;
    }

    /// A sheet has one size of sample, so a new one begins. Returns the size before.
    pub fn resample(&mut self, now: i64, one_in: u32) -> u32 {
        self.cut(now);
        std::mem::replace(&mut self.one_in, one_in)
    }

    fn cut(&mut self, now: i64) {
        self.open_until(now);
        if let Some(last) = self.open.back_mut() {
            last.admits_until = last.admits_until.min(now.max(last.start + 1));
            self.next_start = last.admits_until;
        }
    }

    fn length(&self) -> i64 {
        self.schedule.window.as_micros().max(1) as i64
    }

    fn open_until(&mut self, now: i64) {
        while self.schedule.windows > 0 && self.next_start <= now {
            let sheet = Sheet::new(self.next_start, self.length(), self.one_in);
            (self.next_start, self.schedule.windows) =
                (sheet.admits_until, self.schedule.windows - 1);
            self.open.push_back(sheet);
        }
    }

    /// The sheet that admits a query of this time, for `get`.
    pub fn index_at(&mut self, at: i64) -> Option<usize> {
        self.open_until(at);
        let admits = |sheet: &Sheet| sheet.start <= at && at < sheet.admits_until;
        Some(self.closed + self.open.iter().rposition(admits)?)
    }

    /// A sheet stays open while a query of its own waits.
    pub fn get(&mut self, index: usize) -> &mut Sheet {
        &mut self.open[index - self.closed]
    }

    pub fn keeps_names(&self) -> bool {
        self.schedule.keeps_names
    }

    pub fn count_packet(&mut self) {
        if let Some(last) = self.open.back_mut() {
            last.packets += 1;
        }
    }

    pub fn count_missed(&mut self, packets: u64, now: i64) {
        self.open_until(now);
        if let Some(last) = self.open.back_mut() {
            last.missed_packets += packets;
        }
    }

    /// Those that have ended by `now`, and in which no query waits.
    pub fn close_complete(&mut self, now: i64) -> Vec<Counted> {
        self.open_until(now);
        let is_complete = |sheet: &mut Sheet| sheet.admits_until <= now && sheet.waiting == 0;
        let mut complete = Vec::new();
        while let Some(sheet) = self.open.pop_front_if(is_complete) {
            self.closed += 1;
            let since = self.covered_until.replace(sheet.admits_until);
            let since = since.unwrap_or(sheet.start).min(sheet.start);
            complete.push(sheet.close(since));
        }
        complete
    }

    pub fn next_end(&self) -> i64 {
        let first = self.open.front();
        first.map_or(self.next_start + self.length(), |sheet| sheet.admits_until)
    }

    pub fn is_done(&self) -> bool {
        self.schedule.windows == 0 && self.open.is_empty()
    }
}
