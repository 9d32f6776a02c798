//! Notices, end users, teams' rules, reports, and what `replay` and `advise` say.

mod advise;
mod notices;
mod replay;
mod reports;
mod screen;
mod teams;
mod users;
