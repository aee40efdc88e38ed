//! Syntax to nodes: resolves names, unfolds named predicates, and refuses what is not in the language.

mod loops;
mod mistakes;
mod optionals;
mod placement;
mod two_states;
mod unsupported;

use std::{
    collections::{BTreeMap, HashMap},
    ops::RangeInclusive,
    sync::Arc,
};

use regex::Regex;
use smol_str::SmolStr;

#[cfg(feature = "cli")]
pub(crate) use self::mistakes::NOT_A_CONDITION_HELP;
pub(crate) use self::mistakes::expect;
use self::{
    mistakes::{check_arguments, check_event_names},
    optionals::plain,
    two_states::over_change,
};
use super::{
    definitions::{Definition, NamedPredicate, Predicates, is_built_in, is_shorthand},
    functions::{self, FUNCTIONS, Function, Spelling},
    node::{Expr, LoopKind, Node, Op, RegexFunction, Transition, Type, Uses, Variable, by_name},
    pattern,
    syntax::{self, Form, Site, Snippet, Syntax},
};
use crate::{
    diagnostic::{
        error::{Error, Result},
        text::counted,
    },
    model::value::Value,
};

/// The most nodes and levels that one expression may have once its named predicates are unfolded.
const MAX_UNFOLDED_NODES: usize = 20_000;
const MAX_UNFOLDED_LEVELS: usize = 128;
/// The most nodes in all the rules together.
const MAX_TOTAL_NODES: usize = 2_000_000;

const PARAMS: &str = "params";

/// The functions that are not in one of the tables.
const SPECIAL_FORMS: [&str; 7] = ["has", "or", "orValue", "first", "optMap", "optFlatMap", "unwrapOpt"];
const OVER_CHANGE: [&str; 5] = ["old", "changed", "changedExcept", "added", "removed"];

/// The names that belong to the language itself.
fn builtin_names<'a>() -> impl Iterator<Item = &'a str> {
    let functions = FUNCTIONS.iter().filter(|row| !matches!(row.spelling, Spelling::Operator(_))).map(|row| row.name);
    functions
        .chain(SPECIAL_FORMS)
        .chain(OVER_CHANGE)
        .chain(RegexFunction::ALL.map(|row| row.0))
        .chain(Transition::ALL.map(|row| row.0))
        .chain(LoopKind::ALL.map(|row| row.0))
}

/// The parameters and loop variables in scope, innermost last.
type Bindings = [(String, Expr)];

/// The values of `params.NAME`.
type Params = BTreeMap<String, Value>;

/// Compiles the expressions of one set of rules.
pub(crate) struct Compiler<'a> {
    predicates: &'a Predicates,
    params: &'a Params,
    parsed: HashMap<(usize, usize), Arc<Syntax>>,
    regexes: HashMap<SmolStr, Regex>,
    /// The named predicates being unfolded, outermost first, and whether each is built in.
    unfolding: Vec<(String, bool)>,
    depth: usize,
    locals: usize,
    total_nodes: usize,
}

impl<'a> Compiler<'a> {
    pub fn new(predicates: &'a Predicates) -> Self {
        static NONE: Params = Params::new();
        Self::with_params(predicates, &NONE)
    }

    pub fn with_params(predicates: &'a Predicates, params: &'a Params) -> Self {
        Self {
            predicates,
            params,
            parsed: HashMap::new(),
            regexes: HashMap::new(),
            unfolding: Vec::new(),
            depth: 0,
            locals: 0,
            total_nodes: 0,
        }
    }

