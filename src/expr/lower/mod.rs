//! Syntax to nodes: resolves names, unfolds named predicates, and refuses what is not in the language.

mod mistakes;
mod placement;
mod two_states;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use regex::Regex;
use smol_str::SmolStr;

pub(crate) use self::mistakes::{NOT_A_CONDITION_HELP, expect};
use self::{
    mistakes::{check_event_names, check_time},
    two_states::over_change,
};
use super::{
    definitions::{Definition, NamedPredicate, Predicates, is_built_in, is_shorthand},
    functions::{self, FUNCTIONS, Function, Spelling},
    node::{Expr, LoopKind, Node, Op, Transition, Type, Uses, Variable, by_name},
    syntax::{self, Form, Site, Snippet, Syntax},
};
use crate::{
    diagnostic::{
        error::{Error, Result},
        text::counted,
    },
    value::Value,
};

/// The most nodes and levels that one expression may have once its named predicates are unfolded.
const MAX_UNFOLDED_NODES: usize = 20_000;
const MAX_UNFOLDED_LEVELS: usize = 128;
/// The most nodes in all the rules together.
const MAX_TOTAL_NODES: usize = 2_000_000;

const PARAMS: &str = "params";

/// The functions that are not in one of the tables.
const SPECIAL_FORMS: [&str; 4] = ["has", "orValue", "matches", "regex.replace"];
const OVER_CHANGE: [&str; 5] = ["old", "changed", "changedExcept", "added", "removed"];

