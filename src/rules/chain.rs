//! Written steps to runnable ones, with named mappers unfolded.

use std::sync::{Arc, LazyLock};

use regex::Regex;

use super::{
    file::{Expression, LookupEntry, StepEntry, Text},
    registry::{MapperDefinition, NamedMapper, Registry},
};
use crate::{
    diagnostic::{
        error::{Error, Place, Result, Source},
        text::did_you_mean,
    },
    expr::{
        definitions::is_private,
        lower::{Compiler, expect},
        node::{Expr, Op, Type, Uses},
        syntax::Snippet,
    },
    input::yaml::Located,
    mapper::step::{Action, Chain, Link, Step, Term, WrittenKind, WrittenPath},
    model::{group_kind::GroupKind, kind::KindRef, selector::is_label_key},
    value::{
        Value,
        projection::{FieldPath, Segment},
    },
};

/// The most steps in one rule, their deepest nesting, and the most in all rules, with named mappers unfolded.
const MAX_STEPS: usize = 1_000;
const MAX_NESTING: usize = 32;
const MAX_TOTAL_STEPS: usize = 200_000;

const STEP_KEYS: &str = "ref, referencedBy, owner, lookup, selectedBy, where, union or use";

/// What is known of the objects at one point of a chain.
#[derive(Clone)]
struct Position {
    kinds: Vec<KindRef>,
    /// They are the watched object itself, and so have an old state.
    at_start: bool,
}

/// The file that some steps are written in, and the values of their mapper's parameters.
struct Context<'c> {
    source: &'c Arc<Source>,
    /// A value is absent while a definition is validated by itself.
    params: Vec<(String, Value)>,
    places: Vec<Place>,
}

impl Context<'_> {
    /// The value and place of `text`, or of the parameter that it names as `$name`.
    fn resolve(&self, value: Value, place: Place) -> Result<(Value, Place)> {
        let Some(name) = value.as_str().strip_prefix('$') else { return Ok((value, place)) };
        match self.params.iter().position(|(param, _)| param == name) {
            Some(index) => Ok((self.params[index].1.clone(), self.places[index].clone())),
            None => Err(place.error(format!("unknown parameter `{name}`")).help(
                did_you_mean(name, self.params.iter().map(|(param, _)| param)).unwrap_or_else(|| {
                    format!("a mapper declares its parameters in its name, as in `children({name})`")
                }),
            )),
        }
    }

    fn kind(&self, text: &Text) -> Result<WrittenKind> {
        let (value, place) = self.resolve(Value::text(&text.value), text.place(self.source))?;
        let named = match &value {
            Value::Absent => any_kind(),
            Value::Text(text) => text.parse().map_err(|error: Error| error.at(&place))?,
            other => return Err(place.error(format!("expected a kind, and this is {}", other.type_name()))),
        };
        Ok(WrittenKind { named, place })
    }

    fn path(&self, text: &Text) -> Result<WrittenPath> {
        let (value, place) = self.resolve(Value::text(&text.value), text.place(self.source))?;
        let path = if value.is_absent() { Some(FieldPath::default()) } else { parse_path(value.as_str()) };
        let help = "write it as `spec.clusterName`, `spec.resources[*].name` or `metadata.annotations[\"a.io/b\"]`";
        Ok(WrittenPath {
            path: path.ok_or_else(|| place.error(format!("`{}` is not a field path", value.as_str())).help(help))?,
            place,
        })
    }
}

/// Stands for a kind that is not known while a definition is validated by itself.
fn any_kind() -> KindRef {
    KindRef { kind: GroupKind::new("", ""), version: None }
}

pub(crate) struct ChainCompiler<'a> {
    registry: &'a Registry,
    pub expressions: Compiler<'a>,
    /// The named mappers being unfolded, outermost first.
    unfolding: Vec<String>,
    nesting: usize,
    steps: usize,
    total_steps: usize,
}

impl<'a> ChainCompiler<'a> {
    pub fn new(registry: &'a Registry) -> Self {
        Self {
            registry,
            expressions: Compiler::new(&registry.predicates),
            unfolding: Vec::new(),
            nesting: 0,
            steps: 0,
            total_steps: 0,
        }
    }

