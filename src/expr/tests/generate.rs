//! Random expressions and objects that mostly fit each other: a field's name says what type it usually has.

use fastrand::Rng;
use serde_json::{Value as Json, json};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sort {
    Bool,
    Int,
    Float,
    Text,
    Texts,
    Ints,
    Items,
    Item,
    Labels,
}

use Sort::{Bool, Float, Int, Ints, Item, Items, Labels, Text, Texts};

const FIELDS: [(&str, Sort); 10] = [
    ("b", Bool),
    ("n", Int),
    ("f", Float),
    ("s", Text),
    ("t", Text),
    ("ss", Texts),
    ("ns", Ints),
    ("items", Items),
    ("o", Item),
    ("m", Labels),
];
const TEXTS: [&str; 9] = ["", "a", "b", "s", "ab", "a,b", " Ab ", "Éa", "aXa"];
const INTS: [i64; 8] = [0, 0, 1, 1, 2, -3, 7, i64::MAX];
const FLOATS: [f64; 5] = [0.0, 0.5, -1.5, 2.0, 1e300];

pub(super) struct Generator {
    pub rng: Rng,
    /// Whether to go beyond CEL: functions of two states, shorthands, loops that keep a map's order, and JSON's `null`.
    extended: bool,
    in_two_states: bool,
    locals: Vec<(String, Sort)>,
}

impl Generator {
    pub fn new(seed: u64, extended: bool) -> Self {
        Self { rng: Rng::with_seed(seed), extended, in_two_states: false, locals: Vec::new() }
    }

    fn pick<T: Copy>(&mut self, all: &[T]) -> T {
        all[self.rng.usize(..all.len())]
    }

    fn one_in(&mut self, count: u8) -> bool {
        self.rng.u8(..count) == 0
    }

    pub fn sort(&mut self) -> Sort {
        self.pick(&FIELDS).1
    }

    pub fn object(&mut self) -> Json {
        let mut object = self.json(Item, 2);
        object["metadata"] = json!({
            "name": self.pick(&TEXTS), "uid": self.pick(&TEXTS), "resourceVersion": self.pick(&TEXTS),
            "labels": self.json(Labels, 0),
        });
        (object["apiVersion"], object["kind"]) = (json!("a/v1"), json!("A"));
        object
    }

    /// `object` with one small edit, which is what a digest or a projection could miss.
    pub fn edited(&mut self, object: &Json) -> Json {
        let mut edited = object.clone();
        let mut place = &mut edited;
        let mut depth = 0;
        while depth == 0 || !self.one_in(4) {
            let is_type_meta = |key: &str| ["apiVersion", "kind"].contains(&key);
            let keys = place.as_object().into_iter().flat_map(|fields| fields.keys());
            let keys: Vec<_> = keys.filter(|key| !is_type_meta(key)).cloned().collect();
            place = match (self.rng.choice(keys), place.as_array().map_or(0, Vec::len)) {
                (Some(key), _) => &mut place[key],
                (None, 0) => break,
                (None, length) => &mut place[self.rng.usize(..length)],
            };
            depth += 1;
        }
        let sort = match place {
            Json::Bool(_) => Bool,
            Json::String(_) => Text,
            _ => self.sort(),
        };
        *place = if self.extended && self.one_in(4) { Json::Null } else { self.json(sort, 1) };
        edited
    }

    fn json(&mut self, sort: Sort, depth: u8) -> Json {
        let mut list = |of| (0..self.rng.usize(..4)).map(|_| self.json(of, depth)).collect();
        match sort {
            Texts => list(Text),
            Ints => list(Int),
            Items => list(Item),
            Bool => json!(self.rng.bool()),
            Int => json!(self.pick(&INTS)),
            Float => json!(self.pick(&FLOATS)),
            Text => json!(self.pick(&TEXTS)),
            Labels => (0..self.rng.usize(..4)).map(|_| (self.pick(&TEXTS[..4]), self.pick(&TEXTS))).collect(),
            Item => {
                let mut fields = serde_json::Map::new();
                for (name, sort) in FIELDS {
                    let sort = if self.one_in(30) { self.sort() } else { sort };
                    if self.extended && self.one_in(20) {
                        fields.insert(name.to_owned(), Json::Null);
                    } else if !self.one_in(10) && (depth > 0 || !matches!(sort, Item | Items)) {
                        fields.insert(name.to_owned(), self.json(sort, depth.saturating_sub(1)));
                    }
                }
                fields.into()
            }
        }
    }

