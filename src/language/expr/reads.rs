//! Which fields an expression reads, and how much it needs of each.

use super::{
    functions::Function,
    node::{Expr, LoopKind, Node, Op, Type, Uses, Variable},
};
use crate::model::value::{
    Value,
    projection::{FieldPath, Keep, Projection, Segment},
};

/// Past this many possible origins of one value, they are all kept whole and no longer followed.
const MAX_ORIGINS: usize = 64;

/// What is read of `object` or `oldObject`, and of `source` or `waiter`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Reads {
    pub object: Projection,
    pub source: Projection,
}

impl Reads {
    /// All of it, where `object` and `waiter` are one object.
    pub fn of_one_object(mut self) -> Projection {
        self.object.merge(&self.source);
        self.object
    }
}

/// A field that a value may be, or may hold inside `nesting` computed lists.
#[derive(Clone, PartialEq)]
struct Origin {
    of_source: bool,
    path: FieldPath,
    nesting: usize,
}

impl Node {
    /// What must be kept for the whole value of this expression to come out right.
    pub fn reads(&self) -> Reads {
        let mut analysis = Analysis::default();
        analysis.need(self, Keep::Whole);
        analysis.reads
    }

    /// What it reads other than to compare it with a constant or with its earlier states, or to see if it is empty.
    /// `result` is how much is needed of its own value.
    #[cfg(feature = "cli")]
    pub fn reads_beyond_comparing(&self, result: Keep) -> Reads {
        let mut analysis = Analysis { skips_comparisons: true, ..Analysis::default() };
        analysis.need(self, result);
        analysis.reads
    }

    /// The same as [`Self::reads`], where the value is a name, a map of which only `fields` matter, or a list of those.
    pub fn reads_of_references(&self, fields: &[&str]) -> Reads {
        let mut analysis = Analysis::default();
        for origin in analysis.origins(self) {
            for reference in [origin.path.then(Segment::Elements), origin.path.clone()] {
                analysis.root(&origin).add(&reference, Keep::Scalar);
                for field in fields {
                    analysis.root(&origin).add(&reference.then(Segment::Field((*field).into())), Keep::Whole);
                }
            }
        }
        analysis.reads
    }
}

#[derive(Default)]
struct Analysis {
    reads: Reads,
    locals: Vec<(usize, Vec<Origin>)>,
    skips_comparisons: bool,
}

impl Analysis {
    fn root(&mut self, origin: &Origin) -> &mut Projection {
        if origin.of_source { &mut self.reads.source } else { &mut self.reads.object }
    }

    fn keep(&mut self, origins: &[Origin], keep: Keep) {
        for origin in origins {
            self.root(origin).add(&origin.path, keep);
        }
    }

    fn keep_unnested(&mut self, origins: &[Origin], keep: Keep) {
        for origin in origins.iter().filter(|origin| origin.nesting == 0) {
            self.root(origin).add(&origin.path, keep);
        }
    }

    fn need(&mut self, node: &Node, keep: Keep) {
        let origins = self.origins(node);
        self.keep(&origins, keep);
    }

    /// The origins of what is at `segment` inside a value. Whether that is there, and of what type, is always needed.
    fn step(&mut self, origins: Vec<Origin>, segment: &Segment) -> Vec<Origin> {
        let step = |origin: Origin| match origin.nesting {
            0 => Origin { path: origin.path.then(segment.clone()), ..origin },
            nesting => Origin { nesting: nesting - 1, ..origin },
        };
        let inside: Vec<_> = origins.into_iter().map(step).collect();
        self.keep(&inside, Keep::Shape);
        inside
    }

    fn inside(&mut self, node: &Node, segment: &Segment) -> Vec<Origin> {
        let origins = self.origins(node);
        self.step(origins, segment)
    }

