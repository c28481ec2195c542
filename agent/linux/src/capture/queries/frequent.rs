//! The most asked names, in a fixed amount of memory. Only `top` keeps them.

use foldhash::HashMap;

use super::message::decode;

const NAMES_KEPT: usize = 4096;

/// Misra and Gries's summary: a name that is more than one in `NAMES_KEPT` of all is sure to be in
/// it.
#[derive(Clone, Default)]
pub struct FrequentNames(HashMap<Box<[u8]>, Count>);

#[derive(Clone, Copy)]
struct Count {
    /// Since it was last taken in.
    seen: u64,
    credit: u64,
}

impl FrequentNames {
    pub(super) fn count(&mut self, name: &[u8], times: u64) {
        if let Some(count) = self.0.get_mut(name) {
            *count = Count {
                seen: count.seen + times,
                credit: count.credit + times,
            };
            return;
        }
        while self.0.len() >= NAMES_KEPT {
            let least = self
                .0
                .values()
                .map(|count| count.credit)
                .min()
                .unwrap_or_default();
            self.0.retain(|_, count| {
                count.credit -= least;
                count.credit > 0
            });
        }
        self.0.insert(
            name.into(),
            Count {
                seen: times,
                credit: times,
            },
        );
    }

    pub fn add(&mut self, other: &Self) {
        other
            .0
            .iter()
            .for_each(|(name, count)| self.count(name, count.seen));
    }

    pub fn most_asked(&self, limit: usize) -> Vec<(String, u64)> {
        let mut names: Vec<(&[u8], u64)> = self
            .0
            .iter()
            .map(|(name, count)| (&**name, count.seen))
            .collect();
        names.sort_by_key(|&(name, seen)| (std::cmp::Reverse(seen), name));
        names
            .into_iter()
            .take(limit)
            .map(|(name, seen)| (decode(name), seen))
            .collect()
    }
}
