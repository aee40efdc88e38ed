//! API versions that are older than any which the packs know.

use hashbrown::HashMap;
use kube::core::Version;
use smol_str::SmolStr;

use crate::{
    language::{
        expr::node::{Node, Op},
        rules::RuleOrWait,
    },
    model::value::Value,
};

/// The texts that are written in an expression.
pub(super) fn constants<'e>(node: &'e Node, found: &mut Vec<&'e str>) {
    if let Op::Literal(value) = &node.op {
        found.extend([value].into_iter().chain(value.items()).map(Value::as_str).filter(|text| !text.is_empty()));
    }
    for child in node.op.children() {
        constants(child, found);
    }
}

/// A pack that tells the versions of a group apart names the oldest that it knows.
pub(super) struct OldestVersions(HashMap<SmolStr, SmolStr>);

impl OldestVersions {
    pub fn of(waits: &[RuleOrWait]) -> Self {
        let mut texts = Vec::new();
        for expression in waits.iter().filter(|wait| wait.is_in_pack()).flat_map(RuleOrWait::expressions) {
            constants(expression, &mut texts);
        }
        let mut oldest = Self(HashMap::new());
        for (group, version) in texts.into_iter().filter_map(|text| text.split_once('/')) {
            let is_version = !matches!(Version::parse(version), Version::Nonconformant(_));
            if is_version && oldest.0.get(group).is_none_or(|known| is_older(version, known)) {
                oldest.0.insert(group.into(), version.into());
            }
        }
        oldest
    }

    pub fn is_too_old(&self, api_version: &str) -> bool {
        let (group, version) = api_version.split_once('/').unwrap_or_default();
        self.0.get(group).is_some_and(|oldest| is_older(version, oldest))
    }
}

fn is_older(version: &str, other: &str) -> bool {
    Version::parse(version).generation() < Version::parse(other).generation()
}
