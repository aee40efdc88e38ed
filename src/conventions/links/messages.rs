//! The objects that a condition or an Event names.

use super::{How, KindHint, Link};
use crate::model::{selector::is_dns_name, value::projection::FieldPath};

/// A longer message is a log or a diff.
const MAX_WORDS: usize = 400;
const NOT_FOUND: [&str; 7] = [
    "not found",
    "does not exist",
    "doesn't exist",
    "is not found",
    "was not found",
    "cannot be found",
    "could not be found",
];

/// What a message says of the object that it names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Claim {
    /// Two words in a row could be a kind and a name.
    Possible,
    /// It is plainly named, as in `Deployment/shop/api` or `secret "db"`.
    Named,
    NotFound,
    /// It stands in the way, however well it looks, as a quota does.
    Obstructs,
    /// The same, of the configuration that has the webhook of this name.
    WebhookFails,
    /// Objects of this resource are left in a Namespace that is being deleted. The link has no name.
    Remain,
}

/// Whether a message says that anything is not there.
pub(crate) fn misses_something(message: &str) -> bool {
    NOT_FOUND.iter().any(|phrase| message.contains(phrase))
}

/// The runs of characters in a message that could be a name or a kind.
pub(crate) fn names_in(message: &str) -> impl Iterator<Item = &str> {
    let runs = message.split(|c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '.');
    runs.map(|run| run.trim_end_matches('.')).filter(|run| !run.is_empty()).take(MAX_WORDS)
}

pub(crate) fn links(message: &str) -> Vec<Link> {
    let written: Vec<_> = message.split_whitespace().take(MAX_WORDS).collect();
    let bare: Vec<_> = written.iter().map(|word| word.trim_matches(|c: char| !c.is_ascii_alphanumeric())).collect();
    let mut links = Vec::new();
    let mut add = |claim, kind, path: &str| {
        let (namespace, name) = path.split_once('/').unwrap_or(("", path));
        if (is_dns_name(name) || claim == Claim::Remain) && (namespace.is_empty() || is_dns_name(namespace)) {
            let (namespace, name) = (namespace.into(), name.into());
            links.push(Link { how: How::Message(claim), path: FieldPath::default(), kind, namespace, name });
        }
    };
    for (index, word) in bare.iter().enumerate() {
        let after = &bare[index + 1..];
        let is_missing = NOT_FOUND
            .iter()
            .any(|phrase| phrase.split(' ').enumerate().all(|(offset, wanted)| after.get(offset) == Some(&wanted)));
        let claim = if is_missing { Claim::NotFound } else { Claim::Named };
        match (&bare[..index], after) {
            ([.., "exceeded", "quota"], _) => add(Claim::Obstructs, KindHint::exactly("", "ResourceQuota"), word),
            ([.., "calling", "webhook"], _) => add(Claim::WebhookFails, KindHint::Any, word),
            ([.., "find", "key", _, "in", kind], _) => add(Claim::Obstructs, KindHint::exactly("", kind), word),
            (_, ["has", _, "resource", "instances", ..]) => add(Claim::Remain, kind_named(word), ""),
            ([.., kind], _) if could_be_kind(kind) => {
                let is_plain = word.contains('/') || written[index].contains(['"', '\'', '`']);
                add(if is_plain { claim } else { Claim::Possible }, kind_named(kind), word);
            }
            _ => {}
        }
        if let Some((kind, path)) = word.split_once('/').filter(|(kind, _)| could_be_kind(kind)) {
            add(claim, kind_named(kind), path);
        }
    }
    links
}

/// Without a subresource, and without what is left of "pod(s)".
fn plain(word: &str) -> String {
    word.trim_end_matches("(s").replace("/scale", "")
}

fn could_be_kind(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphabetic())
        && plain(word).chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c))
}

/// From `secret`, `Issuer.cert-manager.io` or `deployments/scale.apps`.
fn kind_named(word: &str) -> KindHint {
    let word = plain(word);
    match word.split_once('.') {
        Some((kind, group)) => KindHint::exactly(group, kind),
        None => KindHint::Given { kind: word.into(), group: None },
    }
}
