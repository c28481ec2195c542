//! How much of the traffic can be watched for a given share of a core. Pure.
//!
//! Counting costs for each query, and sampling lowers that. The open socket also taxes every other
//! packet of the node, and only a rest lowers that.

use std::time::Duration;

/// The kernel's seconds for a packet that the filter turns away, and for one that it copies. They
/// are spent in other processes' time, so they cannot be read. `scripts/bench tax` measures them.
const PER_CROSSING: f64 = 320e-9;
const PER_FRAME: f64 = 280e-9;
/// A sample is not made smaller than this many packets a second. Its cost is then in waking up.
const FEWEST_FRAMES: f64 = 200.0;
const SMALLEST_SAMPLE: f64 = 4096.0;
/// A larger sample has to fit with this much to spare, so that the size does not swing.
const HEADROOM: f64 = 1.3;

/// What a span of watching took.
#[derive(Clone, Copy)]
pub struct Usage {
    pub watched: Duration,
    /// Of all packets, once for each link.
    pub crossings: u64,
    /// Those that passed the filter.
    pub frames: u64,
    /// The reading thread's CPU time.
    pub reading: Duration,
    /// The most queries that waited at once, as a share of the room for them.
    pub fill: f64,
}

/// How to go on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pace {
    /// A power of two.
    pub one_in: u32,
    /// The share of the time for which the socket may listen.
    pub duty: f64,
}

impl Pace {
    pub const FULL: Self = Self {
        one_in: 1,
        duty: 1.0,
    };

    /// The pace that fits the budget, if the traffic stays as it was at this pace.
    pub fn next(self, usage: Usage, budget: f64) -> Self {
        let (seconds, one_in) = (usage.watched.as_secs_f64(), f64::from(self.one_in));
        let tax = usage.crossings as f64 * PER_CROSSING / seconds;
        let counting = (usage.reading.as_secs_f64() + usage.frames as f64 * PER_FRAME) / seconds;
        // Where the tax takes over half, a smaller sample would buy less than a rest does.
        let allowance = (budget - tax).max(tax);
        let for_cost = (counting / allowance).min(usage.frames as f64 / seconds / FEWEST_FRAMES);
        let needed = one_in * for_cost.max(usage.fill * 1.1);
        let size = |needed: f64| (needed.min(SMALLEST_SAMPLE).ceil() as u32).next_power_of_two();
        let next = self.one_in.clamp(size(needed), size(needed * HEADROOM));
        Self {
            one_in: next,
            duty: (budget / (tax + counting * one_in / f64::from(next))).min(1.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const BUDGET: f64 = 0.01;

    /// One second of these queries and other packets, on a node where a query makes four frames.
    fn usage(pace: Pace, queries: f64, packets: f64) -> Usage {
        let frames = 4.0 * queries / f64::from(pace.one_in);
        Usage {
            watched: Duration::from_secs(1),
            crossings: (4.0 * queries + 2.0 * packets) as u64,
            frames: frames as u64,
            reading: Duration::from_secs_f64(1e-4 + frames * 500e-9),
            fill: 0.0,
        }
    }

    fn settled(from: Pace, queries: f64, packets: f64) -> Pace {
        (0..12).fold(from, |pace, _| {
            pace.next(usage(pace, queries, packets), BUDGET)
        })
    }

    #[test]
    fn a_flood_is_sampled_bulk_traffic_brings_rests_and_both_end() {
        assert_eq!(settled(Pace::FULL, 2_000.0, 0.0), Pace::FULL);
        let flooded = settled(Pace::FULL, 3_500.0, 0.0);
        assert!(flooded.one_in > 1 && flooded.duty == 1.0, "{flooded:?}");
        let bulk = settled(Pace::FULL, 100.0, 1e5);
        assert!(bulk.one_in == 1 && bulk.duty < 0.2, "{bulk:?}");
        for pace in [flooded, bulk] {
            assert_eq!(settled(pace, 100.0, 0.0), Pace::FULL);
        }
    }

    #[test]
    fn queries_that_fill_the_room_to_wait_are_sampled_though_they_are_cheap() {
        let usage = Usage {
            fill: 1.0,
            ..usage(Pace::FULL, 100.0, 0.0)
        };
        assert_eq!(Pace::FULL.next(usage, BUDGET).one_in, 2);
    }

    proptest! {
        #[test]
        fn any_steady_traffic_gets_a_steady_sample_within_the_budget(queries in 0.0..6.0, packets in 0.0..7.0) {
            let (queries, packets) = (10f64.powf(queries), 10f64.powf(packets));
            let pace = settled(Pace::FULL, queries, packets);
            let used = usage(pace, queries, packets);
            let cost = used.crossings as f64 * PER_CROSSING + used.frames as f64 * PER_FRAME + used.reading.as_secs_f64();
            prop_assert!(cost * pace.duty <= BUDGET * 1.001);
            prop_assert_eq!(pace.next(used, BUDGET).one_in, pace.one_in);
        }
    }
}
