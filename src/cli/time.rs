//! Times as operators write them.

use jiff::Timestamp;

use crate::config::Period;

/// A time, a day, or a length of time before now.
pub(super) fn parse_time(text: &str) -> Result<Timestamp, String> {
    let in_utc = || {
        text.parse::<jiff::civil::DateTime>()
            .ok()?
            .to_zoned_datetime(jiff::tz::TimeZone::UTC)
            .ok()
            .map(|time| time.timestamp())
    };
    let ago = || Timestamp::now().checked_sub(text.parse::<Period>().ok()?.0).ok();
    text.parse()
        .ok()
        .or_else(in_utc)
        .or_else(ago)
        .ok_or_else(|| "write a time as 2h, 7d, 2027-01-31 or 2027-01-31T09:00Z".into())
}

/// The end of a period that begins now.
pub(super) fn after(period: Option<Period>) -> anyhow::Result<Option<Timestamp>> {
    Ok(period.map(|period| Timestamp::now().checked_add(period.0)).transpose()?)
}