    /// Compiles `snippet`, in which the names of `constants` stand for their values. An absent one may be anything.
    pub fn compile(&mut self, snippet: &Arc<Snippet>, constants: &[(String, Value)]) -> Result<Expr> {
        // A mapper's expressions are compiled again for each use of it.
        let key = (Arc::as_ptr(&snippet.place.source).addr(), snippet.place.range.start);
        let syntax = match self.parsed.get(&key).filter(|known| known.site.snippet.text == snippet.text) {
            Some(known) => known.clone(),
            None => Arc::new(syntax::parse(snippet)?),
        };
        self.parsed.insert(key, syntax.clone());
        let bind = |(name, value): &(String, Value)| {
            let op = if value.is_absent() { Op::Local(0, name.into()) } else { Op::Literal(value.clone()) };
            (name.clone(), Arc::new(Node::new(op, &syntax.site)))
        };
        let expr = self.lower(&syntax, &constants.iter().map(bind).collect::<Vec<_>>())?;
        self.total_nodes += expr.size;
        if self.total_nodes > MAX_TOTAL_NODES {
            return Err(snippet
                .place
                .error(format!("the rules unfold to more than the limit of {MAX_TOTAL_NODES} parts in all")));
        }
        Ok(expr)
    }

    /// Compiles a condition on the watched object: `when`, `waitsFor`, or a predicate of the typed API.
    pub fn compile_condition(&mut self, snippet: &Arc<Snippet>) -> Result<Expr> {
        expect(self.compile_on_watched(snippet)?, Type::Bool)
    }

    /// Compiles an expression about the watched object, outside any mapper.
    pub fn compile_on_watched(&mut self, snippet: &Arc<Snippet>) -> Result<Expr> {
        let expr = self.compile(snippet, &[])?;
        expr.refuse(Uses::NAME_SOURCE, "`source` exists only in a mapper", "did you mean `object`?")?;
        expr.check_for_rule()?;
        Ok(expr)
    }

    /// Finds the mistakes in a definition, also if nothing calls it.
    pub fn validate(&mut self, name: &str, definition: &Definition) -> Result<()> {
        let params: Vec<_> = definition.params.iter().map(|param| (param.clone(), Value::Absent)).collect();
        self.unfolding.push((name.to_owned(), false));
        let result = self.compile(&definition.body, &params);
        self.unfolding.pop();
        result.map(drop)
    }

