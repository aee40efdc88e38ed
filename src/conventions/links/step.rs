//! A link, written as the mapper step that follows it.

use std::fmt;

use crate::{
    diagnostic::text::printable,
    model::{
        group_kind::GroupKind,
        value::projection::{FieldPath, Segment},
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Direction {
    /// From the object that is named to those that name it.
    Backward,
    Forward,
}

/// It displays as it is written in a file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LinkStep<'k, K = GroupKind> {
    /// Of the objects that it gives.
    pub kind: &'k K,
    pub direction: Direction,
    /// Where the owner reference, the label, the reference, the name or the selector is.
    pub path: FieldPath,
}

impl<K: fmt::Display> fmt::Display for LinkStep<'_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, direction, path } = self;
        let from = scalar(&expression_for(path).unwrap_or_default());
        let in_metadata = |name: &str| path.0.starts_with(&FieldPath::of(["metadata", name]).0);
        let is_selector = *path == FieldPath::of(["spec", "selector"]);
        match (direction, path.0.last()) {
            (Direction::Forward, _) if in_metadata("ownerReferences") => write!(f, "owner: {{kind: {kind}}}"),
            (Direction::Backward, _) if in_metadata("ownerReferences") => write!(f, "children: {{kind: {kind}}}"),
            (Direction::Forward, _) if is_selector => write!(f, "selects: {{kind: {kind}, selector: {path}}}"),
            (Direction::Backward, _) if is_selector => write!(f, "selectedBy: {{kind: {kind}, selector: {path}}}"),
            (Direction::Forward, _) => write!(f, "ref: {{kind: {kind}, from: {from}}}"),
            (Direction::Backward, Some(Segment::Field(key))) if in_metadata("labels") => {
                write!(f, "lookup: {{kind: {kind}, labels: {{{}: object.metadata.name}}}}", scalar(key))
            }
            (Direction::Backward, _) => write!(f, "referencedBy: {{kind: {kind}, from: {from}}}"),
        }
    }
}

/// The expression that reads `path` of `object`, if that goes through at most one list.
pub(crate) fn expression_for(path: &FieldPath) -> Option<String> {
    let under = |root: &str, fields: &[Segment]| {
        FieldPath([Segment::Field(root.into())].into_iter().chain(fields.iter().cloned()).collect()).to_string()
    };
    match path.0.split(|segment| !matches!(segment, Segment::Field(_))).collect::<Vec<_>>()[..] {
        [[Segment::Field(top), Segment::Field(map), Segment::Field(key)]] if top == "metadata" && map == "labels" => {
            Some(format!("label({key:?})"))
        }
        [fields] | [fields, []] => Some(under("object", fields)),
        [list, fields] => Some(format!("{}.map(x, {})", under("object", list), under("x", fields))),
        _ => None,
    }
}

/// `text` as a YAML string that may also stand inside `{...}`.
pub(crate) fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "./_-()\"".contains(c))
        && !text.eq_ignore_ascii_case("null");
    if is_plain { text.to_owned() } else { format!("'{}'", printable(text).replace('\'', "''")) }
}
