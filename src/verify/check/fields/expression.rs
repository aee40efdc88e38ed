//! Checks the fields and types in one expression, for one kind in one version.

use super::{
    Walk,
    typed::{Complaint, Field, Typed},
};
use crate::{
    diagnostic::text::did_you_mean,
    language::{
        expr::{
            functions::Function,
            lower::NOT_A_CONDITION_HELP,
            node::{Expr, LoopKind, Node, Op, RegexFunction, Type, Uses, Variable},
        },
        rules::registry::is_built_in,
    },
    model::{
        kind::KindRef,
        value::{Value, projection::Segment},
    },
    verify::check::{finding::Code, schema::shape::Shape},
};

/// A call on constants that costs more than this is not worked out.
const MAX_COST: usize = 1_000;

pub(super) struct Typer<'w, 'a> {
    pub walk: &'w mut Walk<'a>,
    pub object: &'w KindRef,
    pub locals: Vec<(usize, Typed)>,
}

impl Typer<'_, '_> {
    pub fn expect(&mut self, node: &Node, wanted: &[Type]) -> Typed {
        let typed = self.typed(node);
        self.require(node, typed, wanted)
    }

    fn require(&mut self, node: &Node, typed: Typed, wanted: &[Type]) -> Typed {
        let found = typed.yields();
        let complaint = (!wanted.iter().any(|wanted| wanted.may_be(found))).then(|| {
            let names: Vec<_> = wanted.iter().map(|wanted| wanted.name()).collect();
            let help = (wanted == [Type::Bool]).then(|| NOT_A_CONDITION_HELP.to_owned());
            let message = format!("expected {}, and {}", names.join(" or "), typed.described(node));
            Complaint { help: help.into_iter().collect(), ..Complaint::of_type(message) }
        });
        let is_faulty = complaint.is_some();
        // A loop variable or an argument is one node wherever it is used.
        self.record(node, &format!("use as {wanted:?}"), &[&typed], complaint);
        if is_faulty { Typed::Faulty } else { typed }
    }

    pub fn record(&mut self, node: &Node, aspect: &str, inputs: &[&Typed], complaint: Option<Complaint>) {
        self.walk.record((std::ptr::from_ref(node).addr(), aspect.into()), inputs, complaint, || node.site.place());
    }

    pub fn typed(&mut self, node: &Node) -> Typed {
        let mark = self.walk.mark();
        let typed = self.type_of(node);
        if matches!(node.op, Op::Or(_) | Op::If { .. } | Op::List(_)) && !node.uses.any_of(Uses::CHANGE) {
            self.walk.excuse_alternatives(mark);
        }
        typed
    }

    fn type_of(&mut self, node: &Node) -> Typed {
        let plain = Typed::Plain(node.yields);
        match &node.op {
            Op::Variable(Variable::Object | Variable::OldObject) => self.walk.whole(self.object),
            Op::Variable(Variable::Source | Variable::Waiter) => self.walk.whole(&self.walk.source),
            Op::Local(local, _) => {
                self.locals.iter().rfind(|(known, _)| known == local).map_or(plain, |(_, typed)| typed.clone())
            }
            Op::Index { of, key, .. } => {
                let segment = match (key.constant(), self.typed(key).yields()) {
                    (Some(Value::Text(name)), _) => Segment::Field(name.clone()),
                    (_, Type::Number) => Segment::Elements,
                    _ => Segment::Each,
                };
                let of = self.typed(of);
                self.child(node, &of, &segment)
            }
            Op::Has { of, key } => {
                let of = self.typed(of);
                self.child(node, &of, &Segment::Field(key.clone()));
                plain
            }
            Op::OrValue(optional, default) => Typed::either([self.typed(optional), self.typed(default)]),
            Op::List(items) => Typed::list_of(Typed::either(items.iter().map(|item| self.typed(item)))),
            Op::Not(inner) | Op::Transition(_, inner) => {
                self.expect(inner, &[Type::Bool]);
                plain
            }
            Op::And(parts) | Op::Or(parts) => {
                // A part that decides it in this version guards all the others.
                let guard = parts.iter().find(|part| self.known_truth(part) == Some(matches!(node.op, Op::Or(_))));
                for part in guard.map_or(&parts[..], std::slice::from_ref) {
                    self.expect(part, &[Type::Bool]);
                }
                plain
            }
            Op::If { test, then, otherwise } => {
                self.expect(test, &[Type::Bool]);
                match self.known_truth(test) {
                    Some(holds) => self.typed(if holds { then } else { otherwise }),
                    None => Typed::either([self.typed(then), self.typed(otherwise)]),
                }
            }
            Op::Call(function, args) => self.call(node, *function, args).unwrap_or(plain),
            Op::Loop { kind, over, position, local, body, .. } => {
                self.looping(*kind, over, position.is_some(), *local, body)
            }
            Op::Old(inner) => self.typed(inner),
            Op::Difference { list, key, .. } => {
                let list = self.expect(list, &[Type::List]);
                if let Some(key) = key {
                    self.child(node, &list.elements(), &Segment::Field(key.clone()));
                }
                list
            }
            Op::Named { body, .. } if !is_built_in(&node.site.snippet.place) => {
                let outer = self.walk.call.replace((node.site.place(), node.to_string()));
                let typed = self.typed(body);
                self.walk.call = outer;
                typed
            }
            Op::Named { body, .. } => self.typed(body),
            Op::Regex { function, text, pattern, third, .. } => {
                for text in [text, pattern] {
                    self.expect(text, &[Type::Text]);
                }
                let wanted = if *function == RegexFunction::FindAll { Type::Number } else { Type::Text };
                if let Some(third) = third {
                    self.expect(third, &[wanted]);
                }
                plain
            }
            Op::ChangedExcept(parts, _) | Op::Changed(parts) => {
                for part in parts {
                    self.typed(part);
                }
                plain
            }
            Op::Map(_) | Op::Literal(_) | Op::Variable(Variable::Event) | Op::Native(_) => {
                for part in node.op.children() {
                    self.typed(part);
                }
                plain
            }
        }
    }

