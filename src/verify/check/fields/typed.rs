//! What the schemas say of an expression's value.

use std::sync::Arc;

use crate::{
    diagnostic::text::did_you_mean,
    language::expr::node::Type,
    model::{
        group_kind::GroupKind,
        kind::KindRef,
        value::projection::{FieldPath, Segment},
    },
    verify::check::{
        finding::Code,
        schema::{Catalog, shape::Shape},
    },
};

/// A value with more possible origins than this is taken to be anything.
const MAX_CHOICES: usize = 16;
const MAX_LISTED_FIELDS: usize = 12;

#[derive(Clone, Debug)]
pub(super) enum Typed {
    /// A fault has been found in it, so nothing more is said of it.
    Faulty,
    /// Computed, and of this type.
    Plain(Type),
    Field(Field),
    ListOf(Arc<Typed>),
    Either(Vec<Typed>),
}

/// A part of an object.
#[derive(Clone, Debug)]
pub(super) struct Field {
    pub kind: KindRef,
    pub path: FieldPath,
    pub shape: Arc<Shape>,
    /// The kind is one of those that a pattern stands for.
    pub is_one_of_many: bool,
}

/// A mistake that has no place yet.
pub(super) struct Complaint {
    pub code: Code,
    pub message: String,
    pub help: Vec<String>,
}

impl Complaint {
    pub fn of_type(message: String) -> Self {
        Self { code: Code::WrongType, message, help: Vec::new() }
    }

    pub fn of_typo(message: String, meant: &str) -> Self {
        Self { code: Code::LikelyTypo, message, help: vec![format!("did you mean `{meant}`?")] }
    }
}

impl Typed {
    pub const ANY: Self = Self::Plain(Type::Any);

    pub fn either(all: impl IntoIterator<Item = Self>) -> Self {
        let mut choices: Vec<_> = all.into_iter().flat_map(|typed| typed.choices().to_vec()).collect();
        match choices.len() {
            _ if choices.iter().any(Self::is_faulty) => Self::Faulty,
            1 => choices.remove(0),
            0..=MAX_CHOICES => Self::Either(choices),
            _ => Self::ANY,
        }
    }

    pub fn list_of(element: Self) -> Self {
        Self::ListOf(Arc::new(element))
    }

    pub fn choices(&self) -> &[Self] {
        if let Self::Either(choices) = self { choices } else { std::slice::from_ref(self) }
    }

    /// The one field that it is. The same field of the kinds of a pattern counts as one, of all kinds of their group.
    pub fn one_field(&self) -> Option<Field> {
        let Self::Field(first) = self.choices().first()? else { return None };
        let is_same = |other: &Self| matches!(other, Self::Field(other) if other.path == first.path && other.kind.kind.group() == first.kind.kind.group());
        let mut field = Some(first.clone()).filter(|_| self.choices().iter().all(is_same))?;
        if field.is_one_of_many {
            field.kind = KindRef { kind: GroupKind::new(field.kind.kind.group(), "*"), version: None };
        }
        Some(field)
    }

    pub fn is_faulty(&self) -> bool {
        matches!(self, Self::Faulty)
    }

    /// Its type, if there is only one that it can have.
    pub fn yields(&self) -> Type {
        match self {
            Self::Faulty => Type::Any,
            Self::Plain(plain) => *plain,
            Self::Field(field) => field.shape.yields(),
            Self::ListOf(_) => Type::List,
            Self::Either(choices) => {
                choices.iter().map(Self::yields).reduce(|a, b| if a == b { a } else { Type::Any }).unwrap_or(Type::Any)
            }
        }
    }

