//! A histogram of the time to a reply, with ten buckets for each power of ten.

use std::time::Duration;

use serde::{Deserialize, Serialize};

const STEPS: [u64; 10] = [100, 125, 160, 200, 250, 315, 400, 500, 630, 800];

/// A histogram of reply times, stored as its non-empty buckets in order.
/// Each keeps its sum, so a steady delay reads as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Latencies(Vec<Bucket>);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Bucket {
    /// In microseconds, like the sum.
    up_to: u64,
    count: u64,
    sum: u64,
}

fn upper_bound(microseconds: u64) -> u64 {
    let scale = 10u64.pow(microseconds.max(100).ilog10() - 2);
    let step = STEPS
        .into_iter()
        .find(|step| step.saturating_mul(scale) >= microseconds)
        .unwrap_or(1000);
    step.saturating_mul(scale)
}

impl Latencies {
    pub fn record(&mut self, microseconds: u64) {
        self.insert(Bucket {
            up_to: upper_bound(microseconds),
            count: 1,
            sum: microseconds,
        });
    }

    pub fn add(&mut self, other: &Self) {
        self.add_times(other, 1);
    }

    /// Adds each of the other's replies this many times.
    pub fn add_times(&mut self, other: &Self, times: u64) {
        for &Bucket { up_to, count, sum } in &other.0 {
            self.insert(Bucket {
                up_to,
                count: count * times,
                sum: sum * times,
            });
        }
    }

    fn insert(&mut self, bucket: Bucket) {
        match self.0.binary_search_by_key(&bucket.up_to, |own| own.up_to) {
            Ok(at) => {
                self.0[at].count += bucket.count;
                self.0[at].sum += bucket.sum;
            }
            Err(at) => self.0.insert(at, bucket),
        }
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|bucket| bucket.count).sum()
    }

    pub fn total(&self) -> Duration {
        Duration::from_micros(self.0.iter().map(|bucket| bucket.sum).sum())
    }

    /// Exact for the bound of a bucket.
    pub fn slower_than(&self, limit: Duration) -> u64 {
        self.0
            .iter()
            .filter(|bucket| u128::from(bucket.up_to) > limit.as_micros())
            .map(|bucket| bucket.count)
            .sum()
    }

    pub fn quantile(&self, share: f64) -> Option<Duration> {
        let (rank, mut passed) = (((self.count() as f64 * share).ceil() as u64).max(1), 0);
        let bucket = self.0.iter().find(|bucket| {
            passed += bucket.count;
            passed >= rank
        })?;
        bucket
            .sum
            .checked_div(bucket.count)
            .map(Duration::from_micros)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(200))]
        #[test]
        fn a_quantile_is_within_a_bucket_of_the_true_one(mut times in prop::collection::vec(100..2_000_000u64, 1..200)) {
            let mut latencies = Latencies::default();
            times.iter().for_each(|&time| latencies.record(time));
            times.sort();
            let (read, median) = (latencies.quantile(0.5).unwrap().as_micros() as f64, times[(times.len() - 1) / 2] as f64);
            prop_assert!((0.78..1.28).contains(&(read / median)));
            let slow = times.iter().filter(|&&time| time > 250_000).count() as u64;
            prop_assert_eq!(latencies.slower_than(Duration::from_millis(250)), slow);
        }
    }
}