    fn child(&mut self, node: &Node, of: &Typed, segment: &Segment) -> Typed {
        let (child, complaint) = self.walk.sampled_child(of, segment);
        self.record(node, "field", &[of], complaint);
        child
    }

    fn looping(&mut self, kind: LoopKind, over: &Node, has_two_variables: bool, local: usize, body: &Node) -> Typed {
        let over = self.expect(over, &[Type::List, Type::Map]);
        let element = match over.yields() {
            Type::Map if has_two_variables => over.child(&Segment::Each).unwrap_or(Typed::ANY),
            Type::Map => Typed::Plain(Type::Text),
            _ => over.elements(),
        };
        self.locals.push((local, element.clone()));
        let body = self.expect(body, &[kind.takes()]);
        self.locals.pop();
        match kind {
            LoopKind::Filter | LoopKind::SortBy => Typed::list_of(element),
            LoopKind::Map => Typed::list_of(body),
            _ => Typed::Plain(kind.yields()),
        }
    }

    /// Gives the result where the schema says more of it than the function does.
    fn call(&mut self, node: &Node, function: Function, args: &[Expr]) -> Option<Typed> {
        match (function, args) {
            // The operands of arithmetic on times are checked when the rule is loaded.
            (Function::Add | Function::Subtract | Function::Negate, _)
                if args.iter().any(|arg| arg.yields.is_time()) =>
            {
                for arg in args {
                    self.typed(arg);
                }
                None
            }
            (Function::In, [item, within]) => {
                let left = self.typed(item);
                let right = self.expect(within, &[Type::List, Type::Map]);
                match (right.yields(), item.constant(), &within.unfolded().op) {
                    (Type::Map, Some(Value::Text(key)), _) => {
                        drop(self.child(node, &right, &Segment::Field(key.clone())))
                    }
                    (Type::Map, ..) => drop(self.require(item, left, &[Type::Text])),
                    (.., Op::List(values)) if right.elements().yields().may_be(left.yields()) => {
                        for value in values {
                            self.among_allowed(&left, value);
                        }
                    }
                    _ => self.alike(node, (item, &left), (&format!("{within}[*]"), &right.elements())),
                }
                None
            }
            (Function::Add, [a, b]) => {
                let [left, right] = [a, b].map(|side| self.expect(side, &[Type::Number, Type::Text, Type::List]));
                self.alike(node, (a, &left), (b, &right));
                Some(match (left.yields(), right.yields()) {
                    (Type::List, _) | (_, Type::List) => {
                        Typed::list_of(Typed::either([left.elements(), right.elements()]))
                    }
                    (left, right) => Typed::Plain(if left == right { left } else { Type::Any }),
                })
            }
            (_, [a, b]) if function.is_comparison() => {
                let left = self.typed(a);
                let right = self.typed(b);
                self.alike(node, (a, &left), (b, &right));
                if matches!(function, Function::Equal | Function::NotEqual) {
                    self.among_allowed(&left, b);
                    self.among_allowed(&right, a);
                }
                None
            }
            (Function::Flatten, [lists]) => {
                let elements = self.expect(lists, &[Type::List]).elements();
                let flat = |choice: &Typed| choice.child(&Segment::Elements).unwrap_or_else(|| choice.clone());
                Some(Typed::list_of(Typed::either(elements.choices().iter().map(flat))))
            }
            _ => {
                let typed: Vec<_> = (0..).zip(args).map(|(at, arg)| self.expect(arg, function.takes(at))).collect();
                let first = typed.into_iter().next()?;
                match function {
                    Function::Last => Some(first.elements()),
                    Function::OptionalOf | Function::OptionalOfNonZero | Function::Value | Function::Unwrap => {
                        Some(first)
                    }
                    Function::Slice | Function::Distinct | Function::Sort | Function::Reverse => Some(first),
                    _ => None,
                }
            }
        }
    }

