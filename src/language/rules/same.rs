//! Whether two rules do the same, wherever they are written and however their files are laid out.

use super::{Need, RuleOrWait};
use crate::language::{
    expr::node::{Node, Op},
    step::{Action, Step},
};

impl RuleOrWait {
    /// A change in a predicate or a mapper that it names is a change of it.
    pub fn does_the_same_as(&self, other: &Self) -> bool {
        self.name == other.name && self.filter == other.filter && self.unfolded() == other.unfolded()
    }

    fn unfolded(&self) -> Vec<String> {
        let mut lines = vec![format!("{} of {}", self.noun(), self.watched.named)];
        describe_expression(self.condition(), &mut lines);
        match self {
            Self::Rule(rule) => describe_chain(&rule.chain, &mut lines),
            Self::Wait(wait) => {
                lines.push(format!("annotation {:?}", wait.annotation));
                for need in &wait.needs {
                    describe_need(need, &mut lines);
                }
            }
        }
        lines
    }
}

/// A text that two steps share if they do the same.
#[cfg(feature = "cli")]
pub(crate) fn fingerprint(step: &Step) -> String {
    let mut lines = Vec::new();
    describe_chain(std::slice::from_ref(step), &mut lines);
    lines.join("\n")
}

fn describe_need(need: &Need, lines: &mut Vec<String>) {
    lines.push(format!("need {}: {}, grace: {:?}", need.name, need.test.quantifier, need.grace));
    describe_chain(&need.chain, lines);
    for expression in [&need.test.expr].into_iter().chain(&need.says) {
        describe_expression(expression, lines);
    }
}

fn describe_expression(node: &Node, lines: &mut Vec<String>) {
    fn describe_named(node: &Node, lines: &mut Vec<String>) {
        match &node.op {
            Op::Named { body, .. } => lines.push(body.to_string()),
            // Its arguments may be names, and are no children.
            Op::ChangedExcept(_, ignored) => lines.extend(ignored.iter().map(ToString::to_string)),
            _ => {}
        }
        for child in node.op.children() {
            describe_named(child, lines);
        }
    }
    lines.push(node.to_string());
    describe_named(node, lines);
}

fn describe_chain(chain: &[Step], lines: &mut Vec<String>) {
    lines.push(format!("{} steps", chain.len()));
    for Step { action, .. } in chain {
        let everywhere = action.has_all_namespaces();
        if let Action::Enter(cluster) = action {
            lines.push(format!("of {}, key {}", cluster.of.named, cluster.key));
        }
        lines.push(format!("{action}, everywhere: {everywhere}, chains: {}", action.chains().len()));
        for expression in action.all_expressions() {
            describe_expression(expression, lines);
        }
        for inner in action.chains() {
            describe_chain(inner, lines);
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::language::rules::load::load_text;

    const RULES: &str = "
version: 1
predicates:
  inner: label('a') == 'x'
  outer: inner()
  home: object.data.home
  noise: object.data.noise
mappers:
  pods: [{lookup: {kind: Pod, labels: {app: object.metadata.name}, allNamespaces: false}}]
rules:
  - name: r
    watch: {kind: ConfigMap, labels: tier=1}
    when: became(outer()) || changedExcept(noise())
    map:
      - union: [[{use: pods}], []]
      - referencedBy: {kind: Secret, from: object.data.of, namespace: home()}
";

    fn is_same(from: &str, to: &str) -> bool {
        assert!(RULES.contains(from), "{from}");
        let [old, new] = [RULES, &RULES.replace(from, to)].map(|text| load_text("rules", text).unwrap());
        old[0].does_the_same_as(&new[0])
    }

    #[test]
    fn layout_and_unused_names_are_no_change() {
        assert!(is_same("version: 1", "# A comment.\nversion: 1"));
        assert!(is_same("== 'x'", "==   \"x\""));
        assert!(is_same("  outer:", "  unused: 'true'\n  outer:"));
    }

    #[test]
    fn every_part_that_bears_on_requests_is_a_change() {
        for (from, to) in [
            ("'x'", "'y'"),
            ("name: r", "name: s"),
            ("tier=1", "tier=2"),
            ("kind: ConfigMap", "kind: Service"),
            ("became", "ceased"),
            ("{app:", "{part:"),
            ("allNamespaces: false", "allNamespaces: true"),
            ("data.home", "data.away"),
            ("data.noise", "data.other"),
            ("[[{use: pods}], []]", "[[{use: pods}]]"),
        ] {
            assert!(!is_same(from, to), "{from} to {to}");
        }
    }
}