    /// A rule's chain, and the kinds that it gives.
    pub(super) fn compile(
        &mut self,
        source: &Arc<Source>,
        steps: &[Located<StepEntry>],
        watched: &KindRef,
    ) -> Result<(Chain, Vec<KindRef>)> {
        self.start(&Context { source, params: Vec::new(), places: Vec::new() }, steps, watched)
    }

    pub(super) fn validate(&mut self, name: &str, definition: &MapperDefinition) -> Result<()> {
        let params = definition.params.iter().map(|param| (param.clone(), Value::Absent)).collect();
        let places = vec![definition.place.clone(); definition.params.len()];
        self.unfolding.push(name.to_owned());
        let result =
            self.start(&Context { source: &definition.place.source, params, places }, &definition.steps, &any_kind());
        self.unfolding.pop();
        result.map(drop)
    }

    fn start(
        &mut self,
        context: &Context<'_>,
        steps: &[Located<StepEntry>],
        watched: &KindRef,
    ) -> Result<(Chain, Vec<KindRef>)> {
        self.steps = 0;
        let mut position = Position { kinds: vec![watched.clone()], at_start: true };
        Ok((self.chain(context, steps, &mut position)?, position.kinds))
    }

    fn chain(&mut self, context: &Context<'_>, steps: &[Located<StepEntry>], position: &mut Position) -> Result<Chain> {
        self.nesting += 1;
        let chain = steps.iter().map(|entry| self.step(context, entry, position)).collect();
        self.nesting -= 1;
        chain
    }

    fn step(&mut self, context: &Context<'_>, entry: &Located<StepEntry>, position: &mut Position) -> Result<Step> {
        let place = entry.place(context.source);
        let id = self.steps;
        self.steps += 1;
        self.total_steps += 1;
        if self.steps > MAX_STEPS || self.nesting > MAX_NESTING || self.total_steps > MAX_TOTAL_STEPS {
            return Err(place.error(format!(
                "the mappers unfold past the limit of {MAX_STEPS} steps a rule, {MAX_NESTING} levels, or {MAX_TOTAL_STEPS} steps in all"
            )));
        }
        check_shape(entry, &place)?;
        let action = self.action(context, entry, position, &place)?;
        if let Some(kind) = action.gives() {
            *position = Position { kinds: vec![kind.clone()], at_start: false };
        }
        Ok(Step { id, place, action })
    }

