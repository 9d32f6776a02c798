//! The error for a message of the agent's that cannot be read.

use bytes::Bytes;

use crate::limits::Account;
use crate::mcp::{Frame, Message, MessageId, Outline, Unreadable, build, code};
use crate::transport::parse_counted;

pub(super) fn parse(bytes: Bytes, memory: &Account) -> Result<Message, Frame> {
    parse_counted(bytes.clone(), memory).map_err(|cause| error(&cause, &Outline::of(&bytes)))
}

pub(super) fn error(cause: &Unreadable, message_id: &MessageId) -> Frame {
    let is_not_json = matches!(cause, Unreadable::Encoding | Unreadable::Syntax { .. });
    let id = if let MessageId::Request(id) = message_id { id } else { "null" };
    build::error(
        id,
        if is_not_json { code::PARSE } else { code::INVALID_REQUEST },
        &format!("Sluice: the message {cause}."),
    )
}
