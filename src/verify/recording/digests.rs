//! The digests that stand for texts in a saved file, and the warning for rules that need those texts.

use std::cell::OnceCell;

use hashbrown::{HashMap, HashSet};

use super::reads::{Reading, RuleReads, TextUse};
use crate::{
    diagnostic::text::printable,
    language::rules::RuleOrWait,
    model::{
        group_kind::GroupKind,
        value::{Value, projection::Projection},
    },
};

const PREFIX: &str = "digest:";
const HASH_DIGITS: usize = 16;

/// The suffix tells a reader whether it has the rules for which the file was redacted.
pub(super) fn format(hash: u64, reads: &RuleReads) -> String {
    format!("{PREFIX}{hash:016x}-{:04x}", reads.fingerprint)
}

/// What follows the hash, if `text` is a digest. That may be nothing.
fn suffix(text: &str) -> Option<&str> {
    let (hash, suffix) = text.strip_prefix(PREFIX)?.split_at_checked(HASH_DIGITS)?;
    let is_digest = hash.bytes().all(|byte| byte.is_ascii_hexdigit()) && (suffix.is_empty() || suffix.starts_with('-'));
    is_digest.then_some(suffix)
}

/// Whether there is a digest anywhere in `value`.
pub(crate) fn has_digest(value: &Value) -> bool {
    match value {
        Value::Text(text) => suffix(text).is_some(),
        Value::List(items) => items.iter().any(has_digest),
        Value::Map(map) => map.entries().iter().any(|(_, child)| has_digest(child)),
        _ => false,
    }
}

/// Whether `value` has a digest where `read` needs the text.
pub(crate) fn reads_a_digest(read: &Projection, value: &Value) -> bool {
    Reading::of(read).find(value, &|text, text_use| text_use != TextUse::Unread && suffix(text).is_some()).is_some()
}

/// Finds the digests on which rules may come to another answer than on the texts.
pub(crate) struct DigestCheck {
    rules: Vec<RuleOrWait>,
    /// Most files have no digest, and never need it.
    reads: OnceCell<RuleReads>,
    of_kinds: HashMap<GroupKind, Projection>,
    warned: HashSet<GroupKind>,
}

impl DigestCheck {
    pub fn new(rules: &[RuleOrWait]) -> Self {
        Self { rules: rules.to_vec(), reads: OnceCell::new(), of_kinds: HashMap::new(), warned: HashSet::new() }
    }

    /// It gives at most one for each kind.
    pub fn warning(&mut self, kind: &GroupKind, object: &Value) -> Option<String> {
        if self.warned.contains(kind) {
            return None;
        }
        let reads = self.reads.get_or_init(|| RuleReads::new(&self.rules));
        let of_kind = self.of_kinds.entry(kind.clone()).or_insert_with(|| reads.of_kind(kind));
        let is_ours = |suffix: &str| u16::from_str_radix(suffix.trim_start_matches('-'), 16) == Ok(reads.fingerprint);
        let misleads = |text: &str, text_use| match text_use {
            TextUse::Unread => false,
            TextUse::Compared => suffix(text).is_some_and(|suffix| !is_ours(suffix)),
            TextUse::Content => suffix(text).is_some(),
        };
        let path = reads.root(of_kind).find(object, &misleads)?;
        self.warned.insert(kind.clone());
        let flag = if kind.is_secret() {
            "`--include-secret-values` saves a Secret's values"
        } else {
            "save it with these rules, or with `--whole-objects`"
        };
        Some(format!(
            "the rules read `{}` of a {kind}, and the file has only a digest of it, so their answers may differ from those on the cluster: {flag}",
            printable(&path.to_string())
        ))
    }
}
