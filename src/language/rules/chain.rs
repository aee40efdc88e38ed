//! Written steps to runnable ones, with named mappers unfolded.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    clusters::compile_cluster,
    context::Context,
    file::{Expression, LookupEntry, StepEntry, Text},
    position::{Position, Usage, any_kind, check_native_kinds, check_takes},
    registry::{MapperDefinition, NamedMapper, Registry},
};
use crate::{
    diagnostic::{
        error::{Place, Result, Source},
        text::did_you_mean,
    },
    input::yaml::Located,
    language::{
        expr::{
            definitions::is_built_in,
            lower::{Compiler, expect},
            node::{Expr, Type, Uses},
        },
        step::{Action, Chain, ClusterDefinition, Link, Step, Term, WrittenPath},
    },
    model::{
        kind::KindRef,
        selector::is_label_key,
        value::{Value, projection::FieldPath},
    },
};

/// The most steps in one rule, their deepest nesting, and the most in all rules, with named mappers unfolded.
const MAX_STEPS: usize = 1_000;
const MAX_NESTING: usize = 32;
const MAX_TOTAL_STEPS: usize = 200_000;
/// The most needs in one wait.
const MAX_NEEDS: usize = 1_000;

const STEP_KEYS: &str = "ref, referencedBy, owner, children, lookup, selects, selectedBy, enter, where, union or use";

pub(super) struct ChainCompiler<'a> {
    pub registry: &'a Registry,
    pub expressions: Compiler<'a>,
    /// Those that have been compiled, by their name and whether they are built in.
    clusters: BTreeMap<(String, bool), Arc<ClusterDefinition>>,
    usage: Usage,
    /// The named mappers being unfolded, outermost first, and whether each is built in.
    unfolding: Vec<(String, bool)>,
    nesting: usize,
    needs: usize,
    steps: usize,
    total_steps: usize,
}

impl<'a> ChainCompiler<'a> {
    pub fn new(registry: &'a Registry) -> Self {
        let expressions = registry.compiler();
        let usage = Usage::Rule;
        Self {
            registry,
            expressions,
            clusters: BTreeMap::default(),
            usage,
            unfolding: Vec::default(),
            nesting: Default::default(),
            needs: Default::default(),
            steps: Default::default(),
            total_steps: Default::default(),
        }
    }

    /// Starts on a rule, a wait or a definition, whose steps are numbered from 0.
    pub fn start(&mut self, usage: Usage) {
        self.usage = usage;
        self.steps = 0;
        self.needs = 0;
    }

    /// A rule's chain, and the kinds that it gives.
    pub fn compile(
        &mut self,
        source: &Arc<Source>,
        steps: &[Located<StepEntry>],
        watched: &KindRef,
    ) -> Result<(Chain, Vec<KindRef>)> {
        self.start(Usage::Rule);
        let mut position = Position::start(watched);
        Ok((self.chain(&Context::of_file(source), steps, &mut position)?, position.kinds))
    }

    pub fn validate(&mut self, name: &str, definition: &MapperDefinition) -> Result<()> {
        self.start(Usage::Mapper);
        let context = Context::unbound(&definition.params, &definition.place);
        self.unfolding.push((name.to_owned(), false));
        let result = self.chain(&context, &definition.steps, &mut Position::start(&any_kind()));
        self.unfolding.pop();
        result.map(drop)
    }

    pub fn count_need(&mut self, place: &Place) -> Result<()> {
        self.needs += 1;
        if self.needs > MAX_NEEDS {
            return Err(place.error(format!("the wait has more than the limit of {MAX_NEEDS} needs")));
        }
        Ok(())
    }

    /// The cluster that `name` stands for at `place`.
    pub fn cluster(&mut self, name: &str, place: &Place) -> Result<Arc<ClusterDefinition>> {
        let clusters = &self.registry.clusters;
        let Some(written) = clusters.get(name, is_built_in(place)) else {
            let help = did_you_mean(name, clusters.names())
                .unwrap_or_else(|| "clusters are defined under `clusters`, at the top of a file".to_owned());
            return Err(place.error(format!("unknown cluster `{name}`")).help(help));
        };
        let key = (name.to_owned(), is_built_in(&written.name.place(&written.source)));
        if let Some(known) = self.clusters.get(&key) {
            return Ok(known.clone());
        }
        let cluster = Arc::new(compile_cluster(&mut self.expressions, &written.source, &written.name, &written.entry)?);
        self.clusters.insert(key, cluster.clone());
        Ok(cluster)
    }

