//! Adopting rootless nodes in the safe order: verify, label, take stock, and only then taint.

mod canary;
mod objects;
mod scheduling;
mod stock;
mod survey;
mod text;
mod workloads;

pub use self::{
    stock::Stock,
    survey::Survey,
    text::{render_stock, render_survey},
};