/// The names that belong to the language itself.
fn builtin_names<'a>() -> impl Iterator<Item = &'a str> {
    let functions = FUNCTIONS.iter().filter(|row| !matches!(row.2, Spelling::Operator(_))).map(|row| row.1);
    functions
        .chain(SPECIAL_FORMS)
        .chain(OVER_CHANGE)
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
        let expr = self.lower_allowing_optional(syntax, bindings)?;
        if is_optional(syntax) {
            return Err(syntax
                .site
                .error("optional syntax must end in `.orValue(default)`")
                .help("a plain `.field` is safe too: a missing field is absent"));
        }
        Ok(expr)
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

    /// Stops as soon as the parts are too many together, since each may take long to unfold.
    fn lower_all<'s>(&mut self, all: impl IntoIterator<Item = &'s Syntax>, bindings: &Bindings) -> Result<Vec<Expr>> {
        let mut size = 0;
        let lower = |syntax: &Syntax| {
            let expr = self.lower(syntax, bindings)?;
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
                None => return Err(self.unknown_variable(name, site, bindings)),
            },
            Form::Select(of, field) => {
                let is_param = matches!(&of.form, Form::Name(name) if name == PARAMS) && !is_bound(PARAMS);
                if let Some(value) = self.params.get(field).filter(|_| is_param) {
                    return Ok(Op::Literal(value.clone()));
                }
                // A variable's field stays one, should the library come to have a prefix of the variable's name.
                let is_field = |name: &str| is_bound(name.split('.').next().unwrap_or_default());
                let name = syntax.dotted_name().filter(|name| !is_field(name) && self.predicate(name, site).is_some());
                if let Some(name) = name {
                    return Err(self.unknown_variable(&name, site, bindings));
                }
                if is_param {
                    return Err(self.unknown_param(field, site));
                }
                let key = Arc::new(Node::new(Op::Literal(Value::text(field)), site));
                Op::Index { of: self.lower_allowing_optional(of, bindings)?, key, optional: is_optional(of) }
            }
            Form::List(items) => Op::List(self.lower_all(items, bindings)?),
            Form::Map(entries) => {
                let parts = self.lower_all(entries.iter().flat_map(|(key, value)| [key, value]), bindings)?;
                Op::Map(
                    parts
                        .chunks(2)
                        .map(|pair| Ok((expect(pair[0].clone(), Type::Text)?, pair[1].clone())))
                        .collect::<Result<_>>()?,
                )
            }
            Form::Call { name, receiver, args } => {
                // `capi.paused()` parses as a method of `capi`, which is no variable.
                let prefix = receiver.as_ref().and_then(|receiver| receiver.dotted_name());
                match prefix.map(|prefix| format!("{prefix}.{name}")).filter(|dotted| {
                    let first = dotted.split('.').next().unwrap_or_default();
                    match first {
                        _ if Variable::is_reserved(first) || is_bound(first) => false,
                        _ if dotted == "regex.replace" || self.predicate(dotted, site).is_some() => true,
                        _ if first == PARAMS || by_name(&Variable::ALL, first).is_some() => false,
                        _ => !builtin_names().any(|known| known == name),
                    }
                }) {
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

    fn call(&mut self, call: &Call<'_>, bindings: &Bindings) -> Result<Op> {
        let (name, site) = (call.name, call.site);
        if let Some(kind) = by_name(&LoopKind::ALL, name).filter(|_| call.is_method) {
            return self.looping(kind, call, bindings);
        }
        if let Some(predicate) = self.predicate(name, site).filter(|_| !call.is_method) {
            return self.named(predicate, call, bindings);
        }
        Ok(match (name, call.is_method) {
            ("_[_]" | "_[?_]" | "_?._", _) => {
                let [of, key] = call.exactly()?;
                let optional = name != "_[_]" || is_optional(of);
                Op::Index { of: self.lower_allowing_optional(of, bindings)?, key: self.lower(key, bindings)?, optional }
            }
            ("orValue", true) => match call.exactly()? {
                [of, default] if is_optional(of) => {
                    Op::OrValue(self.lower_allowing_optional(of, bindings)?, self.lower(default, bindings)?)
                }
                _ => {
                    return Err(site
                        .error("`orValue` must follow optional syntax")
                        .help("write `object.?spec.replicas.orValue(1)`"));
                }
            },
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
                let args = self.lower_all(call.args.iter().copied(), bindings)?;
                self.call_on_values(call, args)?
            }
        })
    }

    fn call_on_values(&mut self, call: &Call<'_>, args: Vec<Expr>) -> Result<Op> {
        let boolean = |expr: &Expr| expect(expr.clone(), Type::Bool);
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
            ("_?_:_", _, [test, then, otherwise]) => {
                Op::If { test: boolean(test)?, then: then.clone(), otherwise: otherwise.clone() }
            }
            ("matches", _, [text, pattern]) => self.regex(text, pattern, None)?,
            ("matches", ..) => return Err(call.wrong_count(2)),
            ("regex.replace", _, [text, pattern, replacement]) => self.regex(text, pattern, Some(replacement))?,
            ("regex.replace", ..) => return Err(call.wrong_count(3)),
            (name, false, _) if OVER_CHANGE.contains(&name) || by_name(&Transition::ALL, name).is_some() => {
                over_change(call, args)?
            }
            _ => Op::Call(self.function(call, &args)?, args),
        })
    }

    fn function(&self, call: &Call<'_>, args: &[Expr]) -> Result<Function> {
        let symbol = call.name.trim_matches(['_', '@']);
        let found = FUNCTIONS.iter().find(|(_, name, spelling, count)| match spelling {
            Spelling::Operator(_) => *name == symbol && *count == args.len(),
            Spelling::Method => *name == call.name && call.is_method,
            Spelling::Global => *name == call.name && !call.is_method,
            Spelling::MethodOrGlobal => *name == call.name,
        });
        match (found, args) {
            (None, _) => Err(self.unknown_function(call)),
            (Some((.., count)), _) if *count != args.len() => Err(call.wrong_count(*count)),
            (Some((function @ (Function::Equal | Function::NotEqual | Function::In), ..)), [a, b]) => {
                check_event_names(a, b)
                    .and(check_event_names(b, a))
                    .and(check_time(*function, args))
                    .map(|()| *function)
            }
            (Some((function, ..)), _) => check_time(*function, args).map(|()| *function),
        }
    }

    fn regex(&mut self, text: &Expr, pattern: &Expr, replacement: Option<&Expr>) -> Result<Op> {
        let compiled = match expect(pattern.clone(), Type::Text)?.constant() {
            Some(Value::Text(source)) if self.regexes.contains_key(source) => self.regexes.get(source).cloned(),
            Some(Value::Text(source)) => {
                let regex = functions::compile_regex(source).map_err(|error| {
                    let error = error.to_string();
                    let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
                    pattern.site.error(format!("bad regular expression: {cause}"))
                })?;
                // Compiling one takes as long as thousands of nodes do.
                self.total_nodes += 500;
                self.regexes.insert(source.clone(), regex.clone());
                Some(regex)
            }
            _ => None,
        };
        if let (Some(regex), Some(replacement)) = (&compiled, replacement) {
            let template = replacement.constant().map_or("", Value::as_str);
            functions::regex_replace(regex, "", template).map_err(|cause| replacement.site.error(cause))?;
        }
        Ok(Op::Regex { text: text.clone(), pattern: pattern.clone(), compiled, replacement: replacement.cloned() })
    }

    fn looping(&mut self, kind: LoopKind, call: &Call<'_>, bindings: &Bindings) -> Result<Op> {
        let (over, variable, filter, body) = match call.args[..] {
            [over, variable, filter, body] if kind == LoopKind::Map => (over, variable, Some(filter), body),
            _ => call.exactly().map(|[over, variable, body]| (over, variable, None, body))?,
        };
        let Form::Name(name) = &variable.form else {
            return Err(variable
                .site
                .error(format!("`{0}` takes a variable's name first, as in `list.{0}(x, ...)`", call.name)));
        };
        let mut over = self.lower(over, bindings)?;
        self.locals += 1;
        let local = self.locals;
        let mut inner = bindings.to_vec();
        inner.push((name.clone(), Arc::new(Node::new(Op::Local(local, name.into()), &variable.site))));
        if let Some(filter) = filter {
            let body = expect(self.lower(filter, &inner)?, Type::Bool)?;
            over = Arc::new(Node::new(
                Op::Loop { kind: LoopKind::Filter, over, local, name: name.into(), body },
                call.site,
            ));
        }
        let body = expect(self.lower(body, &inner)?, if kind == LoopKind::Map { Type::Any } else { Type::Bool })?;
        Ok(Op::Loop { kind, over, local, name: name.into(), body })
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
            let cycle = Vec::from_iter(self.unfolding[start..].iter().map(|(name, _)| name.as_str())).join(" -> ");
            return Err(call.site.error(format!("predicates call each other in a cycle: {cycle} -> {}", call.name)));
        }
        let args = self.lower_all(call.args.iter().copied(), bindings)?;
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

    fn wrong_count(&self, wanted: usize) -> Error {
        let receiver = usize::from(self.is_method);
        let wanted = counted(wanted.saturating_sub(receiver), "argument");
        self.site.error(format!("`{}` takes {wanted}, not {}", self.name, self.args.len() - receiver))
    }
}

fn too_large(site: &Site) -> Error {
    site.error(format!("the named predicates unfold to more than the limit of {MAX_UNFOLDED_NODES} parts"))
}

/// Whether it depends on a parameter that has no value, as when a definition is validated by itself.
fn is_placeholder(expr: &Node) -> bool {
    expr.find(&|node| matches!(node.op, Op::Local(0, _)).then_some(())).is_some()
}

fn is_optional(syntax: &Syntax) -> bool {
    match &syntax.form {
        Form::Select(of, _) => is_optional(of),
        Form::Call { name, args, .. } if name == "_[_]" => args.first().is_some_and(is_optional),
        Form::Call { name, .. } => name == "_[?_]" || name == "_?._",
        _ => false,
    }
}