    /// The predicate that `name` stands for at `site`.
    fn predicate(&self, name: &str, site: &Site) -> Option<&'a NamedPredicate> {
        self.predicates.get(name, is_built_in(&site.snippet.place))
    }

    fn lower(&mut self, syntax: &Syntax, bindings: &Bindings) -> Result<Expr> {
        plain(self.lower_allowing_optional(syntax, bindings)?)
    }

    fn lower_allowing_optional(&mut self, syntax: &Syntax, bindings: &Bindings) -> Result<Expr> {
        let site = &syntax.site;
        if let Form::Name(name) = &syntax.form
            && let Some((_, bound)) = bindings.iter().rev().find(|(bound, _)| bound == name)
        {
            return Ok(bound.clone());
        }
        let too_deep = || {
            site.error(format!("the named predicates unfold to more than the limit of {MAX_UNFOLDED_LEVELS} levels"))
        };
        if self.depth >= MAX_UNFOLDED_LEVELS {
            return Err(too_deep());
        }
        self.depth += 1;
        let op = self.op(syntax, bindings);
        self.depth -= 1;
        let node = Node::new(op?, site);
        if node.height > MAX_UNFOLDED_LEVELS {
            return Err(too_deep());
        }
        if node.size > MAX_UNFOLDED_NODES {
            return Err(too_large(site));
        }
        Ok(Arc::new(node))
    }

    fn lower_all(&mut self, all: &[&Syntax], bindings: &Bindings) -> Result<Vec<Expr>> {
        self.lower_all_allowing_optional(all.iter().copied(), bindings)?.into_iter().map(plain).collect()
    }

    /// Stops as soon as the parts are too many together, since each may take long to unfold.
    fn lower_all_allowing_optional<'s>(
        &mut self,
        all: impl IntoIterator<Item = &'s Syntax>,
        bindings: &Bindings,
    ) -> Result<Vec<Expr>> {
        let mut size = 0;
        let lower = |syntax: &Syntax| {
            let expr = self.lower_allowing_optional(syntax, bindings)?;
            size += expr.size;
            if size > MAX_UNFOLDED_NODES { Err(too_large(&syntax.site)) } else { Ok(expr) }
        };
        all.into_iter().map(lower).collect()
    }

    fn op(&mut self, syntax: &Syntax, bindings: &Bindings) -> Result<Op> {
        let site = &syntax.site;
        let is_bound = |name: &str| bindings.iter().any(|(bound, _)| bound == name);
        Ok(match &syntax.form {
            Form::Literal(value) => Op::Literal(value.clone()),
            Form::Name(name) => match by_name(&Variable::ALL, name) {
                Some(variable) => Op::Variable(variable),
                None => match functions::type_named(name).filter(|_| self.predicate(name, site).is_none()) {
                    Some(named) => Op::Literal(named),
                    None => return Err(self.unknown_variable(name, site, bindings)),
                },
            },
            Form::Select(of, field) => {
                let is_param = matches!(&of.form, Form::Name(name) if name == PARAMS) && !is_bound(PARAMS);
                if let Some(value) = self.params.get(field).filter(|_| is_param) {
                    return Ok(Op::Literal(value.clone()));
                }
                // A variable's field stays one, should the library come to have a prefix of the variable's name.
                let is_field = |name: &str| is_bound(name.split('.').next().unwrap_or_default());
                if let Some(name) = syntax.dotted_name().filter(|name| !is_field(name)) {
                    if self.predicate(&name, site).is_some() {
                        return Err(self.unknown_variable(&name, site, bindings));
                    }
                    if let Some(named) = functions::type_named(&name) {
                        return Ok(Op::Literal(named));
                    }
                }
                if is_param {
                    return Err(self.unknown_param(field, site));
                }
                let of = self.lower_allowing_optional(of, bindings)?;
                Op::Index { optional: of.is_optional(), of, key: part(Op::Literal(Value::text(field)), site) }
            }
            Form::List(items) => {
                let parts = self.lower_all_allowing_optional(items.iter().map(|(item, _)| item), bindings)?;
                optionals::literal(parts, items.iter().map(|item| item.1).collect(), Op::List, site)?
            }
            Form::Map(entries) => {
                let keys = self.lower_all(&entries.iter().map(|entry| &entry.0).collect::<Vec<_>>(), bindings)?;
                let keys = keys.into_iter().map(|key| expect(key, Type::Text)).collect::<Result<Vec<_>>>()?;
                let values = self.lower_all_allowing_optional(entries.iter().map(|entry| &entry.1), bindings)?;
                let map = |values| Op::Map(keys.into_iter().zip(values).collect());
                optionals::literal(values, entries.iter().map(|entry| entry.2).collect(), map, site)?
            }
            Form::Call { name, receiver, args } => {
                // `capi.paused()` parses as a method of `capi`, which is no variable.
                let prefix = receiver.as_ref().and_then(|receiver| receiver.dotted_name());
                let dotted = prefix.map(|prefix| format!("{prefix}.{name}"));
                match dotted.filter(|dotted| self.is_one_name(dotted, name, site, bindings)) {
                    Some(name) => {
                        self.call(&Call { name: &name, is_method: false, args: args.iter().collect(), site }, bindings)?
                    }
                    None => {
                        let args = receiver.as_deref().into_iter().chain(args).collect();
                        self.call(&Call { name, is_method: receiver.is_some(), args, site }, bindings)?
                    }
                }
            }
        })
    }

    /// Whether `dotted` is the name of a function, and not a value followed by its `method`.
    fn is_one_name(&self, dotted: &str, method: &str, site: &Site, bindings: &Bindings) -> bool {
        let first = dotted.split('.').next().unwrap_or_default();
        if bindings.iter().any(|(bound, _)| bound == first) {
            return false;
        }
        if builtin_names().any(|known| known == dotted) || self.predicate(dotted, site).is_some() {
            return true;
        }
        let is_variable = first == PARAMS || by_name(&Variable::ALL, first).is_some();
        !is_variable && !builtin_names().any(|known| known == method)
    }

    fn call(&mut self, call: &Call<'_>, bindings: &Bindings) -> Result<Op> {
        let name = call.name;
        let site = call.site;
        if let Some(kind) = by_name(&LoopKind::ALL, name).filter(|_| call.is_method) {
            return self.looping(kind, call, bindings, plain);
        }
        if let Some(predicate) = self.predicate(name, site).filter(|_| !call.is_method) {
            return self.named(predicate, call, bindings);
        }
        if let Some(op) = self.with_optionals(call, bindings)? {
            return Ok(op);
        }
        Ok(match (name, call.is_method) {
            ("has", false) => {
                let [field] = call.exactly()?;
                let field = self.lower_allowing_optional(field, bindings)?;
                match &field.unfolded().op {
                    Op::Index { of, key, .. } if key.constant().is_some_and(|key| Type::of(key) == Type::Text) => {
                        Op::Has { of: of.clone(), key: key.constant().map_or("", Value::as_str).into() }
                    }
                    _ if is_placeholder(&field) => Op::Has { of: field.clone(), key: SmolStr::default() },
                    _ => {
                        return Err(site
                            .error("`has` takes a field, as in `has(object.spec.paused)`")
                            .help("for a map's key, write `key in map`"));
                    }
                }
            }
            _ => {
                unsupported::check_function(call)?;
                let args = self.lower_all(&call.args, bindings)?;
                self.call_on_values(call, args)?
            }
        })
    }

    fn call_on_values(&mut self, call: &Call<'_>, args: Vec<Expr>) -> Result<Op> {
        let boolean = |expr: &Expr| expect(expr.clone(), Type::Bool);
        if let Some(function) = by_name(&RegexFunction::ALL, call.name) {
            return self.regex(function, call, &args);
        }
        Ok(match (call.name, call.is_method, &args[..]) {
            ("!_", _, [inner]) => Op::Not(boolean(inner)?),
            ("_&&_" | "_||_", ..) => {
                let is_and = call.name == "_&&_";
                let mut parts = Vec::new();
                for arg in &args {
                    match (&arg.op, is_and) {
                        (Op::And(more), true) | (Op::Or(more), false) => parts.extend_from_slice(more),
                        _ => parts.push(boolean(arg)?),
                    }
                }
                if is_and { Op::And(parts) } else { Op::Or(parts) }
            }
            (name, false, _) if OVER_CHANGE.contains(&name) || by_name(&Transition::ALL, name).is_some() => {
                over_change(call, args)?
            }
            _ => Op::Call(self.function(call, &args)?, args),
        })
    }

    fn function(&self, call: &Call<'_>, args: &[Expr]) -> Result<Function> {
        let symbol = call.name.trim_matches(['_', '@']);
        let found = FUNCTIONS.iter().find(|row| match row.spelling {
            Spelling::Operator(_) => row.name == symbol && row.takes.len() == args.len(),
            Spelling::Method => row.name == call.name && call.is_method,
            Spelling::Global => row.name == call.name && !call.is_method,
            Spelling::MethodOrGlobal => row.name == call.name,
        });
        let row = found.ok_or_else(|| self.unknown_function(call))?;
        call.check_count(row.takes.len() - row.optional..=row.takes.len())?;
        if let (Function::Equal | Function::NotEqual | Function::In, [a, b]) = (row.function, args) {
            check_event_names(a, b).and(check_event_names(b, a))?;
        }
        check_arguments(row.function, args).map(|()| row.function)
    }

    fn regex(&mut self, function: RegexFunction, call: &Call<'_>, args: &[Expr]) -> Result<Op> {
        call.check_count(match function {
            RegexFunction::Matches | RegexFunction::Find => 2..=2,
            RegexFunction::FindAll => 2..=3,
            RegexFunction::Replace => 3..=3,
        })?;
        let text = args[0].clone();
        let pattern = args[1].clone();
        let third = args.get(2).cloned();
        let compiled = match expect(pattern.clone(), Type::Text)?.constant() {
            Some(Value::Text(source)) if self.regexes.contains_key(source) => self.regexes.get(source).cloned(),
            Some(Value::Text(source)) => {
                let regex = pattern::compile(source)
                    .map_err(|cause| pattern.site.error(format!("bad regular expression: {cause}")))?;
                // Compiling one takes as long as thousands of nodes do.
                self.total_nodes += 500;
                self.regexes.insert(source.clone(), regex.clone());
                Some(regex)
            }
            _ => None,
        };
        if let (RegexFunction::Replace, Some(regex), Some(replacement)) = (function, &compiled, &third) {
            let template = replacement.constant().map_or("", Value::as_str);
            pattern::template(regex, template).map_err(|cause| replacement.site.error(cause))?;
        }
        Ok(Op::Regex { function, text, pattern, compiled, third })
    }

    fn named(&mut self, predicate: &NamedPredicate, call: &Call<'_>, bindings: &Bindings) -> Result<Op> {
        let definition = match predicate {
            NamedPredicate::Native(native) => return call.exactly::<0>().map(|_| Op::Native(native.clone())),
            NamedPredicate::Written(definition) => definition,
        };
        if call.args.len() != definition.params.len() {
            return Err(call.wrong_count(definition.params.len()).help(format!(
                "it is `{}({})`",
                call.name,
                definition.params.join(", ")
            )));
        }
        let unfolded = (call.name.to_owned(), is_built_in(&definition.body.place));
        if let Some(start) = self.unfolding.iter().position(|outer| *outer == unfolded) {
            let cycle = self.unfolding[start..].iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(" -> ");
            return Err(call.site.error(format!("predicates call each other in a cycle: {cycle} -> {}", call.name)));
        }
        let args = self.lower_all(&call.args, bindings)?;
        if unfolded.1 && is_shorthand(call.name) {
            args.iter().try_for_each(|arg| expect(arg.clone(), Type::Text).map(drop))?;
        }
        let params: Vec<_> = definition.params.iter().cloned().zip(args.iter().cloned()).collect();
        self.unfolding.push(unfolded);
        let body = definition.syntax().and_then(|syntax| self.lower(syntax, &params));
        self.unfolding.pop();
        Ok(Op::Named { name: call.name.into(), args, body: body? })
    }
}

