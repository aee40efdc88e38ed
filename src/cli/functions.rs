//! The functions of the language, as `kubewake library` lists them.

/// How each is called, and what it gives. An argument with `?` may be left out.
pub(super) const FUNCTIONS: &[(&str, &str)] = &[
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
    ("labelValue(text)", "The text, or if that is no valid label value, the hash that Cluster API writes for it."),
    ("passed(time)", "True from that instant on, and false if it is absent. Only a wait has it."),
    ("timestamp(text)", "The instant that RFC 3339 text or a count of seconds stands for; absent for absent."),
    ("duration(text)", "The length of time that text such as 1h30m stands for; zero for absent."),
    ("time.getFullYear(zone?)", "The year, in UTC or in a zone such as Europe/Paris or +01:00."),
    ("time.getMonth(zone?)", "The month, from 0."),
    ("time.getDate(zone?)", "The day of the month, from 1."),
    ("time.getDayOfMonth(zone?)", "The day of the month, from 0."),
    ("time.getDayOfWeek(zone?)", "The day of the week, from 0 for Sunday."),
    ("time.getDayOfYear(zone?)", "The day of the year, from 0."),
    ("time.getHours(zone?)", "An instant's hour, or a duration in whole hours."),
    ("time.getMinutes(zone?)", "An instant's minute, or a duration in whole minutes."),
    ("time.getSeconds(zone?)", "An instant's second, or a duration in whole seconds."),
    ("time.getMilliseconds(zone?)", "An instant's millisecond, or a duration in whole milliseconds."),
    ("string(x)", "A number, a boolean or a time as text."),
    ("int(x)", "Text or a double as an integer, or an instant as seconds since 1970."),
    ("double(x)", "Text or an integer as a double."),
    ("bool(x)", "Text such as true as a boolean."),
    ("dyn(x)", "The value itself."),
    ("type(x)", "The value's type, to compare with string, int, list and the like."),
    ("has(a.b)", "The field is there, and is not null."),
    ("size(x)", "The characters of a text, or the elements of a list or map."),
    ("text.startsWith(prefix)", "The text starts with the prefix."),
    ("text.endsWith(suffix)", "The text ends with the suffix."),
    ("text.contains(part)", "The text holds the part."),
    ("text.lowerAscii()", "The text with A to Z in lower case."),
    ("text.upperAscii()", "The text with a to z in upper case."),
    ("text.trim()", "The text without white space at its ends."),
    ("text.charAt(index)", "The character there, counting from 0."),
    ("text.substring(from, to?)", "The characters from one position up to another."),
    ("text.split(separator, limit?)", "The list of the text's parts."),
    ("text.replace(from, to, limit?)", "The text with every occurrence replaced, or the first few."),
    ("text.format(list)", "The text with its %s, %d, %b, %o, %x and %X filled from the list."),
    ("strings.quote(text)", "The text as a string literal."),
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
    ("list.sort()", "The elements in order."),
    ("list.isSorted()", "The elements are in order."),
    ("list.reverse()", "The elements, or a text's characters, from last to first."),
    ("list.distinct()", "The elements without repeats."),
    ("list.slice(from, to)", "The elements from one index up to another."),
    ("list.flatten(depth?)", "The list with each list in it replaced by its elements."),
    ("list.join(separator?)", "The texts in the list as one."),
    ("list.indexOf(x)", "The position of the first such element, or of a part of a text; -1 if there is none."),
    ("list.lastIndexOf(x)", "The position of the last such element, or of a part of a text; -1 if there is none."),
    ("list.min()", "The least element, or absent."),
    ("list.max()", "The greatest element, or absent."),
    ("list.sum()", "The sum of the elements."),
    ("lists.range(n)", "The integers from 0 up to n."),
    ("sets.contains(list, part)", "The list has every element of the part."),
    ("sets.equivalent(a, b)", "The lists have the same elements, in whatever order."),
    ("sets.intersects(a, b)", "The lists share an element."),
    ("optional.of(x)", "An optional that holds x. Others come from a.?b and a[?key]."),
    ("optional.ofNonZeroValue(x)", "An optional that holds x, unless that is zero or empty."),
    ("optional.none()", "An optional with no value."),
    ("list.first()", "The first element, as an optional."),
    ("list.last()", "The last element, as an optional."),
    ("a.?b.orValue(default)", "The optional's value, or the default."),
    ("a.?b.or(other)", "The optional, or the other if it has no value."),
    ("a.?b.hasValue()", "The optional has a value."),
    ("a.?b.value()", "The optional's value, or absent."),
    ("a.?b.optMap(x, value)", "An optional of the value, if this one has any."),
    ("a.?b.optFlatMap(x, optional)", "That optional, if this one has a value."),
    ("optional.unwrap(list)", "The values of the optionals in the list that have one."),
    ("list.unwrapOpt()", "The same as optional.unwrap(list)."),
    ("quantity(text)", "The amount that text such as 1.5Gi stands for; absent for absent."),
    ("isQuantity(text)", "The text is a quantity."),
    ("amount.add(other)", "The sum of two quantities."),
    ("amount.sub(other)", "The difference of two quantities."),
    ("amount.sign()", "-1, 0 or 1."),
    ("amount.isInteger()", "The API server takes the quantity for an integer."),
    ("amount.asInteger()", "The quantity as an integer."),
    ("amount.asApproximateFloat()", "The quantity as a double."),
    ("amount.isLessThan(other)", "The quantity or version is lower than the other."),
    ("amount.isGreaterThan(other)", "The quantity or version is higher than the other."),
    ("amount.compareTo(other)", "-1, 0 or 1, as the quantity or version is lower than the other, equal or higher."),
    ("semver(text, normalize?)", "The version that the text stands for. With true, v1.33 is read as 1.33.0."),
    ("isSemver(text, normalize?)", "The text is a semantic version."),
    ("version.major()", "The version's first number."),
    ("version.minor()", "The version's second number."),
    ("version.patch()", "The version's third number."),
];

/// The name in one of the calls above. Only a namespace, as in `regex.replace`, is part of it.
pub(super) fn name_in(call: &str) -> &str {
    let called = call.split('(').next().unwrap_or(call);
    let receivers = ["a.?b.", "amount.", "list.", "map.", "text.", "time.", "version."];
    receivers.iter().find_map(|receiver| called.strip_prefix(receiver)).unwrap_or(called)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::language::{
        expr::{
            functions,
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
            assert!(FUNCTIONS.iter().any(|(call, _)| name_in(call) == name), "{name} is not listed");
        }
        let registry = Registry::standard().unwrap();
        let is_unknown = |name: &str| {
            [format!("{name}()"), format!("object.a.{name}()")].iter().all(|call| {
                let compiled = registry.compiler().compile(&Snippet::standalone("test", call), &[]);
                compiled.is_err_and(|error| error.message().starts_with("unknown"))
            })
        };
        assert!(is_unknown("frobnicate"));
        assert_eq!(FUNCTIONS.iter().map(|(call, _)| name_in(call)).find(|name| is_unknown(name)), None);
    }
}