    pub fn chain(
        &mut self,
        context: &Context<'_>,
        steps: &[Located<StepEntry>],
        position: &mut Position,
    ) -> Result<Chain> {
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
        position.take(&action, &place)?;
        Ok(Step { id: id.into(), place, action })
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
            let link = self.link(context, &step.from, step.namespace.as_ref(), &Position::start(&kind.named))?;
            let message = "`referencedBy` is indexed, so it can read only `object`, which is the one that refers";
            for expr in link.expressions() {
                expr.refuse(Uses::CHANGE | Uses::SOURCE, message, "filter its results with a `where` step")?;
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
        } else if let Some(step) = &entry.children {
            Action::Children { kind: context.kind(&step.kind)?, controller_only: step.controller }
        } else if let Some(step) = &entry.selects {
            Action::Selects {
                kind: context.kind(&step.kind)?,
                selector: context.path(&step.selector)?,
                all_namespaces: step.all_namespaces,
            }
        } else if let Some(name) = &entry.enter {
            if self.usage == Usage::Rule {
                let message =
                    "`enter` exists only in a wait: what a rule watches and wakes is always in the home cluster";
                return Err(place.error(message).help("write a wait, with a need whose `of` enters the other cluster"));
            }
            Action::Enter(self.cluster(name, &name.place(context.source))?)
        } else if let Some(test) = &entry.r#where {
            Action::Where(expect(self.expression(context, test, position)?, Type::Bool)?)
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
        let mut ends = vec![position.clone(); written.len()];
        let chains = written.iter().zip(&mut ends).map(|(steps, end)| self.chain(context, steps, end));
        let chains = chains.collect::<Result<_>>()?;
        if let Some(end) = ends.into_iter().reduce(Position::or) {
            *position = end;
        }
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
        let Some(mapper) = self.registry.mappers.get(name, is_built_in(&place)) else {
            let help = did_you_mean(name, self.registry.mappers.names())
                .unwrap_or_else(|| "`kubewake library` lists the library's mappers".to_owned());
            return Err(place.error(format!("unknown mapper `{}`", name.value)).help(help));
        };
        let definition = match mapper {
            NamedMapper::Written(definition) => definition,
            NamedMapper::Native(native) => {
                context.bind(name, entry.with.as_ref(), &[], context.source)?;
                return check_takes(&native.name, &native.takes, &position.kinds, &place)
                    .map(|()| Action::Native(native.clone()));
            }
        };
        let unfolded = (name.value.clone(), is_built_in(&definition.place));
        if let Some(start) = self.unfolding.iter().position(|outer| *outer == unfolded) {
            let cycle = self.unfolding[start..].iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(" -> ");
            return Err(place.error(format!("mappers use each other in a cycle: {cycle} -> {}", name.value)));
        }
        let inner = context.bind(name, entry.with.as_ref(), &definition.params, &definition.place.source)?;
        self.unfolding.push(unfolded);
        let chain = self.chain(&inner, &definition.steps, position);
        self.unfolding.pop();
        // The mapper has been validated by itself, so a fault that shows in a rule or a wait comes from this use.
        let is_outermost_use = self.usage != Usage::Mapper && self.unfolding.is_empty();
        let chain = chain.map_err(|error| match error.place() {
            Some(at) if !Arc::ptr_eq(&at.source, context.source) || is_outermost_use && at.line() != place.line() => {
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
        let from = self.asked(context, from, position)?;
        if matches!(from.yields, Type::Bool | Type::Number) {
            return Err(from.site.error(format!(
                "`from` must give a name, a reference or a list of those, and this is {}",
                from.yields.name()
            )));
        }
        Ok(Link {
            from,
            namespace: namespace.map(|text| expect(self.asked(context, text, position)?, Type::Text)).transpose()?,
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
            let value = self.asked(context, value, position)?;
            let value = if value.yields == Type::List { value } else { expect(value, Type::Text)? };
            terms.push(Term { field, is_label: true, value });
        }
        for (path, value) in &lookup.fields.0 {
            terms.push(Term {
                field: context.path(path)?,
                is_label: false,
                value: self.asked(context, value, position)?,
            });
        }
        Ok(terms)
    }

    /// A name or a key that a step asks for.
    fn asked(&mut self, context: &Context<'_>, text: &Expression, position: &Position) -> Result<Expr> {
        let expr = self.expression(context, text, position)?;
        expr.check_timeless("what a step asks for")?;
        // An object holds a time as text, so a time itself would match nothing.
        if expr.yields.is_time() { expect(expr, Type::Text) } else { Ok(expr) }
    }

    pub fn expression(&mut self, context: &Context<'_>, text: &Expression, position: &Position) -> Result<Expr> {
        let expr = self.expressions.compile(&context.snippet(text), &context.params)?;
        match self.usage {
            Usage::Rule => expr.check_for_rule()?,
            Usage::Wait => expr.check_for_wait()?,
            Usage::Mapper => {}
        }
        if !position.at_start && expr.uses.any_of(Uses::HISTORY_OF_OBJECT) {
            return Err(expr
                .blame(Uses::HISTORY_OF_OBJECT)
                .site
                .error("only the watched object has an old state, and the chain has moved on from it")
                .help("read the watched object as `source`, as in `changed(source.spec)`"));
        }
        check_native_kinds(&expr, &position.kinds).map(|()| expr)
    }
}

fn check_shape(entry: &StepEntry, place: &Place) -> Result<()> {
    let StepEntry {
        r#ref,
        referenced_by,
        owner,
        children,
        lookup,
        selects,
        selected_by,
        enter,
        r#where,
        union,
        r#use,
        with,
    } = entry;
    let by_name = [r#ref.is_some(), referenced_by.is_some(), owner.is_some(), children.is_some()];
    let by_search = [lookup.is_some(), selects.is_some(), selected_by.is_some()];
    let others = [enter.is_some(), r#where.is_some(), union.is_some(), r#use.is_some()];
    match by_name.into_iter().chain(by_search).chain(others).filter(|given| *given).count() {
        0 => Err(place.error(format!("a step needs one of {STEP_KEYS}"))),
        1 if with.is_some() && r#use.is_none() => Err(place.error("`with` belongs beside `use`")),
        1 => Ok(()),
        _ => Err(place.error(format!("a step takes only one of {STEP_KEYS}")).help("start each step with its own `-`")),
    }
}
