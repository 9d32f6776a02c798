//! The members of `params`, `result` or `error` that Sluice reads.

// Keys of `_meta`.
pub const PROTOCOL_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
pub const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";
pub const RELATED_TASK: &str = "io.modelcontextprotocol/related-task";
pub const PROGRESS_TOKEN: &str = "progressToken";
pub const TRACEPARENT: &str = "traceparent";

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumCount, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "camelCase")]
pub enum Member {
    #[strum(serialize = "_meta")]
    Meta,
    Name,
    Uri,
    Arguments,
    Capabilities,
    ProtocolVersion,
    RequestId,
    ProgressToken,
    Progress,
    ResultType,
    InputRequests,
    InputResponses,
    RequestState,
    Task,
    TaskId,
    Status,
    Result,
    Code,
}

impl Member {
    /// Those that say what a request is about. Policy and audit go by them.
    pub(super) const SUBJECTS: [Self; 3] = [Self::Name, Self::Uri, Self::TaskId];

    /// The keys that Sluice reads in its value, if that is an object.
    pub(super) fn inner_keys(self) -> &'static [&'static str] {
        match self {
            Self::Meta => {
                &[PROTOCOL_VERSION, CAPABILITIES, SUBSCRIPTION_ID, RELATED_TASK, PROGRESS_TOKEN, TRACEPARENT]
            }
            Self::Task => &["taskId"],
            _ => &[],
        }
    }
}
