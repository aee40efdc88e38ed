//! Rules as a Mermaid flowchart: from the watched kind, through the rule and each hop, to the kinds that it wakes.
//! A wait runs the other way, in dotted arrows: from the waiter to what each need tests.

use std::collections::BTreeMap;

use smol_str::SmolStr;

use crate::{
    diagnostic::text::printable,
    language::{
        rules::{Need, RuleOrWait},
        step::{Action, Step},
    },
    model::kind::KindRef,
};

/// Where a chain has got to: a node, and the `where` steps passed since.
#[derive(Clone, PartialEq)]
struct End {
    node: String,
    kind: KindRef,
    filters: Vec<String>,
    /// The other cluster that it has entered.
    cluster: Option<SmolStr>,
}

#[derive(Default)]
struct Chart {
    lines: Vec<String>,
    nodes: usize,
    /// A watched kind is drawn once, and once more as a waiter. A hop's kind is drawn for each hop, so that every path is one that events take.
    watched: BTreeMap<(KindRef, &'static str), String>,
    woken: Vec<String>,
    is_in_a_need: bool,
}

pub(crate) fn mermaid(rules: &[RuleOrWait]) -> String {
    let mut chart = Chart::default();
    for rule in rules {
        chart.rule(rule);
    }
    chart.lines.push("classDef woken stroke-width:3px".to_owned());
    chart.lines.push(format!("class {} woken", chart.woken.join(",")));
    chart.lines.iter().fold("flowchart LR\n".to_owned(), |text, line| text + "    " + line + "\n")
}

impl Chart {
    fn rule(&mut self, rule: &RuleOrWait) {
        let kind = &rule.watched.named;
        let key = (kind.clone(), rule.noun());
        let source = self.watched.get(&key).cloned().unwrap_or_else(|| self.kind(kind, None));
        self.watched.insert(key, source.clone());
        let node = self.node(("{{", "}}"), &[rule.name.to_string()]);
        let filter = &rule.filter;
        let label = [
            filter.namespace.as_ref().map(|namespace| format!("in {namespace}")),
            filter.name.as_ref().map(|name| format!("named {name}")),
            (!filter.labels.selects_all()).then(|| format!("labelled {}", filter.labels)),
            Some(rule.condition().to_string()).filter(|when| when != "true").map(|when| match rule {
                RuleOrWait::Rule(_) => when,
                RuleOrWait::Wait(_) => format!("while {when}"),
            }),
        ];
        self.edge(&source, &node, &label.into_iter().flatten().collect::<Vec<_>>());
        let start = End { node: node.clone(), kind: kind.clone(), filters: Vec::new(), cluster: None };
        let rule = match rule {
            RuleOrWait::Rule(rule) => rule,
            RuleOrWait::Wait(wait) => {
                if !self.woken.contains(&source) {
                    self.woken.push(source);
                }
                for need in &wait.needs {
                    self.need(need, &start);
                }
                return;
            }
        };
        for end in self.chain(&rule.chain, vec![start]) {
            let target = if end.node == node || !end.filters.is_empty() {
                let target = self.kind(&end.kind, None);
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

    fn need(&mut self, Need { name, chain, test, .. }: &Need, start: &End) {
        self.is_in_a_need = true;
        let ends = self.chain(chain, vec![start.clone()]);
        let node = self.node(("([", "])"), &[name.to_string(), format!("{} {}", test.quantifier, test.expr)]);
        for end in &ends {
            self.edge(&end.node, &node, &end.filters);
        }
        self.is_in_a_need = false;
    }

    fn chain(&mut self, chain: &[Step], ends: Vec<End>) -> Vec<End> {
        chain.iter().fold(ends, |ends, step| self.step(step, ends))
    }

    fn step(&mut self, step: &Step, mut ends: Vec<End>) -> Vec<End> {
        if let Some(kind) = step.action.gives() {
            let cluster = ends.first().and_then(|end| end.cluster.clone());
            let node = self.kind(kind, cluster.as_deref());
            // The arrow points at the kind, so its label need not name it.
            let hop = step.action.to_string().replacen(&format!(" {kind}"), "", 1);
            for end in ends {
                self.edge(&end.node, &node, &[end.filters, vec![hop.clone()]].concat());
            }
            return vec![End { node, kind: kind.clone(), filters: Vec::new(), cluster }];
        }
        if let Action::Where(_) | Action::Enter(_) = step.action {
            for end in &mut ends {
                end.filters.push(step.action.to_string());
                if let Action::Enter(cluster) = &step.action {
                    end.cluster = Some(cluster.name.clone());
                }
            }
            return ends;
        }
        // Filters are drawn before the chains part, or a row of unions would double the paths at each.
        if matches!(step.action, Action::Union(_)) {
            for end in ends.iter_mut().filter(|end| !end.filters.is_empty()) {
                let node = self.kind(&end.kind, end.cluster.as_deref());
                self.edge(&end.node, &node, &std::mem::take(&mut end.filters));
                end.node = node;
            }
            ends = self.merged(ends);
        }
        let mut all = Vec::new();
        for end in step.action.chains().iter().flat_map(|chain| self.chain(chain, ends.clone())).collect::<Vec<_>>() {
            if !all.contains(&end) {
                all.push(end);
            }
        }
        all
    }

    /// One end for each kind in each cluster.
    fn merged(&mut self, ends: Vec<End>) -> Vec<End> {
        let mut by_kind: BTreeMap<_, Vec<End>> = BTreeMap::new();
        for end in ends {
            by_kind.entry((end.kind.clone(), end.cluster.clone())).or_default().push(end);
        }
        let join = |((kind, cluster), mut ends): ((KindRef, Option<SmolStr>), Vec<End>)| {
            if ends.len() == 1 {
                return ends.remove(0);
            }
            let node = self.kind(&kind, cluster.as_deref());
            for end in &ends {
                self.edge(&end.node, &node, &[]);
            }
            End { node, kind, filters: Vec::new(), cluster }
        };
        by_kind.into_iter().map(join).collect()
    }

    fn kind(&mut self, named: &KindRef, cluster: Option<&str>) -> String {
        let name = named.to_string();
        let label = name.splitn(2, '.').map(str::to_owned).chain(cluster.map(|cluster| format!("in {cluster}")));
        self.node(("[", "]"), &label.collect::<Vec<_>>())
    }

    fn node(&mut self, (open, close): (&str, &str), label: &[String]) -> String {
        self.nodes += 1;
        let node = format!("n{}", self.nodes);
        self.lines.push(format!("{node}{open}{}{close}", quoted(label)));
        node
    }

    fn edge(&mut self, from: &str, to: &str, label: &[String]) {
        let label = if label.is_empty() { String::new() } else { format!("|{}|", quoted(label)) };
        let arrow = if self.is_in_a_need { "-.->" } else { "-->" };
        self.lines.push(format!("{from} {arrow}{label} {to}"));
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
