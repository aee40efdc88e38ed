//! The macros that go through a list or a map.

use super::{Evaluator, Outcome, Unknown, outcome};
use crate::{
    language::expr::{
        functions,
        node::{LoopKind, Node, Type},
    },
    model::{change::Verdict, value::Value},
};

impl Evaluator<'_> {
    pub(super) fn run_loop(
        &mut self,
        kind: LoopKind,
        over: &Node,
        position: Option<usize>,
        local: usize,
        body: &Node,
        state: &Value,
    ) -> Outcome {
        let whole = self.value(over, state)?;
        let range = match &whole {
            Value::Map(map) if position.is_some() => &Value::list(map.entries().iter().map(|(_, value)| value.clone())),
            Value::Map(map) => &Value::list(map.entries().iter().map(|(key, _)| Value::Text(key.clone()))),
            Value::List(_) | Value::Absent | Value::Null => &whole,
            other => return Err(self.fail(over, format!("cannot loop over {}", other.type_name()))),
        };
        self.spend(over, range.items().len())?;
        let mut so_far = Verdict::from(kind == LoopKind::All);
        let mut kept = Vec::new();
        let mut keys = whole.entries().iter();
        let outer = self.locals.len();
        for (index, item) in (0..).zip(range.items()) {
            if let Some(position) = position {
                self.locals
                    .push((position, keys.next().map_or(Value::Int(index), |(key, _)| Value::Text(key.clone()))));
            }
            self.locals.push((local, item.clone()));
            let result =
                if kind.takes() == Type::Bool { outcome(self.verdict(body, state)) } else { self.weighed(body, state) };
            self.locals.truncate(outer);
            match (kind, result) {
                (LoopKind::Exists, Ok(Value::Bool(true))) => return Ok(Value::Bool(true)),
                (LoopKind::All, Ok(Value::Bool(false))) => return Ok(Value::Bool(false)),
                (LoopKind::Exists | LoopKind::All, Err(Unknown)) => so_far = Verdict::Unknown,
                (LoopKind::Map | LoopKind::Entries | LoopKind::SortBy, result) => kept.push(result?),
                (LoopKind::Filter | LoopKind::ExistsOne, result) => {
                    kept.extend((!result?.is_zero()).then(|| item.clone()))
                }
                _ => {}
            }
        }
        match kind {
            LoopKind::Exists | LoopKind::All => outcome(so_far),
            LoopKind::ExistsOne => Ok(Value::Bool(kept.len() == 1)),
            LoopKind::Filter | LoopKind::Map => Ok(Value::List(kept.into())),
            LoopKind::Entries => self.join_maps(body, &kept),
            LoopKind::SortBy => {
                self.spend(body, functions::sorting_cost(&kept))?;
                functions::sorted_by(range.items(), &kept)
                    .ok_or_else(|| self.fail(body, "`sortBy` takes keys of one type that has an order".to_owned()))
            }
        }
    }

    fn join_maps(&mut self, body: &Node, maps: &[Value]) -> Outcome {
        if let Some(other) = maps.iter().find(|map| !map.is_absent() && !matches!(map, Value::Map(_))) {
            return Err(self.fail(body, format!("expected a map, and this is {}", other.type_name())));
        }
        let keys: Vec<_> = maps.iter().flat_map(Value::entries).map(|(key, _)| Value::Text(key.clone())).collect();
        self.spend(body, functions::sorting_cost(&keys))?;
        let joined = Value::map(maps.iter().flat_map(Value::entries).cloned());
        if joined.entries().len() < keys.len() {
            return Err(self.fail(body, "two entries have the same key".to_owned()));
        }
        Ok(joined)
    }
}
