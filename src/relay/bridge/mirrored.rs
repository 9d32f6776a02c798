//! Sending a modern request for an agent that sets no `Mcp-*` headers: a legacy one, or one on stdio.

use http::HeaderMap;

use crate::mcp::{Frame, Member, Method, build, code, headers, json};
use crate::relay::driver::Route;
use crate::transport::Head;

const MAX_TOOL_PAGES: usize = 100;

/// Has `send` deliver the request, with the headers that mirror its body added to `base`.
pub(crate) async fn send_mirrored<Sent: Future<Output = (Head, Option<Frame>)>>(
    route: &Route,
    request: Frame,
    base: &HeaderMap,
    send: impl Fn(Frame, HeaderMap) -> Sent,
) -> (Head, Option<Frame>) {
    let (head, response) = send_once(route, request.clone(), base, &send).await;
    // A call whose headers the server rejects has not run. Its tool may not have been listed yet.
    let is_mismatch = response.as_ref().and_then(Frame::error_code) == Some(code::HEADER_MISMATCH);
    if request.method() != Method::CallTool || !is_mismatch {
        return (head, response);
    }
    let mut cursor = None;
    for _ in 0..MAX_TOOL_PAGES {
        let params = json::Object::or_empty(None)
            .with(&[("_meta", request.member(Member::Meta)), ("cursor", cursor.as_deref())]);
        let list = build::request(&build::fresh_id(), Method::ListTools, &params);
        let (_, page) = send_once(route, list, base, &send).await;
        let next = page.as_ref().and_then(|page| json::Object::parse(page.body()?)?.string("nextCursor"));
        cursor = next.map(|cursor| json::quote(&cursor));
        if cursor.is_none() {
            break;
        }
    }
    send_once(route, request, base, &send).await
}

async fn send_once<Sent: Future<Output = (Head, Option<Frame>)>>(
    route: &Route,
    request: Frame,
    base: &HeaderMap,
    send: &impl Fn(Frame, HeaderMap) -> Sent,
) -> (Head, Option<Frame>) {
    let (method, mut headers) = (request.method(), base.clone());
    headers::mirror(&request, &mut headers);
    route.tool_params.lock().mirror(&request, &mut headers);
    let (head, response) = send(request, headers).await;
    if let Some(page) = response.as_ref().filter(|_| method == Method::ListTools) {
        route.tool_params.lock().learn(page);
    }
    (head, response)
}
