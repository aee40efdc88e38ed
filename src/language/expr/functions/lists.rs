//! Functions of lists, and of lists taken as sets. Elements are compared as `in` compares them.

use std::cmp::Ordering;

use hashbrown::HashSet;

use super::{
    BYTES_PER_UNIT,
    operands::{count, double, integer, list, or_zero, position, text},
    operators::{add, order},
    strings,
};
use crate::model::value::Value;

pub(super) fn index_of(args: &[Value]) -> Option<Value> {
    search(args, strings::index_of, |items, wanted| items.iter().position(|item| item == wanted))
}

pub(super) fn last_index_of(args: &[Value]) -> Option<Value> {
    search(args, strings::last_index_of, |items, wanted| items.iter().rposition(|item| item == wanted))
}

fn search(
    args: &[Value],
    in_text: fn(&str, &str, Option<usize>) -> Option<usize>,
    in_list: fn(&[Value], &Value) -> Option<usize>,
) -> Option<Value> {
    let found = match args {
        [whole, part, from] => in_text(text(whole)?, text(part)?, Some(position(from)?)),
        [Value::Text(whole), part] => in_text(whole, text(part)?, None),
        _ => in_list(list(&args[0])?, &args[1]),
    };
    found.map_or(Some(Value::Int(-1)), count)
}

pub(super) fn reverse(args: &[Value]) -> Option<Value> {
    Some(match &args[0] {
        Value::Absent => Value::Absent,
        Value::Text(text) => Value::Text(text.chars().rev().collect()),
        items => Value::list(list(items)?.iter().rev().cloned()),
    })
}

pub(super) fn flatten(args: &[Value]) -> Option<Value> {
    fn gather(items: &[Value], depth: usize, flat: &mut Vec<Value>) {
        for item in items {
            match item {
                Value::List(_) | Value::Absent if depth > 0 => gather(item.items(), depth - 1, flat),
                _ => flat.push(item.clone()),
            }
        }
    }
    let mut flat = Vec::new();
    gather(list(&args[0])?, args.get(1).map_or(Some(1), position)?, &mut flat);
    Some(Value::List(flat.into()))
}

pub(super) fn slice(args: &[Value]) -> Option<Value> {
    Some(Value::List(list(&args[0])?.get(position(&args[1])?..position(&args[2])?)?.into()))
}

pub(super) fn range(args: &[Value]) -> Option<Value> {
    Some(Value::list((0..integer(&args[0])?).map(Value::Int)))
}

/// What holds a NaN equals nothing. In a hash table, many such values would pile up in one place.
#[expect(clippy::eq_op)]
fn can_be_found(value: &Value) -> bool {
    value == value
}

pub(super) fn distinct(args: &[Value]) -> Option<Value> {
    let mut seen = HashSet::new();
    Some(Value::list(list(&args[0])?.iter().filter(|item| !can_be_found(item) || seen.insert(*item)).cloned()))
}

/// For each element of `items`, whether `set` has it.
fn membership<'v>(set: &'v Value, items: &'v Value) -> Option<impl Iterator<Item = bool>> {
    let set: HashSet<_> = list(set)?.iter().filter(|item| can_be_found(item)).collect();
    Some(list(items)?.iter().map(move |item| set.contains(item)))
}

pub(super) fn sets_contains(args: &[Value]) -> Option<Value> {
    Some(Value::Bool(membership(&args[0], &args[1])?.all(|is_in| is_in)))
}

pub(super) fn sets_equivalent(args: &[Value]) -> Option<Value> {
    Some(Value::Bool(membership(&args[0], &args[1])?.chain(membership(&args[1], &args[0])?).all(|is_in| is_in)))
}

pub(super) fn sets_intersects(args: &[Value]) -> Option<Value> {
    Some(Value::Bool(membership(&args[0], &args[1])?.any(|is_in| is_in)))
}

/// `keys` as values of one type, so that their order is total.
fn comparable(keys: &[Value]) -> Option<Vec<Value>> {
    let like = keys.iter().find(|key| !key.is_absent()).unwrap_or(&Value::Int(0));
    let has_doubles = keys.iter().any(|key| matches!(key, Value::Float(_)));
    let convert = |key| {
        order(key, like)??;
        if has_doubles { double(key).map(Value::Float) } else { Some(or_zero(key, like)) }
    };
    keys.iter().map(convert).collect()
}

fn compare(a: &Value, b: &Value) -> Ordering {
    order(a, b).flatten().unwrap_or(Ordering::Equal)
}

pub(in crate::language::expr) fn sorting_cost(keys: &[Value]) -> usize {
    let one_pass: usize = keys.iter().map(|key| 1 + key.as_str().len() / BYTES_PER_UNIT).sum();
    one_pass.saturating_mul(keys.len().max(1).ilog2() as usize)
}

/// `items` in the order of their `keys`. Those with equal keys keep their order.
pub(in crate::language::expr) fn sorted_by(items: &[Value], keys: &[Value]) -> Option<Value> {
    let mut pairs: Vec<_> = comparable(keys)?.into_iter().zip(items).collect();
    pairs.sort_by(|a, b| compare(&a.0, &b.0));
    Some(Value::list(pairs.into_iter().map(|(_, item)| item.clone())))
}

pub(super) fn sort(args: &[Value]) -> Option<Value> {
    sorted_by(list(&args[0])?, args[0].items())
}

pub(super) fn is_sorted(args: &[Value]) -> Option<Value> {
    Some(Value::Bool(comparable(list(&args[0])?)?.is_sorted_by(|a, b| compare(a, b).is_le())))
}

pub(super) fn min(args: &[Value]) -> Option<Value> {
    extreme(list(&args[0])?, compare)
}

pub(super) fn max(args: &[Value]) -> Option<Value> {
    extreme(list(&args[0])?, |a, b| compare(b, a))
}

fn extreme(items: &[Value], compare: fn(&Value, &Value) -> Ordering) -> Option<Value> {
    let first = comparable(items)?.into_iter().zip(items).min_by(|a, b| compare(&a.0, &b.0));
    Some(first.map(|(_, item)| item.clone()).unwrap_or_default())
}

pub(super) fn sum(args: &[Value]) -> Option<Value> {
    let mut terms = list(&args[0])?.iter().filter(|item| !item.is_absent()).peekable();
    let zero = if matches!(terms.peek(), Some(Value::Duration(_))) { Value::Duration(0) } else { Value::Int(0) };
    terms.try_fold(zero, |sum, term| add(&sum, term))
}
