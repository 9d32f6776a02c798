use super::Member;

macro_rules! methods {
    ($($variant:ident = $name:literal,)*) => {
        /// The methods that Sluice tells apart. A closed set, so it is safe as a metric label.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Method {
            $($variant,)*
            Other,
        }

        impl Method {
            pub const COUNT: usize = Self::Other as usize + 1;

            pub fn named(name: &str) -> Self {
                match name {
                    $($name => Self::$variant,)*
                    // Some dispatchers ignore case.
                    _ if name.eq_ignore_ascii_case(Self::CreateMessage.name()) => Self::CreateMessage,
                    _ => Self::Other,
                }
            }

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                    Self::Other => "other",
                }
            }
        }
    };
}

methods! {
    Initialize = "initialize",
    Discover = "server/discover",
    Ping = "ping",
    CallTool = "tools/call",
    ListTools = "tools/list",
    GetPrompt = "prompts/get",
    ListPrompts = "prompts/list",
    ReadResource = "resources/read",
    ListResources = "resources/list",
    ListResourceTemplates = "resources/templates/list",
    Subscribe = "resources/subscribe",
    Unsubscribe = "resources/unsubscribe",
    Listen = "subscriptions/listen",
    Complete = "completion/complete",
    SetLogLevel = "logging/setLevel",
    GetTask = "tasks/get",
    UpdateTask = "tasks/update",
    TaskResult = "tasks/result",
    CancelTask = "tasks/cancel",
    ListTasks = "tasks/list",
    CreateMessage = "sampling/createMessage",
    Elicit = "elicitation/create",
    ListRoots = "roots/list",
    Initialized = "notifications/initialized",
    Cancelled = "notifications/cancelled",
    Progress = "notifications/progress",
    RootsChanged = "notifications/roots/list_changed",
    TaskChanged = "notifications/tasks",
    TaskStatus = "notifications/tasks/status",
}

impl Method {
    /// Whether a server may ask for things while it serves this method.
    pub fn is_call(self) -> bool {
        matches!(self, Self::CallTool | Self::GetPrompt | Self::ReadResource)
    }

    pub(super) fn subject(self) -> Option<Member> {
        match self {
            Self::CallTool | Self::GetPrompt => Some(Member::Name),
            Self::ReadResource => Some(Member::Uri),
            Self::GetTask | Self::UpdateTask | Self::TaskResult | Self::CancelTask => Some(Member::TaskId),
            _ => None,
        }
    }
}
