//! Phrases that findings, notes and `--target` share.

use super::{coverage::Unread, judge::Unseen};
use crate::{diagnostic::text::printable, model::kind::ObjectKey};

/// "Machine a", as one speaks of an object whose namespace is clear.
pub(super) fn named(object: &ObjectKey) -> String {
    format!("{} {}", object.kind(), object.name())
}

pub(super) fn listed(names: impl ExactSizeIterator<Item = impl AsRef<str>>, most: usize) -> String {
    // One more name takes no more room than "and 1 more".
    let most = if names.len().saturating_sub(1) == most { most + 1 } else { most };
    let more = names.len().saturating_sub(most);
    let shown: Vec<_> = names.take(most).map(|name| printable(name.as_ref()).into_owned()).collect();
    if more == 0 { shown.join(", ") } else { format!("{} and {more} more", shown.join(", ")) }
}

/// People paste commands, so no name in one may hold shell syntax.
pub(super) fn shell_word(text: &str) -> &str {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-._:".contains(c)) && !text.starts_with('-');
    if is_plain { text } else { "NAME" }
}

pub(super) fn namespace_flag(object: &ObjectKey) -> String {
    object.namespace().map(|namespace| format!(" -n {}", shell_word(namespace))).unwrap_or_default()
}

/// The arguments by which kubectl finds `object`, or all of its kind.
pub(super) fn for_kubectl(object: &ObjectKey) -> String {
    let name = if object.name.is_empty() { String::new() } else { format!(" {}", shell_word(&object.name)) };
    format!("{}{name}{}", shell_word(&object.kind.to_string().to_lowercase()), namespace_flag(object))
}

pub(super) fn in_namespace(object: &ObjectKey) -> String {
    object.namespace().map(|namespace| format!(" in namespace {namespace}")).unwrap_or_default()
}

pub(super) fn why_unread(object: &ObjectKey, unread: &Unread) -> String {
    let kind = object.kind();
    let place = in_namespace(object);
    match unread {
        Unread::NotInInput => format!("the input has no {kind}{place}"),
        Unread::Forbidden => format!("listing {}{place} is forbidden", object.kind),
        Unread::Failed(cause) => format!("listing {}{place} failed: {cause}", object.kind),
    }
}

pub(super) fn how_to_supply(object: &ObjectKey, unread: &Unread) -> String {
    let kind = ObjectKey::new(&object.kind, object.namespace.clone(), "");
    match unread {
        // Nobody should be told to put Secrets into a file.
        Unread::NotInInput if object.kind.is_secret() => {
            format!("Look with `kubectl get {}`, or run `kubewake doctor` on the cluster.", for_kubectl(object))
        }
        Unread::NotInInput => format!(
            "Add the output of `kubectl get {} -o yaml` to the input. If that lists nothing, this is what is missing.",
            for_kubectl(&kind)
        ),
        Unread::Forbidden => format!("Run this as a user who may `list` {}{}.", kind.kind, in_namespace(&kind)),
        Unread::Failed(_) => format!("See whether `kubectl get {}` works.", for_kubectl(&kind)),
    }
}

/// Completes "It needs ...".
pub(super) fn describe_unseen(unseen: &Unseen) -> String {
    match unseen {
        Unseen::Kind { object, unread } if object.name.is_empty() => {
            format!("objects of the kind {}, but {}", object.kind(), why_unread(object, unread))
        }
        Unseen::Kind { object, unread } => format!("{}, but {}", named(object), why_unread(object, unread)),
        Unseen::LeftOut(object) => format!("{}, which is absent or was left out of the input", named(object)),
        Unseen::Cluster { of, kind, entry } => {
            let why = match entry {
                None => "which is not up yet".to_owned(),
                Some((_, Unread::NotInInput)) => "which `doctor` enters only with `--read-secrets`".to_owned(),
                Some((_, Unread::Forbidden)) => "where listing those is forbidden".to_owned(),
                Some((_, Unread::Failed(cause))) => format!("which could not be read: {cause}"),
            };
            format!("a {kind} inside {}, {why}", named(of))
        }
        Unseen::Failure(failure) => format!("what cannot be evaluated: {failure}"),
    }
}
