//! `sluice import` and `sluice console`.

mod console;
mod entries;
mod files;
pub(crate) mod fixture;
mod programs;
mod undo;
