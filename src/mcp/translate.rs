//! The same message in the other era.

use super::json::{self, Object};
use super::{Frame, Kind, LEGACY_VERSIONS, MODERN_VERSION, Member, Method, build, code, meta, tool_result};

const TASKS_EXTENSION: &str = "io.modelcontextprotocol/tasks";
/// The legacy era's own code for it. The modern era has `INVALID_PARAMS`.
const RESOURCE_NOT_FOUND: i32 = -32002;
/// A legacy server promises nothing about how long a result holds, or for whom.
const NOT_CACHEABLE: [(&str, Option<&str>); 2] = [("ttlMs", Some("0")), ("cacheScope", Some("\"private\""))];

/// What an agent says of itself: once in the handshake, or in each modern request. Both are JSON.
#[derive(Hash)]
pub struct Client {
    pub capabilities: String,
    pub info: String,
}

impl Client {
    pub fn sluice() -> Self {
        Self { capabilities: "{}".into(), info: build::client_info() }
    }

    /// From `initialize`, or from a modern request.
    pub fn of(request: &Frame) -> Self {
        let (params, meta) = (Object::or_empty(request.body()), request.meta());
        let (capabilities, info) = match request.method() {
            Method::Initialize => (params.get("capabilities"), params.get("clientInfo")),
            _ => (meta.get(meta::CAPABILITIES), meta.get(meta::CLIENT_INFO)),
        };
        Self {
            capabilities: without_tasks(capabilities),
            info: info.map_or_else(build::client_info, String::from),
        }
    }

    /// Whether it has declared that it can answer this request of a server's.
    pub fn can_answer(&self, method: Method) -> bool {
        let capability = match method {
            Method::Elicit => "elicitation",
            Method::ListRoots => "roots",
            Method::CreateMessage => "sampling",
            _ => return false,
        };
        Object::or_empty(Some(&self.capabilities)).object(capability).is_some()
    }

    pub fn initialize(&self) -> Frame {
        build::initialize()
            .with_members(&[("capabilities", Some(&self.capabilities)), ("clientInfo", Some(&self.info))])
    }

    /// A legacy request of this client's, as a modern one.
    pub fn modern_request(&self, request: &Frame, log_level: Option<&str>) -> Frame {
        let meta = request.meta().with(&[
            (meta::PROTOCOL_VERSION, Some(&json::quote(MODERN_VERSION))),
            (meta::CAPABILITIES, Some(&self.capabilities)),
            (meta::CLIENT_INFO, Some(&self.info)),
            (meta::LOG_LEVEL, log_level.map(json::quote).as_deref()),
        ]);
        request.with_members(&[("_meta", Some(&meta)), ("task", None)])
    }
}

/// A modern request as a legacy one, with `number` as its id and, if it has one, as its progress token.
pub fn legacy_request(request: &Frame, number: u64) -> Frame {
    let (meta, number) = (request.meta(), number.to_string());
    let meta = meta.with(&[
        (meta::PROTOCOL_VERSION, None),
        (meta::CAPABILITIES, None),
        (meta::CLIENT_INFO, None),
        (meta::LOG_LEVEL, None),
        (meta::PROGRESS_TOKEN, meta.get(meta::PROGRESS_TOKEN).and(Some(&number))),
    ]);
    let edits = [("_meta", Some(&*meta)), ("inputResponses", None), ("task", None)];
    request.with_id(&number).with_members(&edits)
}

/// Whether a response to `server/discover` lists the server's versions, and all are of the legacy era.
pub fn lists_no_modern_version(response: &Frame) -> bool {
    let body = Object::or_empty(response.body());
    let of_error = || body.object("data")?.get("supported");
    let versions = body.get("supportedVersions").or_else(of_error).and_then(json::items);
    let is_legacy = |version: &&str| json::string(version).is_some_and(|version| *version < *MODERN_VERSION);
    versions.is_some_and(|versions| versions.iter().all(is_legacy))
}

