//! Too much at once, churn for a long time, and odd bytes. `docs/testing.md` has the figures.

mod asker;
mod containment;
mod keeper;
mod overload;
mod parsers;
mod sessions;
mod site;
mod soak;
mod starvation;
