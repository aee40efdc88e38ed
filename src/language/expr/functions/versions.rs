//! The API server's functions of semantic versions.

use semver::{BuildMetadata, Version};

use super::operands::{is_unset, text};
use crate::model::value::{Value, opaque::Opaque};

/// So that comparing two versions has a fixed cost.
const MAX_BYTES: usize = 256;

/// Drops a leading `v` and leading zeros, and fills in a missing minor or patch.
fn normalized(text: &str) -> String {
    let trimmed = |part| {
        let rest = str::trim_start_matches(part, '0');
        let needs_a_zero = rest.len() < part.len() && !rest.starts_with(|c: char| c.is_ascii_digit());
        &part[part.len() - rest.len() - usize::from(needs_a_zero)..]
    };
    let mut parts: Vec<_> = text.strip_prefix('v').unwrap_or(text).splitn(3, '.').map(trimmed).collect();
    parts.resize(3, "0");
    parts.join(".")
}

/// The outer `None` is for arguments of the wrong types.
#[expect(clippy::option_option)]
fn written(args: &[Value]) -> Option<Option<Version>> {
    let text = text(&args[0])?;
    Some(match args.get(1) {
        Some(Value::Bool(true)) => Version::parse(&normalized(text)).ok(),
        None | Some(Value::Bool(false) | Value::Absent) => Version::parse(text).ok(),
        _ => return None,
    })
}

pub(super) fn parse(args: &[Value]) -> Option<Value> {
    if is_unset(&args[0]) {
        return Some(Value::Absent);
    }
    let version = written(args)?.filter(|_| args[0].as_str().len() <= MAX_BYTES)?;
    Some(Opaque::Semver(Version { build: BuildMetadata::EMPTY, ..version }).into())
}

pub(super) fn is_semver(args: &[Value]) -> Option<Value> {
    Some(Value::Bool(written(args)?.is_some()))
}

pub(super) fn part(args: &[Value], of: fn(&Version) -> u64) -> Option<Value> {
    match args[0].opaque() {
        Some(Opaque::Semver(version)) => of(version).try_into().ok().map(Value::Int),
        _ => args[0].is_absent().then_some(Value::Int(0)),
    }
}
