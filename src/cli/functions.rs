//! The functions of the language, as `kubewake library` lists them.

/// How each is called, and what it gives. Its name is the word before the first bracket.
pub(super) const FUNCTIONS: &[(&str, &str)] = &[
    ("old(x)", "The value of x on the old object of an update; otherwise absent."),
    ("became(p)", "p was false and is true, or the object is created with p true."),
    ("ceased(p)", "p was true and is false, or the object is deleted with p true."),
    ("flipped(p)", "Either became(p) or ceased(p)."),
    ("changed(x, ...)", "An update changes any of these; creates and deletes pass."),
    ("changedExcept(path, ...)", "An update changes anything else; creates and deletes pass."),
    ("added(list, key)", "The elements that only the new list has, compared whole or by the field key."),
    ("removed(list, key)", "The elements that only the old list has, compared whole or by the field key."),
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
    ("string(x)", "A number, a boolean or a time as text."),
    ("int(x)", "Text or a double as an integer, or an instant as seconds since 1970."),
    ("has(a.b)", "The field is there, and is not null."),
    ("a.?b.orValue(default)", "The field, or the default if it is absent."),
    ("size(x)", "The characters of a text, or the elements of a list or map."),
    ("text.startsWith(prefix)", "The text starts with the prefix."),
    ("text.endsWith(suffix)", "The text ends with the suffix."),
    ("text.contains(part)", "The text holds the part."),
    ("text.matches(pattern)", "A regular expression matches somewhere in the text."),
    ("text.lowerAscii()", "The text with A to Z in lower case."),
    ("text.trim()", "The text without white space at its ends."),
    ("text.split(separator)", "The list of the text's parts."),
    ("text.replace(from, to)", "The text with every occurrence replaced."),
    ("regex.replace(text, pattern, with)", "The text with every match replaced."),
    ("list.exists(x, p)", "p holds for some element, or for some key of a map."),
    ("list.all(x, p)", "p holds for every element, and so also if there is none."),
    ("list.exists_one(x, p)", "p holds for exactly one element."),
    ("list.filter(x, p)", "The elements for which p holds."),
    ("list.map(x, value)", "The value for each element."),
    ("list.flatten()", "The list with each list in it replaced by its elements."),
];

/// The name in one of the calls above. Only a namespace, as in `regex.replace`, is part of it.
pub(super) fn name_in(call: &str) -> &str {
    let called = call.split('(').next().unwrap_or(call);
    ["a.?b.", "text.", "list."].iter().find_map(|receiver| called.strip_prefix(receiver)).unwrap_or(called)
}
