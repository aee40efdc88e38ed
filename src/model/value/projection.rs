//! Which parts of an object to keep.

use std::{collections::BTreeSet, fmt};

use smol_str::SmolStr;

use super::Value;

/// A wildcard stands for a list and for a map, and so doubles the tree. Past this many, all below is kept.
const MAX_WILDCARDS: usize = 5;

/// How much of a value is needed, from least to most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Keep {
    #[default]
    Nothing,
    /// That it is there, and its type.
    Shape,
    /// Its value if it is a scalar, and otherwise its shape.
    Scalar,
    /// Enough to tell whether it changed.
    Digest,
    Whole,
}

/// One step of a path into an object.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Segment {
    Field(SmolStr),
    /// Every element of a list.
    Elements,
    /// Every element of a list, or every value of a map.
    Each,
}

impl Segment {
    /// What follows it in those of `paths` that start with it.
    pub fn rests<'p>(&self, paths: &[&'p [Self]]) -> Vec<&'p [Self]> {
        paths.iter().filter_map(|path| path.strip_prefix(std::slice::from_ref(self))).collect()
    }
}

/// A path such as `spec.resources[*].name`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct FieldPath(pub Vec<Segment>);

impl FieldPath {
    pub fn of<K: Into<SmolStr>>(fields: impl IntoIterator<Item = K>) -> Self {
        Self(fields.into_iter().map(|field| Segment::Field(field.into())).collect())
    }

    pub fn then(&self, segment: Segment) -> Self {
        Self(self.0.iter().cloned().chain([segment]).collect())
    }

    /// The values at this path in `object` that are not absent.
    pub fn values<'a>(&self, object: &'a Value) -> Vec<&'a Value> {
        let mut values = vec![object];
        for segment in &self.0 {
            match segment {
                Segment::Field(key) => values.iter_mut().for_each(|value| *value = value.field(key)),
                Segment::Elements => values = values.into_iter().flat_map(Value::items).collect(),
                Segment::Each => {
                    let children =
                        |value: &'a Value| value.items().iter().chain(value.entries().iter().map(|(_, child)| child));
                    values = values.into_iter().flat_map(children).collect();
                }
            }
        }
        values.retain(|value| !value.is_absent());
        values
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, segment) in self.0.iter().enumerate() {
            match segment {
                Segment::Field(key) if is_identifier(key) => write!(f, "{}{key}", if index == 0 { "" } else { "." })?,
                Segment::Field(key) => write!(f, "[{key:?}]")?,
                Segment::Elements | Segment::Each => f.write_str("[*]")?,
            }
        }
        Ok(())
    }
}

pub(crate) fn is_identifier(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// A tree of needs. Where a child is not given, the parent's `keep` says what is needed of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Projection {
    pub(super) keep: Keep,
    /// In the order of their names.
    pub(super) fields: Vec<(SmolStr, Projection)>,
    /// The fields of a map that are not named.
    pub(super) others: Option<Box<Projection>>,
    /// The elements of a list.
    elements: Option<Box<Projection>>,
    /// At the root: a field that is `null` stays. To a rule it is missing, but a Rust type can tell the two apart.
    pub keeps_nulls: bool,
}

impl Projection {
    pub const WHOLE: Self = Self::leaf(Keep::Whole);

    pub const fn leaf(keep: Keep) -> Self {
        Self { keep, fields: Vec::new(), others: None, elements: None, keeps_nulls: false }
    }

    /// A digest of everything but the `ignored` paths.
    pub fn all_but(ignored: &[&[Segment]]) -> Self {
        if ignored.iter().any(|path| path.is_empty()) {
            return Self::default();
        }
        let mut all = Self::leaf(Keep::Digest);
        for segment in ignored.iter().map(|path| &path[0]).collect::<BTreeSet<_>>() {
            let child = if let Segment::Field(key) = segment { all.child_mut(key) } else { all.elements_mut() };
            *child = Self::all_but(&segment.rests(ignored));
        }
        all
    }

    pub fn add(&mut self, path: &FieldPath, keep: Keep) {
        self.add_below(&path.0, keep, MAX_WILDCARDS);
    }

    fn add_below(&mut self, path: &[Segment], keep: Keep, wildcards: usize) {
        let Some((segment, rest)) = path.split_first() else { return self.merge(&Self::leaf(keep)) };
        self.keep = self.keep.max(Keep::Shape);
        match segment {
            Segment::Field(key) => self.child_mut(key).add_below(rest, keep, wildcards),
            Segment::Elements => self.elements_mut().add_below(rest, keep, wildcards),
            Segment::Each if wildcards == 0 => self.merge(&Self::WHOLE),
            Segment::Each => {
                self.elements_mut();
                self.others_mut();
                for child in self.children_mut() {
                    child.add_below(rest, keep, wildcards - 1);
                }
            }
        }
    }

    /// Keeps nothing of the field at `path`.
    pub fn leave_out(&mut self, path: &[&str]) {
        *path.iter().fold(self, |node, key| node.child_mut(&(*key).into())) = Self::default();
    }

    /// Also keeps all that `other` keeps.
    pub fn merge(&mut self, other: &Self) {
        for (key, _) in &other.fields {
            self.child_mut(key);
        }
        for (key, child) in &mut self.fields {
            child.merge(other.child(key));
        }
        if self.others.is_some() || other.others.is_some() {
            self.others_mut().merge(other.others());
        }
        if self.elements.is_some() || other.elements.is_some() {
            self.elements_mut().merge(other.elements());
        }
        self.keep = match (self.keep.min(other.keep), self.keep.max(other.keep)) {
            // A digest in place of a string would not do for the one who needs the string. Inside a map or a list it does.
            (Keep::Scalar, Keep::Digest) => {
                self.keep = Keep::Digest;
                self.others_mut();
                self.elements_mut();
                Keep::Whole
            }
            (_, most) => most,
        };
    }

