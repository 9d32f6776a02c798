//! The names of the approvers that are built in.

/// The approver that is the agent's own user, asked with a form.
pub const USER_APPROVER: &str = "user";
/// The approver that applies patterns.
pub const SCREEN_APPROVER: &str = "screen";
/// The approver that is a person at the console.
pub const CONSOLE_APPROVER: &str = "console";