    fn alike(&mut self, node: &Node, (a, left): Operand<'_>, (b, right): Operand<'_>) {
        // A condition's status is text by convention, also where there is no schema.
        let yields = |typed: &Typed| match typed.one_field() {
            Some(field) if typed.yields() == Type::Any && field.path.to_string().ends_with("conditions[*].status") => {
                Type::Text
            }
            _ => typed.yields(),
        };
        let complaint = (!yields(left).may_be(yields(right))).then(|| Complaint {
            help: requoted((a, left), right).or_else(|| requoted((b, right), left)).into_iter().collect(),
            ..Complaint::of_type(format!("unlike types: {}, and {}", left.described(a), right.described(b)))
        });
        self.record(node, "operands", &[left, right], complaint);
    }

    /// Warns of a constant that the field's `enum` rules out, or that is one typo away from a value in the sample.
    fn among_allowed(&mut self, field: &Typed, constant: &Node) {
        let (Some(Field { kind, path, shape, is_one_of_many }), Some(Value::Text(text))) =
            (field.one_field(), constant.constant())
        else {
            return;
        };
        let listed = match &*shape {
            Shape::Text(listed) if !is_one_of_many && field.choices().len() == 1 => &listed[..],
            _ => &[],
        };
        // Kubernetes' convention, which few schemas spell out.
        let conventional = ["True", "False", "Unknown"].map(Into::into);
        let is_condition = listed.is_empty() && path.to_string().ends_with("conditions[*].status");
        let allowed = if is_condition { &conventional[..] } else { listed };
        let complaint = (!allowed.is_empty() && !text.is_empty() && !allowed.contains(text)).then(|| Complaint {
            code: Code::UnknownValue,
            message: format!("`{path}` is never {constant}"),
            help: vec![did_you_mean(text, allowed).unwrap_or_else(|| format!("its values are {}", allowed.join(", ")))],
        });
        let typo = || {
            let meant = self.walk.catalog.sample.meant_value(&kind, &path, text).filter(|_| allowed.is_empty())?;
            Some(Complaint::of_typo(format!("no {} of the sample has {constant} in `{path}`", kind.kind.kind()), meant))
        };
        let complaint = complaint.or_else(typo);
        self.record(constant, "value", &[], complaint);
    }

    /// Whether it holds, if the kind and the version alone decide that.
    pub fn known_truth(&self, node: &Node) -> Option<bool> {
        if let Value::Bool(holds) = self.known(node)? { Some(holds) } else { None }
    }

    fn known(&self, node: &Node) -> Option<Value> {
        let all = |nodes: &[Expr]| nodes.iter().map(|node| self.known(node)).collect::<Option<Vec<_>>>();
        match &node.op {
            Op::Literal(value) => Some(value.clone()),
            Op::Named { body, .. } => self.known(body),
            Op::Index { .. } => {
                let (variable, path) = node.field_path()?;
                let KindRef { kind, version } = if matches!(variable, Variable::Source | Variable::Waiter) {
                    &self.walk.source
                } else {
                    self.object
                };
                match &path[..] {
                    [field] if field == "apiVersion" => Some(Value::text(kind.api_version(version.as_ref()?))),
                    [field] if field == "kind" && !kind.is_pattern() => Some(Value::text(kind.kind())),
                    _ => None,
                }
            }
            Op::Not(inner) => self.known_truth(inner).map(|holds| Value::Bool(!holds)),
            Op::And(parts) | Op::Or(parts) => {
                let decisive = matches!(node.op, Op::Or(_));
                let truths: Vec<_> = parts.iter().map(|part| self.known_truth(part)).collect();
                let decided = truths.contains(&Some(decisive));
                (decided || !truths.contains(&None)).then_some(Value::Bool(decided == decisive))
            }
            Op::If { test, then, otherwise } => self.known(if self.known_truth(test)? { then } else { otherwise }),
            Op::List(items) => all(items).map(Value::list),
            Op::Call(function, args) => function.apply(&all(args).filter(|args| function.cost(args) < MAX_COST)?).ok(),
            Op::Regex { function: RegexFunction::Matches, text, compiled: Some(regex), .. } => {
                Some(Value::Bool(regex.is_match(self.known(text)?.as_str())))
            }
            _ => None,
        }
    }
}

/// How one side of an operator is written, and what it is.
type Operand<'o> = (&'o dyn std::fmt::Display, &'o Typed);

/// A constant with its quotes put on or taken off, if that would make it like `other`.
pub(super) fn requoted((code, typed): Operand<'_>, other: &Typed) -> Option<String> {
    let constant = Value::from(&serde_json::from_str(&code.to_string()).ok()?);
    let meant = match (typed.yields(), other.yields()) {
        (Type::Bool, Type::Text) => {
            let status = if constant.is_zero() { "False" } else { "True" };
            return Some(format!("did you mean `\"{code}\"`? A condition's status would be `\"{status}\"`"));
        }
        (Type::Number, Type::Text) => format!("\"{code}\""),
        (Type::Text, wanted) => {
            let bare = constant.as_str().to_lowercase();
            (Type::of(&Value::from(&serde_json::from_str(&bare).ok()?)) == wanted).then_some(bare)?
        }
        _ => return None,
    };
    Some(format!("did you mean `{meant}`?"))
}