    fn any_of<'n>(&mut self, nodes: impl IntoIterator<Item = &'n Expr>) -> Vec<Origin> {
        nodes.into_iter().flat_map(|node| self.origins(node)).collect()
    }

    fn origins(&mut self, node: &Node) -> Vec<Origin> {
        let mut distinct = Vec::new();
        for origin in self.find_origins(node) {
            if distinct.len() == MAX_ORIGINS {
                self.keep(&[origin], Keep::Whole);
            } else if !distinct.contains(&origin) {
                distinct.push(origin);
            }
        }
        distinct
    }

    fn find_origins(&mut self, node: &Node) -> Vec<Origin> {
        let in_a_list = |origins: Vec<Origin>| {
            origins.into_iter().map(|origin| Origin { nesting: origin.nesting + 1, ..origin }).collect()
        };
        if self.skips_comparisons
            && let Some(operands) = only_compared(node)
        {
            for operand in operands {
                self.need(operand, Keep::Shape);
            }
            return Vec::new();
        }
        let root = |of_source| vec![Origin { of_source, path: FieldPath::default(), nesting: 0 }];
        match &node.op {
            Op::Variable(Variable::Object | Variable::OldObject) => return root(false),
            Op::Variable(Variable::Source | Variable::Waiter) => return root(true),
            Op::Local(number, _) => {
                return self
                    .locals
                    .iter()
                    .rev()
                    .find(|(local, _)| local == number)
                    .map(|(_, origins)| origins.clone())
                    .unwrap_or_default();
            }
            Op::Index { of, key, .. } => return self.index(of, key),
            Op::Old(inner) | Op::Named { body: inner, .. } => return self.origins(inner),
            Op::OrValue(a, b) => return self.any_of([a, b]),
            Op::If { test, then, otherwise } => {
                self.need(test, Keep::Whole);
                return self.any_of([then, otherwise]);
            }
            Op::List(items) => return in_a_list(self.any_of(items)),
            Op::Call(Function::Add, args) => {
                // A sum may be of strings or numbers, but a list's elements are needed only as far as they are used.
                let origins = self.any_of(args);
                self.keep_unnested(&origins, Keep::Scalar);
                return in_a_list(self.step(origins, &Segment::Elements));
            }
            Op::Call(function, args) if function.is_identity() => return self.any_of(args),
            Op::Call(Function::Last, args) => return self.inside(&args[0], &Segment::Elements),
            Op::Call(Function::Unwrap | Function::Slice, args) => {
                for position in &args[1..] {
                    self.need(position, Keep::Whole);
                }
                return in_a_list(self.inside(&args[0], &Segment::Elements));
            }
            Op::Call(Function::HasValue, args) => self.need(&args[0], Keep::Shape),
            // A digest has no type.
            Op::Call(Function::Type, args) => {
                let origins = self.any_of(args);
                self.keep_unnested(&origins, Keep::Scalar);
            }
            Op::Call(Function::Flatten, args) if args.len() == 1 => {
                let lists = self.any_of(args);
                let elements = self.step(lists, &Segment::Elements);
                let inner = self.step(elements.clone(), &Segment::Elements);
                return in_a_list(elements.into_iter().filter(|origin| origin.nesting == 0).chain(inner).collect());
            }
            Op::Loop { kind, over, position, local, body, .. } => {
                // Over a map a lone variable is a key, so no value of a map is needed for it.
                let range = self.origins(over);
                let values = self.step(range.clone(), &Segment::Each);
                let elements = if position.is_some() { values } else { self.step(range, &Segment::Elements) };
                self.locals.push((*local, elements.clone()));
                let results = self.origins(body);
                self.locals.pop();
                if *kind == LoopKind::Map {
                    return in_a_list(results);
                }
                self.keep(&results, Keep::Whole);
                if matches!(kind, LoopKind::Filter | LoopKind::SortBy) {
                    return in_a_list(elements);
                }
            }
            Op::Has { of, key } => drop(self.inside(of, &Segment::Field(key.clone()))),
            Op::Call(Function::Size, args) => {
                let origins = self.any_of(args);
                self.keep_unnested(&origins, Keep::Scalar);
                self.step(origins, &Segment::Each);
            }
            // On a map this asks no more than `has`; on what may be a list it needs the elements.
            Op::Call(Function::In, args) if args[1].yields == Type::Map => drop(self.index(&args[1], &args[0])),
            Op::Call(Function::In, args) => {
                self.need(&args[0], Keep::Whole);
                let origins = self.origins(&args[1]);
                let elements = self.step(origins.clone(), &Segment::Elements);
                self.keep(&elements, Keep::Whole);
                self.step(origins, &Segment::Each);
            }
            Op::Call(Function::Equal | Function::NotEqual, args) if is_same_field(&args[0], &args[1]) => {
                for arg in args {
                    self.need(arg, Keep::Digest);
                }
            }
            Op::Changed(any) => {
                for arg in any {
                    self.need(arg, if arg.field_path().is_some() { Keep::Digest } else { Keep::Whole });
                }
            }
            Op::ChangedExcept(_, ignored) => {
                let ignored: Vec<_> = ignored.iter().map(|path| &path.0[..]).collect();
                self.reads.object.merge(&Projection::all_but(&ignored));
            }
            Op::Native(_) => self.reads.object.merge(&Projection::WHOLE),
            op => op.children().into_iter().for_each(|child| self.need(child, Keep::Whole)),
        }
        Vec::new()
    }

    fn index(&mut self, of: &Node, key: &Node) -> Vec<Origin> {
        self.need(key, Keep::Whole);
        match key.constant() {
            Some(Value::Text(field)) => self.inside(of, &Segment::Field(field.clone())),
            _ => self.inside(of, &Segment::Each),
        }
    }
}

/// The operands of `node`, if it gives the same when each text in them that is no constant is swapped for another.
fn only_compared(node: &Node) -> Option<Vec<&Expr>> {
    fn is_constant(node: &Expr) -> bool {
        node.constant().is_some() || matches!(&node.unfolded().op, Op::List(items) if items.iter().all(is_constant))
    }
    match &node.op {
        Op::Changed(all) => Some(all.iter().collect()),
        Op::Call(function @ (Function::Equal | Function::NotEqual | Function::Greater | Function::In), args) => {
            match &args[0].unfolded().op {
                Op::Call(Function::Size, sized) if args[1].constant() == Some(&Value::Int(0)) => Some(vec![&sized[0]]),
                _ if *function == Function::Greater => None,
                _ => args.iter().any(is_constant).then(|| args.iter().collect()),
            }
        }
        _ => None,
    }
}

/// Whether the two are one field of the watched object, in its old and its new state.
fn is_same_field(a: &Node, b: &Node) -> bool {
    let of_object = |node: &Node| node.field_path().filter(|_| !node.uses.any_of(Uses::SOURCE)).map(|(_, path)| path);
    of_object(a).is_some_and(|path| Some(path) == of_object(b))
}
