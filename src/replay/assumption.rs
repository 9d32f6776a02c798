//! What a replay has to take for granted, because the record does not say.

/// The text of each is what the report says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Assumption {
    #[strum(
        to_string = "Requests that were refused unread are taken to be plain text, of their server's average size."
    )]
    UsualPrompt,
    #[strum(
        to_string = "A model that was not called is taken to answer, with as many tokens as the request's own answer had, or else its server's average."
    )]
    UsualAnswer,
    #[strum(
        to_string = "Answers that were cut at the old `maxTokens` may grow. They are priced at the length that they had."
    )]
    LongerAnswer,
    #[strum(
        to_string = "Answers that are over the new `maxTokens` are cut there, and still count as answered."
    )]
    ShorterAnswer,
    #[strum(to_string = "Approvers and reviewers who were not asked are taken to allow.")]
    NewApprover,
    #[strum(to_string = "Approvers, reviewers and the screen are taken to decide as they did.")]
    SameDecision,
    #[strum(
        to_string = "Stops, overrides of the mode, faults, timeouts and cancellations are taken to happen as they did."
    )]
    SameEvents,
    #[strum(
        to_string = "Where an outcome changes, the server is taken to ask for the rest just as it did. But a refusal ends a modern call, whose later rounds are then never made, or are not known."
    )]
    SameRequests,
    #[strum(
        to_string = "Requests that may belong to any of several calls are taken to be spread evenly over their quotas."
    )]
    SharedQuota,
    #[strum(to_string = "Refusals that were merged in a flood are taken to stay refused.")]
    Flood,
    #[strum(
        to_string = "For servers that this file does not list, their sidecars' own rules are taken to stay as they were."
    )]
    UnlistedServer,
    #[strum(
        to_string = "Rows of format 1 have no call, user or prompt size. Their quotas and their prices are taken to stay as they were, and their size is guessed from their tokens."
    )]
    OldRow,
    #[strum(
        to_string = "The settings were changed in this period, so even today's file may not give what was recorded."
    )]
    SettingsChanged,
}