    fn action(
        &mut self,
        context: &Context<'_>,
        entry: &StepEntry,
        position: &mut Position,
        place: &Place,
    ) -> Result<Action> {
        Ok(if let Some(step) = &entry.r#ref {
            Action::Ref {
                kind: context.kind(&step.kind)?,
                link: self.link(context, &step.from, step.namespace.as_ref(), position)?,
            }
        } else if let Some(step) = &entry.referenced_by {
            let kind = context.kind(&step.kind)?;
            let referrer = Position { kinds: vec![kind.named.clone()], at_start: true };
            let link = self.link(context, &step.from, step.namespace.as_ref(), &referrer)?;
            let outside = Uses::CHANGE | Uses::SOURCE;
            if let Some(expr) = link.expressions().find(|expr| expr.uses.any_of(outside)) {
                let message = "`referencedBy` is indexed, so it can read only `object`, which is the one that refers";
                return Err(expr.blame(outside).site.error(message).help("filter its results with a `where` step"));
            }
            Action::ReferencedBy { kind, link, all_namespaces: step.all_namespaces }
        } else if let Some(step) = &entry.owner {
            Action::Owner { kind: context.kind(&step.kind)?, controller_only: step.controller }
        } else if let Some(step) = &entry.lookup {
            Action::Lookup {
                kind: context.kind(&step.kind)?,
                terms: self.terms(context, step, position)?,
                all_namespaces: step.all_namespaces,
            }
        } else if let Some(step) = &entry.selected_by {
            Action::SelectedBy {
                kind: context.kind(&step.kind)?,
                selector: context.path(&step.selector)?,
                all_namespaces: step.all_namespaces,
            }
        } else if let Some(test) = &entry.r#where {
            Action::Where(self.expression(context, test, position, Type::Bool)?)
        } else if let Some(name) = &entry.r#use {
            self.named(context, name, entry, position)?
        } else {
            self.union(context, entry.union.as_deref().unwrap_or_default(), position, place)?
        })
    }

    fn union(
        &mut self,
        context: &Context<'_>,
        written: &[Vec<Located<StepEntry>>],
        position: &mut Position,
        place: &Place,
    ) -> Result<Action> {
        if written.is_empty() {
            return Err(place
                .error("a `union` of no chains wakes nobody")
                .help("for the object itself, write `union: [[]]`"));
        }
        let start = std::mem::replace(position, Position { kinds: Vec::new(), at_start: true });
        let mut chains = Vec::new();
        for steps in written {
            let mut end = start.clone();
            chains.push(self.chain(context, steps, &mut end)?);
            position.kinds.append(&mut end.kinds);
            position.at_start &= end.at_start;
        }
        position.kinds.sort();
        position.kinds.dedup();
        Ok(Action::Union(chains))
    }

    fn named(
        &mut self,
        context: &Context<'_>,
        name: &Text,
        entry: &StepEntry,
        position: &mut Position,
    ) -> Result<Action> {
        let place = name.place(context.source);
        let Some(mapper) = self.registry.mappers.get(name.as_str()) else {
            let offered = self.registry.mappers.keys().filter(|name| !is_private(name));
            let help = did_you_mean(name, offered)
                .unwrap_or_else(|| "`kubewake library` lists the library's mappers".to_owned());
            return Err(place.error(format!("unknown mapper `{}`", name.value)).help(help));
        };
        let declared = if let NamedMapper::Written(definition) = mapper { &definition.params[..] } else { &[] };
        let given = entry.with.as_ref().map_or(&[][..], |with| &with.0);
        if let Some((key, _)) = given.iter().find(|(key, _)| !declared.contains(key)) {
            let help = did_you_mean(key, declared)
                .unwrap_or_else(|| format!("it is `{}({})`", name.value, declared.join(", ")));
            return Err(key
                .place(context.source)
                .error(format!("`{}` has no parameter `{}`", name.value, key.value))
                .help(help));
        }
        let definition = match mapper {
            NamedMapper::Written(definition) => definition,
            NamedMapper::Native(native) => {
                return check_takes(&native.name, &native.takes, &position.kinds, &place)
                    .map(|()| Action::Native(native.clone()));
            }
        };
        if let Some(start) = self.unfolding.iter().position(|outer| *outer == name.value) {
            return Err(place.error(format!(
                "mappers use each other in a cycle: {} -> {}",
                self.unfolding[start..].join(" -> "),
                name.value
            )));
        }
        let mut inner = Context { source: &definition.place.source, params: Vec::new(), places: Vec::new() };
        for param in declared {
            let Some((_, value)) = given.iter().find(|(key, value)| key.value == *param && !value.is_null()) else {
                return Err(place
                    .error(format!("`{}` needs its parameter `{param}`", name.value))
                    .help(format!("add `with: {{{param}: ...}}` beside `use`")));
            };
            let (value, place) = context.resolve(Value::from(&value.value), value.place(context.source))?;
            inner.params.push((param.clone(), value));
            inner.places.push(place);
        }
        self.unfolding.push(name.value.clone());
        let chain = self.chain(&inner, &definition.steps, position);
        self.unfolding.pop();
        let chain = chain.map_err(|error| match error.place() {
            Some(at) if !Arc::ptr_eq(&at.source, context.source) => {
                error.help(format!("`{}` is used at {place}", name.value))
            }
            _ => error,
        });
        Ok(Action::Use { name: name.value.clone(), chain: chain? })
    }

    fn link(
        &mut self,
        context: &Context<'_>,
        from: &Expression,
        namespace: Option<&Expression>,
        position: &Position,
    ) -> Result<Link> {
        let from = self.expression(context, from, position, Type::Any)?;
        if matches!(from.yields, Type::Bool | Type::Number) {
            return Err(from.site.error(format!(
                "`from` must give a name, a reference or a list of those, and this is {}",
                from.yields.name()
            )));
        }
        Ok(Link {
            from,
            namespace: namespace.map(|text| self.expression(context, text, position, Type::Text)).transpose()?,
        })
    }

    fn terms(&mut self, context: &Context<'_>, lookup: &LookupEntry, position: &Position) -> Result<Vec<Term>> {
        let mut terms = Vec::new();
        for (key, value) in &lookup.labels.0 {
            let (key, place) = context.resolve(Value::text(&key.value), key.place(context.source))?;
            if !key.is_absent() && !is_label_key(key.as_str()) {
                return Err(place.error(format!("`{}` is not a valid label key", key.as_str())));
            }
            let field = WrittenPath { path: FieldPath::of(["metadata", "labels", key.as_str()]), place };
            terms.push(Term { field, is_label: true, value: self.expression(context, value, position, Type::Text)? });
        }
        for (path, value) in &lookup.fields.0 {
            terms.push(Term {
                field: context.path(path)?,
                is_label: false,
                value: self.expression(context, value, position, Type::Any)?,
            });
        }
        Ok(terms)
    }

    fn expression(
        &mut self,
        context: &Context<'_>,
        text: &Expression,
        position: &Position,
        wanted: Type,
    ) -> Result<Expr> {
        let expr =
            self.expressions.compile(&Snippet::new(&text.0.value, text.0.place(context.source)), &context.params)?;
        if !position.at_start && expr.uses.any_of(Uses::HISTORY_OF_OBJECT) {
            return Err(expr
                .blame(Uses::HISTORY_OF_OBJECT)
                .site
                .error("only the watched object has an old state, and the chain has moved on from it")
                .help("read the watched object as `source`, as in `changed(source.spec)`"));
        }
        check_native_kinds(&expr, &position.kinds)?;
        expect(expr, wanted)
    }
}

