//! Parsers of the values that several flags take.

use std::time::Duration;

use smol_str::SmolStr;

use crate::model::selector::{is_dns_name, is_label_key};

/// A namespace, or the name of an object.
pub(crate) fn name(text: &str) -> Result<SmolStr, &'static str> {
    is_dns_name(text).then(|| text.into()).ok_or("write lower-case letters and digits, with `-` or `.` between them")
}

pub(crate) fn annotation_key(text: &str) -> Result<SmolStr, &'static str> {
    is_label_key(text).then(|| text.into()).ok_or("it is not a valid annotation key")
}

/// A duration such as `90s` or `10m`, of at most a year.
pub(crate) fn any_time(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    (duration.as_secs() <= 366 * 86_400).then_some(duration).ok_or_else(|| "it must be at most a year".to_owned())
}

pub(crate) fn some_time(text: &str) -> Result<Duration, String> {
    time_if(text, |duration| !duration.is_zero(), "it must be more than 0")
}

pub(crate) fn a_second_or_more(text: &str) -> Result<Duration, String> {
    time_if(text, |duration| duration.as_secs() > 0, "it must be at least a second")
}

pub(crate) fn whole_seconds(text: &str) -> Result<Duration, String> {
    time_if(
        text,
        |duration| duration.as_secs() > 0 && duration.subsec_nanos() == 0,
        "it must be whole seconds, and not 0",
    )
}

fn time_if(text: &str, is_usable: impl Fn(&Duration) -> bool, otherwise: &str) -> Result<Duration, String> {
    Some(any_time(text)?).filter(is_usable).ok_or_else(|| otherwise.to_owned())
}
