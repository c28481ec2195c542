//! Whether the machine has far more work than processors.

use procfs::{Current, LoadAverage};

pub fn is_starved() -> bool {
    let processors = std::thread::available_parallelism().map_or(1, usize::from) as f32;
    LoadAverage::current().is_ok_and(|load| load.one.max(load.cur as f32) > processors * 3.0)
}