    /// What is under `segment`, if that can be there in any of its choices.
    pub fn child(&self, segment: &Segment) -> Option<Self> {
        match (self, segment) {
            (Self::Faulty, _) => Some(Self::Faulty),
            (Self::Field(Field { kind, path, shape, is_one_of_many }), _) => Some(Self::Field(Field {
                is_one_of_many: *is_one_of_many,
                shape: shape.child(segment)?,
                kind: kind.clone(),
                path: path.then(segment.clone()),
            })),
            (Self::ListOf(element), Segment::Elements | Segment::Each) => Some((**element).clone()),
            (Self::Plain(Type::Any), _)
            | (Self::Plain(Type::Map), Segment::Field(_) | Segment::Each)
            | (Self::Plain(Type::List), Segment::Elements | Segment::Each) => Some(Self::ANY),
            (Self::Either(choices), _) => {
                let children: Vec<_> = choices.iter().filter_map(|choice| choice.child(segment)).collect();
                (choices.is_empty() || !children.is_empty()).then(|| Self::either(children))
            }
            _ => None,
        }
    }

    pub fn elements(&self) -> Self {
        self.child(&Segment::Elements).unwrap_or(Self::ANY)
    }

    /// Such as "`spec.paused` is a boolean". `code` stands for a value that is no field.
    pub fn described(&self, code: &dyn std::fmt::Display) -> String {
        match self {
            Self::Field(field) if !field.path.0.is_empty() => format!("`{}` is {}", field.path, self.yields().name()),
            _ => format!("`{code}` is {}", self.yields().name()),
        }
    }

    /// Why [`Self::child`] gave nothing.
    pub fn lacks(&self, segment: &Segment, catalog: &Catalog) -> Complaint {
        let field =
            self.choices().iter().find_map(|choice| if let Self::Field(field) = choice { Some(field) } else { None });
        let subject = field.map_or("this".to_owned(), |field| format!("`{}`", field.path));
        match (field, segment, self.yields()) {
            (Some(field), Segment::Field(name), Type::Map | Type::Any) => field.lacks(name, catalog),
            (_, Segment::Field(name), Type::List) => Complaint {
                help: vec![format!(
                    "read it from the elements: `.map(x, x.{name})` or `.exists(x, ...)`, or `[*].{name}` in a path"
                )],
                ..Complaint::of_type(format!("{subject} is a list, and has no field `{name}`"))
            },
            (_, Segment::Field(name), other) => {
                Complaint::of_type(format!("{subject} is {}, and has no field `{name}`", other.name()))
            }
            (_, _, other) => Complaint::of_type(format!("{subject} is {}, and has no elements", other.name())),
        }
    }
}

impl Field {
    pub fn is_metadata(&self) -> bool {
        self.path.0.first() == Some(&Segment::Field("metadata".into()))
    }

    fn lacks(&self, name: &str, catalog: &Catalog) -> Complaint {
        let path = self.path.then(Segment::Field(name.into()));
        let message = format!("`{}` has no field `{path}`", self.kind);
        let in_version =
            |version: &smol_str::SmolStr| KindRef { kind: self.kind.kind.clone(), version: Some(version.clone()) };
        let mut others = catalog.versions(&self.kind.kind);
        others.retain(|version| {
            catalog.is_given(&in_version(version)) && catalog.shape(&in_version(version)).at(&path).is_some()
        });
        if let Some(other) = others.first() {
            let help = vec![
                format!("it exists only in {}", others.join(" and ")),
                format!(
                    "name `{}` in the rule, or read it only where `object.apiVersion == \"{}\"`",
                    in_version(other),
                    self.kind.kind.api_version(other)
                ),
            ];
            return Complaint { code: Code::FieldOfOtherVersion, message, help };
        }
        let names = self.shape.field_names();
        let longer = || names.iter().find(|sibling| sibling.to_lowercase().ends_with(&name.to_lowercase()));
        let help = did_you_mean(name, &names)
            .or_else(|| longer().map(|sibling| format!("did you mean `{sibling}`?")))
            .or_else(|| catalog.shape(&self.kind).locate(name).map(|found| format!("did you mean `{found}`?")))
            .unwrap_or_else(|| {
                let more = if names.len() > MAX_LISTED_FIELDS { ", ..." } else { "" };
                format!("the fields there are {}{more}", names[..names.len().min(MAX_LISTED_FIELDS)].join(", "))
            });
        Complaint { code: Code::UnknownField, message, help: vec![help] }
    }
}
