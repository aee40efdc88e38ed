//! Random expressions that mostly fit the random objects.
//!
//! proptest makes and shrinks a tree of choices, from which the text follows. Each choice's simplest option comes first.

use std::fmt;

use proptest::{prelude::*, sample::Index};
use serde_json::json;

use super::objects::{
    FIELDS, FLOATS, INTS, SORTS,
    Sort::{self, Bool, Float, Int, Ints, Item, Items, Labels, Text, Texts},
    TEXTS,
};

/// The most holes in a template.
const HOLES: usize = 4;

#[derive(Clone, Debug)]
struct Choices {
    own: [Index; 12],
    /// Those for a template's holes. Without them it is a leaf.
    parts: Option<Vec<Choices>>,
}

fn choices(depth: u8) -> BoxedStrategy<Choices> {
    let parts = match depth.checked_sub(1) {
        Some(depth) => prop::option::weighted(0.8, vec![choices(depth); HOLES]).boxed(),
        None => Just(None).boxed(),
    };
    (parts, any::<[Index; 12]>()).prop_map(|(parts, own)| Choices { own, parts }).boxed()
}

/// An expression's text, which prints as it is.
#[derive(Clone)]
pub(super) struct Source(pub String);

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// `extended` goes beyond the `cel` crate: functions of two states, shorthands, and the API server's libraries.
pub(super) fn expression(sorts: &'static [Sort], extended: bool) -> impl Strategy<Value = Source> {
    (prop_oneof![choices(1), choices(2), choices(3)], prop::sample::select(sorts))
        .prop_map(move |(choices, sort)| Source(Writer::new(&choices, extended).expression(sort)))
}

/// The same, with `template` at the top.
pub(super) fn expression_from(template: &'static str, sort: Sort) -> impl Strategy<Value = Source> {
    (vec![choices(1); HOLES], choices(0))
        .prop_map(move |(parts, top)| Source(Writer::new(&top, true).fill(template, sort, &parts)))
}

/// Every template that only `extended` expressions use.
pub(super) fn extended_templates() -> impl Iterator<Item = (&'static str, Sort)> {
    let of = |sort: &Sort| [change_templates_for(*sort), library_templates_for(*sort)].concat();
    SORTS.iter().flat_map(move |sort| of(sort).into_iter().map(|template| (template, *sort)))
}

/// Writes one node.
#[derive(Clone)]
struct Writer<'c> {
    choices: &'c Choices,
    used: usize,
    extended: bool,
    in_two_states: bool,
    locals: Vec<(String, Sort)>,
}

impl<'c> Writer<'c> {
    fn new(choices: &'c Choices, extended: bool) -> Self {
        Self { choices, used: 0, extended, in_two_states: false, locals: Vec::new() }
    }

    fn below(&mut self, count: usize) -> usize {
        self.used += 1;
        self.choices.own[self.used % self.choices.own.len()].index(count)
    }

    fn pick<T: Clone>(&mut self, all: &[T]) -> T {
        all[self.below(all.len())].clone()
    }

    fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == count - 1
    }

    fn field_name(&mut self, sort: Sort) -> &'static str {
        self.pick(&FIELDS.iter().filter(|field| field.1 == sort).map(|field| field.0).collect::<Vec<_>>())
    }

    fn path(&mut self, sort: Sort) -> String {
        let root = if self.one_in(6) && !self.in_two_states { "oldObject" } else { "object" };
        match (self.below(8), sort) {
            (0..3, Item) => root.to_owned(),
            (7, Labels) => format!("{root}.metadata.labels"),
            (7, Text) => format!("{root}.{}", self.pick(&["kind", "metadata.name", "metadata.uid", "m.a", "m.b"])),
            (5 | 6, _) => format!("{root}.o.{}", self.field_name(sort)),
            _ => format!("{root}.{}", self.field_name(sort)),
        }
    }

    fn literal(&mut self, sort: Sort) -> String {
        let count = self.below(3);
        let literal = match sort {
            _ if self.one_in(20) => json!(null),
            Bool => json!(self.one_in(2)),
            Int => json!(self.pick(INTS)),
            Float => json!(self.pick(FLOATS)),
            Text => json!(self.pick(TEXTS)),
            Texts => (0..count).map(|_| self.pick(TEXTS)).collect(),
            Ints => (0..count).map(|_| self.pick(INTS)).collect(),
            _ => (0..count).map(|_| (self.pick(&TEXTS[..4]), self.pick(TEXTS))).collect(),
        };
        literal.to_string()
    }

    fn leaf(&mut self, sort: Sort) -> String {
        let field = self.field_name(sort);
        let locals = self.locals.iter().filter_map(|(name, of)| match of {
            _ if *of == sort => Some(name.clone()),
            Item => Some(format!("{name}.{field}")),
            _ => None,
        });
        match &locals.collect::<Vec<_>>()[..] {
            locals @ [_, ..] if !self.one_in(4) => self.pick(locals),
            _ if matches!(sort, Item | Items) || !self.one_in(3) => self.path(sort),
            _ => self.literal(sort),
        }
    }

    fn expression(&mut self, sort: Sort) -> String {
        let sort = if self.one_in(40) { self.pick(SORTS) } else { sort };
        let Some(parts) = &self.choices.parts else { return self.leaf(sort) };
        let mut templates = vec!["O.#", "(B ? X : X)", "O['#']", "O.?#.orValue(X)", "O.?o.#.orValue(X)", "[X, X][0]"];
        templates.extend(["{'k': X, 'l': A}.k", "O[?'#'].orValue(X)"]);
        templates.extend(templates_for(sort));
        if self.extended {
            templates.extend(library_templates_for(sort));
        }
        if self.extended && !self.in_two_states {
            templates.extend(change_templates_for(sort).repeat(2));
        }
        let template = self.pick(&templates);
        self.fill(template, sort, parts)
    }

    /// Each capital letter outside a name is a hole. `@` binds a variable to the elements of the hole before it, and
    /// `§` to their positions; `~` binds one to `A`. `$` starts a function of two states. `P` is one path wherever it
    /// stands, and `Q` any path. `#` is a field of the template's own sort, and `.%` any field.
    fn fill(&mut self, template: &str, own: Sort, parts: &[Choices]) -> String {
        let any = self.pick(SORTS);
        let list = self.pick(&[Texts, Ints, Items]);
        let mut text = String::new();
        let mut last = own;
        let mut path = None;
        let mut parts = parts.iter();
        for (at, c) in template.char_indices() {
            let in_a_name = template[..at].ends_with(|c: char| c.is_ascii_lowercase());
            let hole = [Bool, Int, Float, Text, Texts, Ints, Items, Item, Labels, own, any, list];
            match ("BNFSTUIOMXAL".find(c), c) {
                (Some(_), _) | (_, 'P' | 'Q') if in_a_name => text.push(c),
                (Some(index), _) => {
                    last = hole[index];
                    let part = Writer { choices: parts.next().unwrap(), used: 0, ..self.clone() }.expression(last);
                    // CEL leaves the order of a map's keys open, so a list is never made from a stray map.
                    let makes_a_list = [".map(", ".filter("].iter().any(|name| template[at + 1..].starts_with(name));
                    text +=
                        &if makes_a_list && !self.extended && last != Labels { format!("({part} + [])") } else { part };
                }
                (_, '@' | '§' | '~') => {
                    let name = format!("{}{}", if c == '§' { 'k' } else { 'x' }, self.below(3));
                    self.locals.retain(|(known, _)| *known != name);
                    text += &name;
                    let sort = match (c, last) {
                        ('~', _) => any,
                        ('§', Texts | Ints | Items) | ('@', Ints) => Int,
                        ('@', Items) => Item,
                        _ => Text,
                    };
                    self.locals.push((name, sort));
                }
                (_, '$') => (self.in_two_states, self.locals) = (true, Vec::new()),
                (_, '#') => text += self.field_name(own),
                (_, '%') if template[..at].ends_with(['.', '?']) => text += self.pick(&FIELDS).0,
                (_, 'P') => text += path.get_or_insert_with(|| self.path(any)),
                (_, 'Q') => {
                    let sort = self.pick(SORTS);
                    text += &self.path(sort);
                }
                _ => text.push(c),
            }
        }
        text
    }
}

#[rustfmt::skip]
fn templates_for(sort: Sort) -> &'static [&'static str] {
    match sort {
        Bool => &[
            "(!B)", "(B && B)", "(B || B)", "(B && B || B)", "(A == A)", "(A != A)", "(N == F)", "(A == null)",
            "(N < N)", "(N >= F)", "(F <= F)", "(S > S)", "(B < B)", "(N in U)", "(F in U)", "(S in T)", "(S in M)",
            "(O in I)", "('n' in O)", "has(O.s)", "has(O.o.n)", "has(M.a)", "S.startsWith(S)", "S.endsWith(S)",
            "S.contains(S)", "S.matches('^a|b')", "S.matches(S)", "L.exists(@, B)", "L.all(@, B)",
            "L.exists_one(@, B)", "M.exists(@, B)", "M.all(@, B)",
        ],
        Int => &[
            "(N + N)", "(N - N)", "(N * N)", "(N / N)", "(N % N)", "(-N)", "size(L)", "size(S)", "M.size()", "size(O)",
            "U[N]", "U[?N].orValue(N)", "size(M.filter(@, B))", "size(I.map(@, L).flatten())",
        ],
        Float => &["(F + F)", "(F - F)", "(F * F)", "(F / F)", "(-F)"],
        Text => &["(S + S)", "S.lowerAscii()", "S.trim()", "S.replace(S, S)", "M[S]", "T[0]", "M[?S].orValue(S)"],
        Texts => &[
            "S.split(S)", "[S, S]", "(T + T)", "T.filter(@, B)", "L.map(@, S)", "L.map(@, B, S)", "[T, T].flatten()",
            "I.map(@, T).flatten()",
        ],
        Ints => &["[N, N]", "(U + U)", "U.filter(@, B)", "L.map(@, N)", "[U, [N], N].flatten()"],
        Items => &["[O]", "(I + I)", "I.filter(@, B)", "I.map(@, O)", "I.map(@, I).flatten()"],
        Item => &["I[0]", "I[N]", "{'s': S, 'n': N, 'o': O}"],
        // Our maps are JSON's, and take no other key than a string.
        Labels => &["{'a': S, 'b': S}", "{'' + S: S}"],
    }
}

