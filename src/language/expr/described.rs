//! The functions of the language, as `kubewake library` lists them.

use super::functions;

/// Those that `lower` unfolds, and that so have no row in [`functions`]. An argument with `?` may be left out.
const UNFOLDED: &[(&str, &str)] = &[
    ("old(x)", "The value of x on the old object of an update; otherwise absent."),
    ("became(p)", "p was false and is true, or the object is created with p true."),
    ("ceased(p)", "p was true and is false, or the object is deleted with p true."),
    ("flipped(p)", "Either became(p) or ceased(p)."),
    ("changed(x, ...)", "An update changes any of these; creates and deletes pass."),
    ("changedExcept(path, ...)", "An update changes anything else; creates and deletes pass."),
    ("added(list, key?)", "The elements that only the new list has, compared whole or by the field key."),
    ("removed(list, key?)", "The elements that only the old list has, compared whole or by the field key."),
    ("label(key)", "The label's value, or absent."),
    ("hasLabel(key)", "The label is there, even if empty."),
    ("annotation(key)", "The annotation's value, or absent."),
    ("hasAnnotation(key)", "The annotation is there, even if empty."),
    ("deleting()", "The object has a deletionTimestamp."),
    ("condition(type)", "That element of status.conditions, or absent."),
    ("has(a.b)", "The field is there, and is not null."),
    ("text.matches(pattern)", "A regular expression matches somewhere in the text."),
    ("text.find(pattern)", "The first match, or empty text."),
    ("text.findAll(pattern, limit?)", "The list of the matches."),
    ("regex.replace(text, pattern, with)", "The text with every match replaced."),
    (
        "list.exists(x, p)",
        "p holds for some element, or for some key of a map. With two variables, they are the index or key and the value.",
    ),
    ("list.all(x, p)", "p holds for every element, and so also if there is none. It too may have two variables."),
    ("list.exists_one(x, p)", "p holds for exactly one element."),
    ("list.existsOne(k, v, p)", "p holds for exactly one index or key and its value."),
    ("list.filter(x, p)", "The elements for which p holds."),
    ("list.map(x, p?, value)", "The value for each element, or for each that passes p."),
    ("list.transformList(k, v, p?, value)", "A list of the value for each index or key."),
    ("map.transformMap(k, v, p?, value)", "A map with the same keys and these values."),
    ("map.transformMapEntry(k, v, p?, entries)", "A map of the entries that each key gives."),
    ("list.sortBy(x, key)", "The elements in the order of their keys."),
    ("list.first()", "The first element, as an optional."),
    ("a.?b.orValue(default)", "The optional's value, or the default."),
    ("a.?b.or(other)", "The optional, or the other if it has no value."),
    ("a.?b.optMap(x, value)", "An optional of the value, if this one has any."),
    ("a.?b.optFlatMap(x, optional)", "That optional, if this one has a value."),
    ("list.unwrapOpt()", "The same as optional.unwrap(list)."),
];

/// How each function is called, and what it gives.
pub(crate) fn described() -> impl Iterator<Item = (&'static str, &'static str)> {
    let computed = functions::FUNCTIONS.iter().filter_map(|row| row.doc.trim().strip_prefix('`')?.split_once("`: "));
    UNFOLDED.iter().copied().chain(computed)
}

/// The name in one of the calls above. Only a namespace, as in `regex.replace`, is part of it.
pub(crate) fn name_in(call: &str) -> &str {
    let called = call.split('(').next().unwrap_or(call);
    let receivers = ["a.?b.", "amount.", "list.", "map.", "text.", "time.", "version."];
    receivers.iter().find_map(|receiver| called.strip_prefix(receiver)).unwrap_or(called)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::language::{
        expr::{
            node::{LoopKind, RegexFunction, Transition},
            syntax::Snippet,
        },
        rules::registry::Registry,
    };

    #[test]
    fn the_list_has_the_functions_of_the_language_and_no_others() {
        let named =
            functions::FUNCTIONS.iter().map(|row| row.name).filter(|name| name.starts_with(char::is_alphabetic));
        let named = named.chain(LoopKind::ALL.map(|row| row.0)).chain(Transition::ALL.map(|row| row.0));
        for name in named.chain(RegexFunction::ALL.map(|row| row.0)).filter(|name| *name != "in") {
            assert!(described().any(|(call, _)| name_in(call) == name), "{name} is not listed");
        }
        let registry = Registry::standard().unwrap();
        let is_unknown = |name: &str| {
            [format!("{name}()"), format!("object.a.{name}()")].iter().all(|call| {
                let compiled = registry.compiler().compile(&Snippet::standalone("test", call), &[]);
                compiled.is_err_and(|error| error.message().starts_with("unknown"))
            })
        };
        assert!(is_unknown("frobnicate"));
        assert_eq!(described().map(|(call, _)| name_in(call)).find(|name| is_unknown(name)), None);
    }
}