/// The response to `initialize`, from the server's result of `server/discover`.
pub fn initialized(initialize: &Frame, discovered: &Frame) -> Frame {
    let (asked, [.., newest]) = (initialize.string(Member::ProtocolVersion), LEGACY_VERSIONS);
    let version = asked.as_deref().filter(|version| LEGACY_VERSIONS.contains(version)).unwrap_or(newest);
    let result = Object::or_empty(None).with(&[
        ("protocolVersion", Some(&json::quote(version))),
        ("capabilities", Some(&without_tasks(discovered.member(Member::Capabilities)))),
        (
            "serverInfo",
            discovered.meta().get(meta::SERVER_INFO).or(Some(r#"{"name":"unnamed","version":"0"}"#)),
        ),
        ("instructions", Object::or_empty(discovered.result()).get("instructions")),
    ]);
    build::result(initialize.raw_id(), &result)
}

/// The response to `server/discover`, from the server's result of `initialize`.
pub fn discovered(discover: &Frame, initialized: &Frame) -> Frame {
    let result = Object::or_empty(None).with(&[
        ("supportedVersions", Some(&format!("[\"{MODERN_VERSION}\"]"))),
        ("capabilities", Some(&without_tasks(initialized.member(Member::Capabilities)))),
        ("instructions", Object::or_empty(initialized.result()).get("instructions")),
    ]);
    modern_response(discover, &build::result("null", &result), initialized)
}

/// A legacy server's response, for the modern `request`. `initialized` is the result of its handshake.
pub fn modern_response(request: &Frame, response: &Frame, initialized: &Frame) -> Frame {
    let response = response.with_id(request.raw_id());
    if response.kind() == Kind::Error {
        return match (request.method(), response.error_code()) {
            (Method::ReadResource, Some(RESOURCE_NOT_FOUND)) => {
                response.with_member(Member::Code, &code::INVALID_PARAMS.to_string())
            }
            _ => response,
        };
    }
    let server = Object::or_empty(initialized.result()).get("serverInfo");
    let meta = response.meta().with(&[(meta::SERVER_INFO, server)]);
    let mut edits = vec![("resultType", Some("\"complete\"")), ("_meta", Some(&meta))];
    if matches!(
        request.method(),
        Method::Discover
            | Method::ListTools
            | Method::ListPrompts
            | Method::ListResources
            | Method::ListResourceTemplates
            | Method::ReadResource
    ) {
        edits.extend(NOT_CACHEABLE);
    }
    response.with_members(&edits)
}

/// A modern server's last response, for the legacy `request`.
pub fn legacy_response(request: &Frame, response: &Frame) -> Frame {
    let response = response.with_id(request.raw_id());
    let Some(result) = response.result().and_then(Object::parse) else { return response };
    let mut edits = vec![("resultType", None), ("ttlMs", None), ("cacheScope", None)];
    // A legacy client rejects structured output that is not an object, and a whole list for one such schema.
    let tools =
        result.get("tools").filter(|_| request.method() == Method::ListTools).and_then(with_object_schemas);
    edits.extend(tools.as_deref().map(|tools| ("tools", Some(tools))));
    let other_output = result.get("structuredContent").filter(|output| !output.starts_with('{'));
    edits.extend(other_output.map(|_| ("structuredContent", None)));
    let edited = result.with(&edits);
    let has_content = || result.get("content").and_then(json::items).is_some_and(|blocks| !blocks.is_empty());
    let with_output =
        other_output.filter(|_| !has_content()).and_then(|output| tool_result::with_text(&edited, output));
    response.with_body(&with_output.unwrap_or(edited))
}

fn with_object_schemas(tools: &str) -> Option<String> {
    let edit = |text: &str| {
        let tool = Object::or_empty(Some(text));
        let is_for_object = |schema: &&str| {
            Object::or_empty(Some(schema)).string("type").is_some_and(|kind| kind == "object")
        };
        tool.with(&[("outputSchema", tool.get("outputSchema").filter(is_for_object))])
    };
    Some(format!("[{}]", json::items(tools)?.into_iter().map(edit).collect::<Vec<_>>().join(",")))
}

/// One of a modern server's `inputRequests`, as a legacy request.
pub fn legacy_input(id: &str, method: Method, params: &str) -> Frame {
    let params = Object::or_empty(Some(params));
    let needs_id = method == Method::Elicit && params.string("mode").is_some_and(|mode| mode == "url");
    let edits = [("elicitationId", params.get("elicitationId").or(needs_id.then_some(id)))];
    build::request(id, method, &params.with(&edits))
}

/// A legacy server's request, as one of `inputRequests`.
pub fn modern_input(request: &Frame) -> String {
    let params = Object::or_empty(request.body()).with(&[("elicitationId", None)]);
    json::object([("method", json::quote(request.method().name())), ("params", params)])
}

/// The two eras' tasks have too little in common to be carried.
fn without_tasks(capabilities: Option<&str>) -> String {
    let capabilities = Object::or_empty(capabilities);
    let extensions = capabilities.object("extensions").map(|all| all.with(&[(TASKS_EXTENSION, None)]));
    capabilities.with(&[("tasks", None), ("extensions", extensions.as_deref())])
}
