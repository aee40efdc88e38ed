//! A rule with `waitsFor`, written as a wait: the same chain, from the target back to the watched object.

use super::{
    prove::filter_tests,
    routes::{Hop, Placed, Route, conjuncts, tests},
};
use crate::{
    conventions::links::step::{expression_for, scalar},
    language::{
        expr::node::{Expr, Uses, Variable},
        rules::Rule,
        step::{Action, Link, Term},
    },
    model::{
        kind::KindRef,
        value::projection::{FieldPath, Segment},
    },
};

/// The text of the wait, unless the chain has a union or a step that cannot be turned round.
pub(super) fn write(rule: &Rule) -> Option<String> {
    let waits_for = rule.waits_for.as_ref()?;
    let routes = Route::all(&rule.chain, &rule.place)?;
    let [route] = &routes[..] else { return None };
    let reads_source = |filter: &Placed<'_>| tests(&[*filter]).iter().any(|test| test.uses.any_of(Uses::SOURCE));
    if route.hops.iter().any(Hop::reads_the_start) || route.filters.iter().any(reads_source) {
        return None;
    }
    let mut of_start = vec![waits_for.clone()];
    of_start.extend(conjuncts(&tests(&route.filters)).into_iter().filter(|part| !part.uses.any_of(Uses::CHANGE)));
    let of_start = operands(filter_tests(&rule.filter), &of_start);

    let waiter = route.end(&rule.watched.named);
    let mut lines = vec!["waits:".to_owned(), format!("  - name: {}", scalar(&rule.name))];
    lines.push(format!("    waiter: {}", scalar(&waiter.to_string())));
    let of_waiter = route.hops.last().map(|hop| operands(Vec::new(), &tests(&hop.filters))).unwrap_or_default();
    if !of_waiter.is_empty() {
        lines.push(format!("    while: {}", scalar(&of_waiter.join(" && "))));
    }
    if !rule.catch_up {
        lines.push("    catchUp: false".to_owned());
    }
    lines.push("    needs:".to_owned());

    let mut steps = Vec::new();
    let mut names = Vec::new();
    let mut need = |kind: &KindRef, steps: &[String], tests: Vec<String>| {
        let name = kind.kind.kind().to_lowercase().replace('*', "");
        let name = if name.is_empty() || names.contains(&name) { format!("{name}{}", steps.len()) } else { name };
        lines.push(format!("      - name: {}", scalar(&name)));
        if !steps.is_empty() {
            lines.push("        of:".to_owned());
        }
        lines.extend(steps.iter().map(|step| format!("          - {step}")));
        lines.push(format!("        any: {}", scalar(&tests.join(" && "))));
        names.push(name);
    };
    for (index, hop) in route.hops.iter().enumerate().rev() {
        let before = index.checked_sub(1).map(|before| &route.hops[before]);
        let from = before.map_or(Some(&rule.watched.named), |hop| hop.placed.step.action.gives())?;
        steps.extend(inverse(&hop.placed.step.action, from)?);
        if let Some(before) = before.filter(|before| !before.filters.is_empty()) {
            need(from, &steps, operands(Vec::new(), &tests(&before.filters)));
        }
    }
    need(&rule.watched.named, &steps, of_start);
    Some(lines.join("\n") + "\n")
}

/// The texts `before`, and then `parts`, each fit to be joined with `&&`.
fn operands(before: Vec<String>, parts: &[Expr]) -> Vec<String> {
    let is_joined = before.len() + parts.len() > 1;
    let needs_brackets = |text: &str| is_joined && (text.contains(" || ") || text.contains(" ? "));
    let parts =
        parts.iter().map(ToString::to_string).map(|it| if needs_brackets(&it) { format!("({it})") } else { it });
    before.into_iter().chain(parts).collect()
}

/// The steps that lead from what `action` gives back to the objects of `from` that it gave them for.
fn inverse(action: &Action, from: &KindRef) -> Option<Vec<String>> {
    let kind = format!("kind: {}", scalar(&from.to_string()));
    let flag = |name: &str, is_set: bool| if is_set { format!(", {name}: true") } else { String::new() };
    let link = |Link { from, namespace }: &Link| {
        let namespace = namespace.as_ref().map(|namespace| format!(", namespace: {}", scalar(&namespace.to_string())));
        format!("from: {}{}", scalar(&from.to_string()), namespace.unwrap_or_default())
    };
    Some(vec![match action {
        Action::Ref { link: written, .. } => {
            // A reference may name its own namespace.
            format!("referencedBy: {{{kind}, {}, allNamespaces: true}}", link(written))
        }
        Action::ReferencedBy { link: written, .. } => format!("ref: {{{kind}, {}}}", link(written)),
        Action::Owner { controller_only, .. } => {
            format!("children: {{{kind}{}}}", flag("controller", *controller_only))
        }
        Action::Children { controller_only, .. } => {
            format!("owner: {{{kind}{}}}", flag("controller", *controller_only))
        }
        Action::SelectedBy { selector, all_namespaces, .. } | Action::Selects { selector, all_namespaces, .. } => {
            let step = if matches!(action, Action::Selects { .. }) { "selectedBy" } else { "selects" };
            let selector = scalar(&selector.path.to_string());
            format!("{step}: {{{kind}, selector: {selector}{}}}", flag("allNamespaces", *all_namespaces))
        }
        Action::Lookup { terms, all_namespaces, .. } => {
            return inverse_lookup(terms, &kind, &flag("allNamespaces", *all_namespaces));
        }
        _ => return None,
    }])
}

fn inverse_lookup(terms: &[Term], kind: &str, everywhere: &str) -> Option<Vec<String>> {
    let mut steps = Vec::new();
    let mut fields = Vec::new();
    for Term { field, value, .. } in terms {
        let read = expression_for(&field.path)?;
        match (value.constant(), value.field_path()) {
            (Some(_), _) if !field.path.0.contains(&Segment::Each) => {
                steps.push(format!("where: {}", scalar(&format!("{read} == {value}"))));
            }
            (_, Some((Variable::Object, path))) => fields.push((FieldPath::of(path).to_string(), scalar(&read))),
            _ => return None,
        }
    }
    steps.push(match &fields[..] {
        [(path, read)] if path == "metadata.name" && everywhere.is_empty() => format!("ref: {{{kind}, from: {read}}}"),
        _ => {
            let fields = fields.iter().map(|(path, read)| format!("{}: {read}", scalar(path))).collect::<Vec<_>>();
            format!("lookup: {{{kind}, fields: {{{}}}{everywhere}}}", fields.join(", "))
        }
    });
    Some(steps)
}
