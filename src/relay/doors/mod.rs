//! A door turns what a peer sent into a `Sampling`, runs it through the gate, and carries the outcome back.

pub(super) mod direct;
mod intercept;
pub(super) mod inverted;
mod legacy;
pub(super) mod rounds;
pub(super) mod tasks;

pub(super) use intercept::Doors;