    fn field_name(&mut self, sort: Sort) -> &'static str {
        let names: Vec<_> = FIELDS.iter().filter(|field| field.1 == sort).map(|field| field.0).collect();
        self.pick(&names)
    }

    fn path(&mut self, sort: Sort) -> String {
        let root = if self.one_in(6) && !self.in_two_states { "oldObject" } else { "object" };
        match (self.rng.u8(..8), sort) {
            (0..3, Item) => root.to_owned(),
            (0, Labels) => format!("{root}.metadata.labels"),
            (0, Text) => format!("{root}.{}", self.pick(&["kind", "metadata.name", "metadata.uid", "m.a", "m.b"])),
            (1 | 2, _) => format!("{root}.o.{}", self.field_name(sort)),
            _ => format!("{root}.{}", self.field_name(sort)),
        }
    }

    fn leaf(&mut self, sort: Sort) -> String {
        let field = self.field_name(sort);
        let locals = self.locals.iter().filter_map(|(name, of)| match of {
            _ if *of == sort => Some(name.clone()),
            Item => Some(format!("{name}.{field}")),
            _ => None,
        });
        match self.rng.choice(locals.collect::<Vec<_>>()) {
            Some(local) if !self.one_in(4) => local,
            _ if matches!(sort, Item | Items) || !self.one_in(3) => self.path(sort),
            _ if self.one_in(20) => "null".to_owned(),
            _ => self.json(sort, 0).to_string(),
        }
    }

    pub fn expression(&mut self, sort: Sort, depth: u8) -> String {
        let sort = if self.one_in(40) { self.sort() } else { sort };
        if depth == 0 || self.one_in(6) {
            return self.leaf(sort);
        }
        let field = self.field_name(sort);
        let mut templates = vec!["(B ? X : X)", "O.#", "O['#']", "O.?#.orValue(X)", "O.?o.#.orValue(X)", "[X, X][0]"];
        templates.extend(["{'k': X, 'l': A}.k", "O[?'#'].orValue(X)"]);
        templates.extend(templates_for(sort));
        if self.extended {
            templates.extend(extended_templates_for(sort, self.in_two_states));
        }
        let template = self.pick(&templates);
        self.fill(template, field, sort, depth - 1)
    }

    /// Each capital letter outside a name is a hole. `@` binds a variable to the elements of the hole before it,
    /// `$` starts a function of two states, and `P` is one path wherever it stands.
    fn fill(&mut self, template: &str, field: &str, own: Sort, depth: u8) -> String {
        let (outer_locals, outer_state) = (self.locals.clone(), self.in_two_states);
        let (any, list) = (self.sort(), self.pick(&[Texts, Ints, Items]));
        let (mut text, mut last, mut path) = (String::new(), own, None);
        for (at, c) in template.char_indices() {
            let in_a_name = template[..at].ends_with(|c: char| c.is_ascii_lowercase());
            let hole = [Bool, Int, Float, Text, Texts, Ints, Items, Item, Labels, own, any, list];
            match "BNFSTUIOMXAL".find(c).filter(|_| !in_a_name) {
                Some(index) => {
                    last = hole[index];
                    let part = self.expression(last, depth);
                    // CEL leaves the order of a map's keys open, so a list is never made from a stray map.
                    let makes_a_list = [".map(", ".filter("].iter().any(|name| template[at + 1..].starts_with(name));
                    text +=
                        &if makes_a_list && !self.extended && last != Labels { format!("({part} + [])") } else { part };
                }
                None if c == '@' => {
                    let name = format!("x{}", self.rng.u8(..3));
                    self.locals.retain(|(known, _)| *known != name);
                    text += &name;
                    let element = [(Ints, Int), (Items, Item)].into_iter().find(|(of, _)| *of == last);
                    self.locals.push((name, element.map_or(Text, |(_, element)| element)));
                }
                None if c == '$' => (self.in_two_states, self.locals) = (true, Vec::new()),
                None if c == '#' => text += field,
                None if c == 'P' => text += path.get_or_insert_with(|| self.path(any)),
                None if c == 'Q' => {
                    let sort = self.sort();
                    text += &self.path(sort);
                }
                None => text.push(c),
            }
        }
        (self.locals, self.in_two_states) = (outer_locals, outer_state);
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
            "S.contains(S)", "S.matches('^a|b$')", "S.matches(S)", "L.exists(@, B)", "L.all(@, B)",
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
fn extended_templates_for(sort: Sort, in_two_states: bool) -> &'static [&'static str] {
    match (sort, in_two_states) {
        (Bool, false) => &[
            "$became(B)", "$ceased(B)", "$flipped(B)", "$changed(A)", "$changed(P)", "$changed(P)", "$changed(Q, Q)",
            "$changedExcept()", "$changedExcept(Q)", "$changedExcept(Q, Q)", "$(old(P) == P)", "$(P != old(P))",
            "(event == 'update')", "(event != 'create' && B)", "hasLabel(S)",
        ],
        (Items, false) => &["$added(I)", "$removed(I, 's')", "$added(I, 'n')", "$old(X)"],
        (Texts | Ints, false) => &["$added(X)", "$removed(X)", "$old(X)", "M.map(@, S)"],
        (Text, _) => &["label(S)", "labelValue(S)", "regex.replace(S, 'a+', S)", "O[S]", "string(A)", "string(int(A))",
            "string(timestamp(N) + duration(string(N) + 's'))"],
        (_, false) => &["$old(X)"],
        (_, true) => &[],
    }
}
