//! Which of the texts in an object the rules read, and how closely.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, Hash},
};

use fnv::FnvBuildHasher;
use smol_str::SmolStr;

use crate::{
    engine::plan::{Plan, PlanOptions},
    language::{
        expr::node::{Node, Op},
        rules::{Quantifier, RuleOrWait},
        step::Action,
    },
    model::{
        group_kind::GroupKind,
        value::{
            Value,
            projection::{FieldPath, Keep, Projection, Segment},
        },
    },
};

pub(crate) struct RuleReads {
    /// What is read of each kind or pattern.
    kinds: Vec<(GroupKind, Projection)>,
    /// What is read of any kind, other than to compare it with a constant or with its earlier states.
    beyond_comparing: Projection,
    /// Every text that is written in the rules.
    constants: BTreeSet<SmolStr>,
    /// Rules with the same fingerprint compare the same fields with the same constants. It is too short to tell them.
    pub fingerprint: u16,
}

impl RuleReads {
    pub fn new(rules: &[RuleOrWait]) -> Self {
        let watches = Plan::new(rules, PlanOptions::default()).watches;
        let mut kinds: Vec<_> = watches.into_iter().map(|watch| (watch.kind.kind, watch.projection)).collect();
        let mut beyond_comparing = Projection::default();
        let mut constants = BTreeSet::new();
        for rule in rules {
            if let Some(waits_for) = rule.as_rule().and_then(|rule| rule.waits_for.as_ref()) {
                kinds.push((rule.watched.named.kind.clone(), waits_for.reads().object));
            }
            let is_only_watched = |expr: &Node| {
                let mut tests = rule.as_wait().into_iter().flat_map(|wait| &wait.needs).map(|need| &need.test);
                tests.any(|test| test.quantifier == Quantifier::Reads && std::ptr::eq(&*test.expr, expr))
            };
            for expr in rule.expressions() {
                let result = if is_only_watched(expr) { Keep::Shape } else { Keep::Whole };
                beyond_comparing.merge(&expr.reads_beyond_comparing(result).of_one_object());
                collect_constants(expr, &mut constants);
            }
            for path in rule.steps().iter().flat_map(|step| paths_of(&step.action)) {
                beyond_comparing.add(path, Keep::Whole);
            }
        }
        let fingerprint = fingerprint((&kinds, &constants));
        Self { kinds, beyond_comparing, constants, fingerprint }
    }

    pub fn of_kind(&self, kind: &GroupKind) -> Projection {
        let mut all = Projection::default();
        for (_, read) in self.kinds.iter().filter(|(named, _)| named.matches(kind)) {
            all.merge(read);
        }
        all
    }

    /// The root of an object, of which `of_kind` is read.
    pub fn root<'r>(&'r self, of_kind: &'r Projection) -> Reading<'r> {
        Reading { read: of_kind, beyond_comparing: &self.beyond_comparing }
    }

    pub fn has_constant(&self, text: &str) -> bool {
        self.constants.contains(text)
    }
}

/// What is read of one place in an object, and of what is below it.
#[derive(Clone, Copy)]
pub(crate) struct Reading<'r> {
    read: &'r Projection,
    beyond_comparing: &'r Projection,
}

/// How a text is read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TextUse {
    /// At most whether it is there, or has changed.
    Unread,
    /// Also whether it equals a constant of the rules.
    Compared,
    Content,
}

impl<'r> Reading<'r> {
    pub fn of(read: &'r Projection) -> Self {
        Self { read, beyond_comparing: read }
    }

    pub fn field(self, key: &str) -> Self {
        Self { read: self.read.child(key), beyond_comparing: self.beyond_comparing.child(key) }
    }

    pub fn elements(self) -> Self {
        Self { read: self.read.elements(), beyond_comparing: self.beyond_comparing.elements() }
    }

    pub fn text_use(self) -> TextUse {
        if !self.read.needs_text() {
            TextUse::Unread
        } else if self.beyond_comparing.needs_text() {
            TextUse::Content
        } else {
            TextUse::Compared
        }
    }

    /// The path of the first text in `value` that is `wanted`.
    pub fn find(self, value: &Value, wanted: &impl Fn(&str, TextUse) -> bool) -> Option<FieldPath> {
        if self.read.is_empty() {
            return None;
        }
        if let Value::Text(text) = value {
            return wanted(text, self.text_use()).then(FieldPath::default);
        }
        let in_item = |item| Some((Segment::Elements, self.elements().find(item, wanted)?));
        let in_entry = |(key, child): &(SmolStr, Value)| {
            self.field(key).find(child, wanted).map(|path| (Segment::Field(key.clone()), path))
        };
        let (first, mut path) =
            value.items().iter().find_map(in_item).or_else(|| value.entries().iter().find_map(in_entry))?;
        path.0.insert(0, first);
        Some(path)
    }
}

/// The fields that a step reads without an expression.
fn paths_of(action: &Action) -> Vec<&FieldPath> {
    match action {
        Action::Lookup { terms, .. } => terms.iter().map(|term| &term.field.path).collect(),
        Action::SelectedBy { selector, .. } | Action::Selects { selector, .. } => vec![&selector.path],
        _ => Vec::new(),
    }
}

fn collect_constants(node: &Node, constants: &mut BTreeSet<SmolStr>) {
    match &node.op {
        Op::Literal(value) => collect_texts(value, constants),
        // The name of a field is no constant that a value is compared with.
        Op::Index { of, key, .. } if key.constant().is_some() => collect_constants(of, constants),
        op => op.children().into_iter().for_each(|child| collect_constants(child, constants)),
    }
}

fn collect_texts(value: &Value, texts: &mut BTreeSet<SmolStr>) {
    if let Value::Text(text) = value {
        texts.insert(text.clone());
    }
    for item in value.items() {
        collect_texts(item, texts);
    }
    for (key, child) in value.entries() {
        texts.insert(key.clone());
        collect_texts(child, texts);
    }
}

fn fingerprint(value: impl Hash) -> u16 {
    let [.., a, b, _, _] = FnvBuildHasher::default().hash_one(value).to_be_bytes();
    u16::from_be_bytes([a, b])
}