struct Call<'s> {
    name: &'s str,
    is_method: bool,
    /// A method's receiver is the first.
    args: Vec<&'s Syntax>,
    site: &'s Site,
}

impl<'s> Call<'s> {
    fn exactly<const N: usize>(&self) -> Result<[&'s Syntax; N]> {
        self.args[..].try_into().map_err(|_| self.wrong_count(N))
    }

    fn check_count(&self, wanted: RangeInclusive<usize>) -> Result<()> {
        if wanted.contains(&self.args.len()) { Ok(()) } else { Err(self.outside_of(wanted)) }
    }

    fn wrong_count(&self, wanted: usize) -> Error {
        self.outside_of(wanted..=wanted)
    }

    fn outside_of(&self, wanted: RangeInclusive<usize>) -> Error {
        let [least, most, given] =
            [*wanted.start(), *wanted.end(), self.args.len()].map(|count| count.saturating_sub(self.is_method.into()));
        let wanted = if least == most { counted(most, "argument") } else { format!("{least} or {most} arguments") };
        self.site.error(format!("`{}` takes {wanted}, not {given}", self.name))
    }
}

/// A node that no syntax of its own stands for.
fn part(op: Op, site: &Site) -> Expr {
    Arc::new(Node::new(op, site))
}

fn too_large(site: &Site) -> Error {
    site.error(format!("the named predicates unfold to more than the limit of {MAX_UNFOLDED_NODES} parts"))
}

/// Whether it depends on a parameter that has no value, as when a definition is validated by itself.
fn is_placeholder(expr: &Node) -> bool {
    expr.find(&|node| matches!(node.op, Op::Local(0, _)).then_some(())).is_some()
}