fn check_shape(entry: &StepEntry, place: &Place) -> Result<()> {
    let StepEntry { r#ref, referenced_by, owner, lookup, selected_by, r#where, union, r#use, with } = entry;
    let given = [r#ref.is_some(), referenced_by.is_some(), owner.is_some(), lookup.is_some(), selected_by.is_some()];
    match given.into_iter().chain([r#where.is_some(), union.is_some(), r#use.is_some()]).filter(|given| *given).count()
    {
        0 => Err(place.error(format!("a step needs one of {STEP_KEYS}"))),
        1 if with.is_some() && r#use.is_none() => Err(place.error("`with` belongs beside `use`")),
        1 => Ok(()),
        _ => Err(place.error(format!("a step takes only one of {STEP_KEYS}")).help("start each step with its own `-`")),
    }
}

/// Refuses a Rust predicate that would be handed objects of another kind than it takes.
pub(super) fn check_native_kinds(expr: &Expr, kinds: &[KindRef]) -> Result<()> {
    let mismatch = expr.find(&|node| match &node.op {
        Op::Native(native) => check_takes(&native.name, &native.takes, kinds, &node.site.place()).err(),
        _ => None,
    });
    mismatch.map_or(Ok(()), Err)
}

fn check_takes(name: &str, takes: &KindRef, kinds: &[KindRef], place: &Place) -> Result<()> {
    let other_version = |kind: &KindRef| kind.version.as_ref().zip(takes.version.as_ref()).is_some_and(|(a, b)| a != b);
    match kinds.iter().find(|kind| **kind != any_kind() && (kind.kind != takes.kind || other_version(kind))) {
        Some(other) => Err(place.error(format!("`{name}` takes {takes}, and here it would get {other}"))),
        None => Ok(()),
    }
}

/// Reads `spec.resources[*].name` or `metadata.annotations["a.io/b"]`, with or without a leading `object.`.
fn parse_path(text: &str) -> Option<FieldPath> {
    #[expect(clippy::expect_used, reason = "the pattern is a constant")]
    static SEGMENT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"^(?:\.([0-9A-Za-z_-]+)|\["([^"]+)"\]|\['([^']+)'\]|\[\*\])"#).expect("a valid pattern")
    });
    let text = format!(".{}", text.trim_start_matches('.'));
    let mut rest = text.strip_prefix(".object").filter(|rest| rest.starts_with('.')).unwrap_or(&text);
    let mut segments = Vec::new();
    while !rest.is_empty() && segments.len() < 64 {
        let found = SEGMENT.captures(rest)?;
        segments.push(
            found.iter().skip(1).flatten().next().map_or(Segment::Each, |key| Segment::Field(key.as_str().into())),
        );
        rest = &rest[found.get(0)?.end()..];
    }
    rest.is_empty().then_some(FieldPath(segments))
}
