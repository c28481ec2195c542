//! Whether a run of counts shows a lasting fault, and since when. One lost packet, or one bad
//! moment, never does.

use std::{iter::Sum, ops::Add};

/// Standard deviations: a true share lies outside its margin in 3 measurements of 1,000.
const SIGMAS: f64 = 3.0;
const HITS_NEEDED: u64 = 8;
const HITS_BESIDE_WORST_WINDOW: u64 = 5;
const WINDOWS_NEEDED: usize = 3;
/// The logarithm of odds of 1,000 to 1.
const SURPRISE: f64 = 6.9;
/// How far back a hint is worth following up.
const HINT_WINDOWS: usize = 30;

/// A proportion as two numbers, such as the lost queries out of all that were sent.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Count {
    pub hits: u64,
    pub of: u64,
}

impl Add for Count {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            hits: self.hits + other.hits,
            of: self.of + other.of,
        }
    }
}

impl Sum for Count {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), Add::add)
    }
}

impl Count {
    pub fn share(self) -> f64 {
        (self.hits as f64 / self.of.max(1) as f64).min(1.0)
    }

    /// Wilson's interval.
    pub fn bounds(self) -> (f64, f64) {
        let (size, square) = (self.of.max(1) as f64, SIGMAS * SIGMAS);
        let middle = (self.share() * size + square / 2.0) / (size + square);
        let half = SIGMAS * (size * self.share() * (1.0 - self.share()) + square / 4.0).sqrt()
            / (size + square);
        ((middle - half).max(0.0), (middle + half).min(1.0))
    }

    /// Whether more than half are hits, beyond chance.
    pub fn is_majority(self) -> bool {
        self.bounds().0 >= 0.5
    }

    pub fn margin(self) -> f64 {
        let (low, high) = self.bounds();
        (self.share() - low).max(high - self.share())
    }

    /// The logarithm of the odds against this count, were the true share `expected`.
    fn surprise(self, expected: f64) -> f64 {
        let term = |seen: f64, expected: f64| {
            if seen > 0.0 {
                seen * (seen / expected).ln()
            } else {
                0.0
            }
        };
        self.of as f64 * (term(self.share(), expected) + term(1.0 - self.share(), 1.0 - expected))
    }

    /// Whether it is clean, and too large for that to be chance while `other` goes on.
    pub fn contradicts(self, other: Self, floor: f64) -> bool {
        let expected = (other.hits as f64 + 0.5) / (other.of as f64 + 1.0);
        self.share() < floor.min(expected) && self.surprise(expected) > SURPRISE
    }

    fn reaches(self, floor: f64) -> bool {
        self.hits > 0 && self.share() >= floor
    }
}

fn sum(counts: &[Count]) -> Count {
    counts.iter().copied().sum()
}

/// The window from which the share has been above `floor`, if it still is. Of several, the one that
/// fits best.
pub fn onset(counts: &[Count], floor: f64) -> Option<usize> {
    let holds = |&start: &usize| {
        let (span, total) = (&counts[start..], sum(&counts[start..]));
        let worst = span
            .iter()
            .map(|count| count.hits)
            .max()
            .unwrap_or_default();
        total.hits >= HITS_NEEDED.max(worst + HITS_BESIDE_WORST_WINDOW)
            && span.iter().filter(|count| count.reaches(floor)).count() >= WINDOWS_NEEDED
            && total.bounds().0 >= floor
    };
    let fit = |start: usize| sum(&counts[start..]).surprise(floor / 2.0);
    let starts = (0..counts.len())
        .filter(|&start| counts[start].reaches(floor))
        .filter(holds);
    starts
        .max_by(|&one, &other| fit(one).total_cmp(&fit(other)))
        .filter(|&start| !is_over(&counts[start..], floor))
}

