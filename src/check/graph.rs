//! Rules as a Mermaid flowchart: from the watched kind, through the rule and each hop, to the kinds that it wakes.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    diagnostic::text::printable,
    mapper::step::{Action, Step},
    model::kind::KindRef,
    rules::Rule,
};

/// Where a chain has got to: a node, and the `where` steps passed since.
#[derive(Clone, PartialEq)]
struct End {
    node: String,
    kind: KindRef,
    filters: Vec<String>,
}

#[derive(Default)]
struct Chart {
    lines: Vec<String>,
    nodes: usize,
    /// A watched kind is drawn once. A hop's kind is drawn for each hop, so that every path is one that events take.
    watched: BTreeMap<KindRef, String>,
    woken: Vec<String>,
}

pub(crate) fn mermaid(rules: &[Arc<Rule>]) -> String {
    let mut chart = Chart::default();
    rules.iter().for_each(|rule| chart.rule(rule));
    chart.lines.push("classDef woken stroke-width:3px".to_owned());
    chart.lines.push(format!("class {} woken", chart.woken.join(",")));
    chart.lines.iter().fold("flowchart LR\n".to_owned(), |text, line| text + "    " + line + "\n")
}

impl Chart {
    fn rule(&mut self, rule: &Rule) {
        let kind = &rule.watched.named;
        let source = self.watched.get(kind).cloned().unwrap_or_else(|| self.kind(kind));
        self.watched.insert(kind.clone(), source.clone());
        let node = self.node(("{{", "}}"), &[rule.name.to_string()]);
        let filter = &rule.filter;
        let label = [
            filter.namespace.as_ref().map(|namespace| format!("in {namespace}")),
            filter.name.as_ref().map(|name| format!("named {name}")),
            (!filter.labels.selects_all()).then(|| format!("labelled {}", filter.labels)),
            Some(rule.when.to_string()).filter(|when| when != "true"),
        ];
        self.edge(&source, &node, &label.into_iter().flatten().collect::<Vec<_>>());
        for end in self.chain(&rule.chain, vec![End { node: node.clone(), kind: kind.clone(), filters: Vec::new() }]) {
            let target = if end.node == node || !end.filters.is_empty() {
                let target = self.kind(&end.kind);
                self.edge(
                    &end.node,
                    &target,
                    &if end.filters.is_empty() { vec!["itself".to_owned()] } else { end.filters },
                );
                target
            } else {
                end.node
            };
            self.woken.push(target);
        }
    }

    fn chain(&mut self, chain: &[Step], ends: Vec<End>) -> Vec<End> {
        chain.iter().fold(ends, |ends, step| self.step(step, ends))
    }

    fn step(&mut self, step: &Step, mut ends: Vec<End>) -> Vec<End> {
        if let Some(kind) = step.action.gives() {
            let node = self.kind(kind);
            // The arrow points at the kind, so its label need not name it.
            let hop = step.action.to_string().replacen(&format!(" {kind}"), "", 1);
            for end in ends {
                self.edge(&end.node, &node, &[end.filters, vec![hop.clone()]].concat());
            }
            return vec![End { node, kind: kind.clone(), filters: Vec::new() }];
        }
        if let Action::Where(_) = step.action {
            ends.iter_mut().for_each(|end| end.filters.push(step.action.to_string()));
            return ends;
        }
        // Filters are drawn before the chains part, or a row of unions would double the paths at each.
        if matches!(step.action, Action::Union(_)) {
            for end in ends.iter_mut().filter(|end| !end.filters.is_empty()) {
                let node = self.kind(&end.kind);
                self.edge(&end.node, &node, &std::mem::take(&mut end.filters));
                end.node = node;
            }
            ends = self.merged(ends);
        }
        let mut all = Vec::new();
        for end in step.action.chains().iter().flat_map(|chain| self.chain(chain, ends.clone())).collect::<Vec<_>>() {
            all.extend((!all.contains(&end)).then_some(end));
        }
        all
    }

    /// One end for each kind.
    fn merged(&mut self, ends: Vec<End>) -> Vec<End> {
        let mut by_kind: BTreeMap<KindRef, Vec<End>> = BTreeMap::new();
        ends.into_iter().for_each(|end| by_kind.entry(end.kind.clone()).or_default().push(end));
        let join = |(kind, mut ends): (KindRef, Vec<End>)| {
            if ends.len() == 1 {
                return ends.remove(0);
            }
            let node = self.kind(&kind);
            ends.iter().for_each(|end| self.edge(&end.node, &node, &[]));
            End { node, kind, filters: Vec::new() }
        };
        by_kind.into_iter().map(join).collect()
    }

    fn kind(&mut self, named: &KindRef) -> String {
        let name = named.to_string();
        self.node(("[", "]"), &name.splitn(2, '.').map(str::to_owned).collect::<Vec<_>>())
    }

    fn node(&mut self, (open, close): (&str, &str), label: &[String]) -> String {
        self.nodes += 1;
        let node = format!("n{}", self.nodes);
        self.lines.push(format!("{node}{open}{}{close}", quoted(label)));
        node
    }

    fn edge(&mut self, from: &str, to: &str, label: &[String]) {
        let label = if label.is_empty() { String::new() } else { format!("|{}|", quoted(label)) };
        self.lines.push(format!("{from} -->{label} {to}"));
    }
}

/// Lines of text in which nothing is Mermaid, Markdown or HTML: all but the plainest characters become entity codes.
fn quoted(lines: &[String]) -> String {
    let escape = |c: char| match c {
        _ if c.is_alphanumeric() || " .,()/=-!?'".contains(c) => c.to_string(),
        _ => format!("#{};", u32::from(c)),
    };
    let lines: Vec<String> = lines.iter().map(|line| printable(line).chars().map(escape).collect()).collect();
    format!("\"{}\"", lines.join("<br>"))
}