#[rustfmt::skip]
fn change_templates_for(sort: Sort) -> &'static [&'static str] {
    match sort {
        Bool => &[
            "$became(B)", "$ceased(B)", "$flipped(B)", "$changed(A)", "$changed(P)", "$changed(P)", "$changed(Q, Q)",
            "$changedExcept()", "$changedExcept(Q)", "$changedExcept(Q, Q)", "$(old(P) == P)", "$(P != old(P))",
            "$changedExcept(Q.map(e, e.%))", "$changedExcept(object.items.map(e, e.%), object.items.map(e, e.o.%), Q)",
            "$changedExcept(object.items.map(e, e.items.map(f, f.%)), object.o.items.map(e, e.%))",
            "(event == 'update')", "(event != 'create' && B)",
        ],
        Items => &["$added(I)", "$removed(I, 's')", "$added(I, 'n')", "$old(X)"],
        Texts | Ints => &["$added(X)", "$removed(X)", "$old(X)"],
        _ => &["$old(X)"],
    }
}

#[rustfmt::skip]
fn library_templates_for(sort: Sort) -> &'static [&'static str] {
    match sort {
        Bool => &[
            "hasLabel(S)", "bool(string(B))", "(type(A) == type(A))", "[type(P) == string, type(P) == list][N]",
            "L.exists(§, @, B)", "M.all(§, @, B)", "O.existsOne(§, ~, B)", "O.?%.hasValue()", "L[?N].hasValue()",
            "(O.?% == optional.of(A))", "(O.?% != optional.none())", "optional.ofNonZeroValue(A).hasValue()",
            "U.isSorted()", "sets.contains(L, L)", "sets.equivalent(L, L)", "sets.intersects(L, L)", "isQuantity(S)",
            "quantity(N).isInteger()", "quantity(N).isLessThan(quantity(N))", "isSemver(S, B)",
            "semver(string(size(S)), true).isGreaterThan(semver('1.0.0'))",
        ],
        Int => &[
            "int(N)", "S.indexOf(S, N)", "T.indexOf(S)", "S.lastIndexOf(S)", "I.lastIndexOf(O)", "U.min()", "U.max()",
            "U.sum()", "quantity(N).add(N).sub(quantity(N)).asInteger()", "sign(quantity(N))",
            "quantity(N).compareTo(quantity(F))", "[semver(string(size(S)), true)].map(v, v.major() + v.minor() + v.patch())[0]",
            "[timestamp(N)].map(t, t.getFullYear() + t.getMonth() + t.getDate() + t.getDayOfMonth() + t.getDayOfWeek())[0]",
            "[timestamp(N)].map(t, t.getDayOfYear() + t.getHours() + t.getMinutes() + t.getSeconds() + t.getMilliseconds())[0]",
        ],
        Float => &["double(N)", "dyn(X)", "quantity(N).asApproximateFloat()"],
        Text => &[
            "label(S)", "labelValue(S)", "regex.replace(S, 'a+', S)", "O[S]", "string(A)", "string(int(A))",
            "string(timestamp(N) + duration(string(N) + 's'))", "S.upperAscii()", "S.charAt(N)", "S.substring(N)", "T.join(S)",
            "S.replace(S, S, N)", "strings.quote(S)", "'%s:%d'.format([S, N])", "S.reverse()", "S.find('a.')",
            "O.?#.or(M[?S]).value()", "O.?o.optFlatMap(e, e.?#).orValue(X)",
        ],
        Texts => &[
            "M.map(@, S)", "S.split(S, N)", "S.findAll('a', N)", "T.sort()", "M.transformList(§, @, S)", "[?O.?s, S, ?T.last()]",
            "optional.unwrap(I.map(@, O.?#))",
        ],
        Ints => &["lists.range(size(L))", "L.transformList(§, @, B, N)", "[[U], U].flatten(N)", "U.distinct()"],
        Labels => &["M.transformMap(§, @, S)", "M.transformMap(§, @, B, S)", "L.transformMapEntry(§, @, M)", "{?'a': O.?s, 'b': S}"],
        Items => &["I.sortBy(@, N)", "I.slice(0, N)", "I.reverse()", "I.distinct()", "dyn(X)", "[I.first(), O.?o].unwrapOpt()"],
        Item => &["I.first().value()", "I.last().orValue(O)", "optional.of(A).optMap(~, O).value()", "(B ? O.?o : I[?0]).orValue(O)"],
    }
}