/// The last windows are clean, or the traffic that showed it has stopped. A fault that comes in
/// bursts is not over within a pause of the length that it has made twice before.
fn is_over(span: &[Count], floor: f64) -> bool {
    let mut pauses: Vec<usize> = span.split(|count| count.hits > 0).map(<[_]>::len).collect();
    pauses.pop();
    pauses.sort_unstable();
    let usual_pause = pauses.iter().nth_back(1).copied().unwrap_or_default();
    (1..span.len().saturating_sub(usual_pause))
        .map(|at| span.split_at(at))
        .any(|(head, tail)| {
            let expected_hits = sum(head).hits as f64 * tail.len() as f64 / head.len() as f64;
            let has_stopped =
                tail.len() >= WINDOWS_NEEDED && sum(tail).hits == 0 && expected_hits > SURPRISE;
            has_stopped || sum(tail).contradicts(sum(head), floor)
        })
}

/// Whether more samples might show a fault.
pub fn has_hint(counts: &[Count], floor: f64) -> bool {
    (counts.len().saturating_sub(HINT_WINDOWS)..counts.len())
        .any(|start| sum(&counts[start..]).reaches(floor) && !is_over(&counts[start..], floor))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FLOOR: f64 = 0.005;

    fn draw(random: &mut fastrand::Rng, windows: usize, of: u64, share: f64) -> Vec<Count> {
        (0..windows)
            .map(|_| Count {
                hits: (0..of).filter(|_| random.f64() < share).count() as u64,
                of,
            })
            .collect()
    }

    #[test]
    fn a_day_of_stray_losses_raises_nothing() {
        let random = &mut fastrand::Rng::with_seed(53);
        for (kept, of) in [(6, 1000), (30, 100), (90, 4)] {
            let day = draw(random, 8640, of, 0.001);
            assert!(
                day.windows(kept)
                    .step_by(kept / 6)
                    .all(|counts| onset(counts, FLOOR).is_none()),
                "{of}"
            );
        }
    }

    #[test]
    fn one_or_two_bad_moments_are_no_lasting_fault() {
        let with_hits = |hits: [u64; 6]| onset(&hits.map(|hits| Count { hits, of: 1000 }), FLOOR);
        assert_eq!(with_hits([0, 1, 0, 2, 1, 900]), None);
        assert_eq!(with_hits([0, 1, 0, 300, 1, 900]), None);
        assert_eq!(with_hits([0, 1, 0, 20, 25, 18]), Some(3));
    }

    #[test]
    fn a_single_check_catches_a_tenth_nine_times_in_ten() {
        let random = &mut fastrand::Rng::with_seed(53);
        let is_caught = |_: &usize| {
            let counts = [draw(random, 1, 33, 0.1), draw(random, 4, 32, 0.1)].concat();
            counts[0].hits > 0 && onset(&counts, FLOOR).is_some()
        };
        assert!((0..1000).filter(is_caught).count() > 900);
    }

    #[test]
    fn the_true_share_lies_within_the_margin_and_the_end_shows_at_once() {
        let random = &mut fastrand::Rng::with_seed(53);
        for share in [0.02, 0.1, 0.3] {
            let is_within = |_: &usize| {
                let mut counts =
                    [draw(random, 3, 1000, 0.0), draw(random, 3, 1000, share)].concat();
                assert_eq!(onset(&counts, FLOOR), Some(3));
                let measured = sum(&counts[3..]);
                counts.extend(draw(random, 1, 1000, 0.0));
                assert_eq!(onset(&counts, FLOOR), None);
                (measured.share() - share).abs() <= measured.margin()
            };
            assert!((0..100).filter(is_within).count() >= 99);
        }
    }

    #[test]
    fn a_loss_ends_with_the_traffic_that_showed_it() {
        let after = |quiet| {
            [
                vec![Count { hits: 10, of: 100 }; 5],
                vec![Count::default(); quiet],
            ]
            .concat()
        };
        assert_eq!(
            [2, 3].map(|quiet| onset(&after(quiet), FLOOR)),
            [Some(0), None]
        );
        assert_eq!(
            [2, 3].map(|quiet| has_hint(&after(quiet), FLOOR)),
            [true, false]
        );
    }
}