    /// Whether it already keeps all that `other` keeps.
    pub fn covers(&self, other: &Self) -> bool {
        let mut both = self.clone();
        both.merge(other);
        both == *self
    }

    /// Whether some field is needed by both.
    pub fn overlaps(&self, other: &Self) -> bool {
        if self.is_empty() || other.is_empty() {
            return false;
        }
        let mut named = self.fields.iter().chain(&other.fields);
        self.is_leaf()
            || other.is_leaf()
            || named.any(|(key, _)| self.child(key).overlaps(other.child(key)))
            || self.others().overlaps(other.others())
            || self.elements().overlaps(other.elements())
    }

    /// Keeps values where digests or shapes would do, for showing them to a person.
    pub fn without_digests(&mut self) {
        if self.keep == Keep::Digest || (self.is_leaf() && !self.is_empty()) {
            self.keep = Keep::Whole;
        } else if self.keep == Keep::Shape {
            self.keep = Keep::Scalar;
        }
        self.children_mut().for_each(Self::without_digests);
    }

    fn position(&self, key: &str) -> Result<usize, usize> {
        self.fields.binary_search_by(|(name, _)| name.as_str().cmp(key))
    }

    /// Whether the field is asked for by name, and not merely as one of all.
    pub fn has_named(&self, key: &str) -> bool {
        self.position(key).is_ok()
    }

    pub fn child(&self, key: &str) -> &Self {
        self.position(key).map_or_else(|_| self.others(), |index| &self.fields[index].1)
    }

    pub(super) fn others(&self) -> &Self {
        self.others.as_deref().unwrap_or(self.implied())
    }

    pub fn elements(&self) -> &Self {
        self.elements.as_deref().unwrap_or(self.implied())
    }

    fn implied(&self) -> &'static Self {
        static NOTHING: Projection = Projection::leaf(Keep::Nothing);
        static DIGEST: Projection = Projection::leaf(Keep::Digest);
        static WHOLE: Projection = Projection::WHOLE;
        match self.keep {
            Keep::Nothing | Keep::Shape | Keep::Scalar => &NOTHING,
            Keep::Digest => &DIGEST,
            Keep::Whole => &WHOLE,
        }
    }

    fn child_mut(&mut self, key: &SmolStr) -> &mut Self {
        let index = self.position(key).unwrap_or_else(|index| {
            self.fields.insert(index, (key.clone(), self.others().clone()));
            index
        });
        &mut self.fields[index].1
    }

    fn others_mut(&mut self) -> &mut Self {
        let implied = self.implied();
        self.others.get_or_insert_with(|| Box::new(implied.clone()))
    }

    fn elements_mut(&mut self) -> &mut Self {
        let implied = self.implied();
        self.elements.get_or_insert_with(|| Box::new(implied.clone()))
    }

    fn children_mut(&mut self) -> impl Iterator<Item = &mut Self> {
        self.fields
            .iter_mut()
            .map(|(_, child)| child)
            .chain(self.others.as_deref_mut())
            .chain(self.elements.as_deref_mut())
    }

    pub(super) fn is_leaf(&self) -> bool {
        self.fields.is_empty() && self.others.is_none() && self.elements.is_none()
    }

    pub fn is_empty(&self) -> bool {
        self.keep == Keep::Nothing
    }

    /// Whether a digest would not do for a text in this place.
    #[cfg(feature = "cli")]
    pub fn needs_text(&self) -> bool {
        matches!(self.keep, Keep::Scalar | Keep::Whole)
    }

    /// Whether it needs no field but these.
    pub fn stays_within(&self, keys: &[&str]) -> bool {
        self.others().is_empty()
            && self.fields.iter().all(|(key, child)| child.is_empty() || keys.contains(&key.as_str()))
    }

    /// Whether an object's key alone answers every need.
    pub fn needs_only_identity(&self) -> bool {
        self.stays_within(&["kind", "metadata"]) && self.child("metadata").stays_within(&["name", "namespace"])
    }

    /// Whether it needs any of the places where a Secret holds its values.
    pub fn touches_secret_values(&self) -> bool {
        SECRET_VALUE_PATHS.iter().any(|path| !path.iter().fold(self, |node, key| node.child(key)).is_empty())
    }

    /// Every field name that it mentions.
    pub fn names(&self) -> Vec<SmolStr> {
        let named = self.fields.iter().flat_map(|(key, child)| child.names().into_iter().chain([key.clone()]));
        named.chain(self.others.iter().chain(&self.elements).flat_map(|child| child.names())).collect()
    }

    /// `value` less the fields that are not needed. It makes no digests, and keeps the ones that it finds.
    pub fn trim(&self, value: &Value) -> Value {
        match value {
            _ if self.keep == Keep::Nothing => Value::Absent,
            _ if self.keep >= Keep::Digest => value.clone(),
            Value::List(items) => Value::list(items.iter().map(|item| self.elements().trim(item))),
            Value::Map(map) => {
                let trimmed = map.entries().iter().map(|(key, child)| (key.clone(), self.child(key).trim(child)));
                Value::map(trimmed.filter(|(_, child)| !child.is_absent()))
            }
            _ => value.clone(),
        }
    }
}

/// Where a Secret holds its values. `kubectl apply` copies them into an annotation.
pub(crate) const SECRET_VALUE_PATHS: [&[&str]; 3] =
    [&["data"], &["stringData"], &["metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration"]];
