//! What a plan asks of the server.

use smol_str::SmolStr;

use crate::{
    engine::{plan::Plan, watches::spec::WatchSpec},
    language::step::all_steps,
    model::{cluster::Remote, kind::KindRef, selector::Selector, shard::Shard, value::projection::Projection},
};

/// What to list and watch.
#[derive(Clone, Debug)]
pub(crate) struct Query {
    pub kind: KindRef,
    pub namespace: Option<SmolStr>,
    pub name: Option<SmolStr>,
    pub labels: Selector,
    pub field_selector: Option<SmolStr>,
    pub projection: Projection,
    /// Of the queries that split a kind by namespace, the one that takes all of it should it have no namespaces.
    pub is_first: bool,
    pub cluster: Option<Remote>,
    /// These failures are no fault, so they get no warning.
    pub may_be_absent: bool,
    pub may_be_forbidden: bool,
    pub may_be_busy: bool,
    pub shard: Option<Shard>,
}

impl Query {
    /// One query for each of `namespaces`, or one for all of them.
    pub fn split(self, namespaces: &[SmolStr]) -> Vec<Self> {
        let part = |(index, namespace): (usize, &SmolStr)| Self {
            namespace: Some(namespace.clone()),
            is_first: index == 0,
            ..self.clone()
        };
        if namespaces.is_empty() { vec![self] } else { namespaces.iter().enumerate().map(part).collect() }
    }

    pub fn all_of(kind: &KindRef, projection: Projection) -> Self {
        Self {
            kind: kind.clone(),
            namespace: None,
            name: None,
            labels: Selector::default(),
            field_selector: None,
            projection,
            is_first: true,
            cluster: None,
            may_be_absent: false,
            may_be_forbidden: false,
            may_be_busy: false,
            shard: None,
        }
    }

    pub(crate) fn metadata_only(&self) -> bool {
        self.projection.stays_within(&["apiVersion", "kind", "metadata"])
    }

    pub(crate) fn selectors(&self) -> (Option<String>, Option<String>) {
        (
            (!self.labels.selects_all()).then(|| self.labels.to_string()),
            self.name
                .as_ref()
                .map(|name| format!("metadata.name={name}"))
                .or(self.field_selector.as_deref().map(str::to_owned)),
        )
    }
}

impl std::fmt::Display for Query {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.kind)?;
        self.name.iter().try_for_each(|name| write!(f, " {name}"))?;
        self.namespace.iter().try_for_each(|namespace| write!(f, " in {namespace}"))?;
        self.cluster.iter().try_for_each(|cluster| write!(f, " in the cluster {cluster}"))?;
        self.selectors().0.iter().try_for_each(|labels| write!(f, " with {labels}"))
    }
}

/// The queries that feed a watch, one for each of its parts.
pub(crate) fn queries(watch: &WatchSpec) -> Vec<Query> {
    Query {
        name: watch.name.clone(),
        labels: watch.labels.clone(),
        field_selector: watch.field_selector.clone(),
        cluster: watch.cluster.clone(),
        may_be_absent: watch.is_for_packs,
        may_be_forbidden: watch.may_be_forbidden(),
        shard: watch.shard,
        ..Query::all_of(&watch.kind, watch.projection.clone())
    }
    .split(&watch.namespaces)
}

/// The queries that list what a rule may wake.
pub(crate) fn target_queries(plan: &Plan, rule: usize) -> Vec<Query> {
    let planned = &plan.rules[rule];
    let steps = planned.rule.as_rule().map(|rule| all_steps(&rule.chain)).unwrap_or_default();
    let mut namespaces = plan.options.namespaces.clone();
    // A rule that watches a namespace of its own wakes objects there too.
    let own = planned.rule.filter.namespace.clone().filter(|own| !namespaces.is_empty() && !namespaces.contains(own));
    namespaces.extend(own);
    let of_kind = |target: &KindRef| {
        if steps.iter().filter_map(|step| step.action.gives()).any(|given| given.kind == target.kind) {
            Query::all_of(target, Projection::default()).split(&namespaces)
        } else {
            // It can only be the watched object itself.
            queries(&plan.watches[planned.source])
        }
    };
    let queries = planned.rule.targets.iter().flat_map(of_kind);
    queries.map(|query| Query { projection: Projection::default(), shard: plan.options.shard, ..query }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{engine::plan::PlanOptions, language::rules::load::load_text};

    #[test]
    fn targets_are_listed_where_the_rule_can_reach_and_no_wider() {
        let text = "version: 1
rules:
  - name: r
    watch: {kind: Secret, namespace: own, name: one}
    map: [{union: [[], [{owner: {kind: Deployment.apps}}]]}]";
        let options = PlanOptions { namespaces: vec!["given".into()], ..PlanOptions::default() };
        let plan = Plan::new(&load_text("rules", text).unwrap(), options);
        let mut queries: Vec<_> = target_queries(&plan, 0).iter().map(ToString::to_string).collect();
        queries.sort();
        assert_eq!(queries, ["Deployment.apps in given", "Deployment.apps in own", "Secret one in own"]);
    }
}
