//! The kinds of finding. The table in `docs/checking.md` is made from this one.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Severity {
    Fault,
    Warning,
}

/// Each row is `Variant: severity but "when it has the other", "example";`.
macro_rules! codes {
    ($($code:ident: $severity:ident $(but $exception:literal)?, $example:literal;)*) => {
        /// Its name in kebab case is in the JSON output, and in waivers.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        #[serde(rename_all = "kebab-case")]
        pub(crate) enum Code {
            $($code),*
        }

        impl Code {
            /// What such a finding is, unless the evidence in its case says otherwise.
            pub(super) fn severity(self) -> Severity {
                match self {
                    $(Self::$code => Severity::$severity),*
                }
            }
        }

        #[cfg(test)]
        const DESCRIPTIONS: &[(Code, &str, &str)] = &[$((Code::$code, concat!($(", but ", $exception)?), $example)),*];
    };
}

codes! {
    UnknownKind: Fault,
        r#"`AzureMachineList.infrastructure.cluster.x-k8s.io`, or `VSphereMachine.cluster.x-k8s.io`"#;
    UnknownVersion: Fault,
        r#"`Cluster.v1beta3.cluster.x-k8s.io`"#;
    UnknownField: Fault,
        r#"`object.spec.pasued`. A Secret's `stringData` gets a warning."#;
    FieldOfOtherVersion: Fault,
        r#"`object.status.infrastructureReady` on a v1beta2 Cluster"#;
    WrongType: Fault,
        r#"`object.spec.paused == "true"`, a `ref` from a value that names nothing, or a `selector` that is not a label selector"#;
    MissedWakeUp: Fault,
        r#"`waitsFor` can become true while `when` is false."#;
    MissingWatch: Fault but "a warning without `waitsFor`",
        r#"A `where` after a hop can become true, and no rule wakes the target then."#;
    NeverMet: Fault,
        r#"A need's test is false for everything that its chain can reach."#;
    EmptyChain: Fault but "a warning if the evidence is weak",
        r#"A `where` is never true, or a step finds nothing in [the sample](#real-objects)."#;
    LikelyTypo: Warning but "a fault in a `lookup`",
        r#"A label, field or condition type is one typo away from one in the sample, or a `via` names only waits of other kinds."#;
    OtherNamespaces: Warning but "a fault if the sample shows it",
        r#"A `referencedBy` lacks `allNamespaces`, although the references name a namespace."#;
    CrossesNamespaces: Warning but "a fault if it surely crosses",
        r#"With [`--sharded`](sidecar.md#replicas-and-shards): a step has `allNamespaces` or `namespace`, or starts from a cluster-scoped kind."#;
    VacuousAll: Warning,
        r#"`conditions.filter(c, c.type == "Ready").all(c, c.status == "True")`, which is true before there is any status"#;
    NotProved: Warning,
        r#"No missed wake-up was found, but the search was incomplete, or `waitsFor` is never true."#;
    UnknownValue: Warning,
        r#"A comparison with a string that the field's `enum` rules out, or with a condition status other than `True`, `False` or `Unknown`"#;
    NeverFires: Warning,
        r#"`became(deleting()) && !deleting()`, a leading `where` that contradicts `when`, or a need that contradicts `while` and has no `hint` or `via`"#;
    NoGeneration: Warning,
        r#"`generationChanged()` on a built-in kind without a generation, such as a ConfigMap, a Node or a HorizontalPodAutoscaler"#;
    NoNamespace: Warning,
        r#"A `ref` from `object.spec.claimRef.name` on a PersistentVolume, where nothing supplies the namespace"#;
    WakesItself: Warning,
        r#"The rule's target is the watched object, and `when` passes every update."#;
    Unchecked: Warning,
        r#"With `--strict`: a kind has no schema."#;
    UnusedWaiver: Warning,
        r#"[A waiver](#waivers) matches no finding, or has an unknown code."#;
}

impl Code {
    /// Whether a wake-up may be lost by it, so that nothing is called proved beside it.
    pub(super) fn may_lose_a_wake_up(self) -> bool {
        !matches!(self, Self::WakesItself | Self::Unchecked | Self::UnusedWaiver)
    }

    /// Whether it is found with or without schemas and samples.
    pub(super) fn needs_only_the_rules(self) -> bool {
        matches!(
            self,
            Self::MissedWakeUp | Self::MissingWatch | Self::NoGeneration | Self::VacuousAll | Self::WakesItself
        )
    }
}

#[cfg(test)]
mod tests {
    use super::DESCRIPTIONS;

    #[test]
    fn the_manual_has_this_table() {
        let head = "| Code | Severity | Example |\n|---|---|---|\n";
        let rows = DESCRIPTIONS.iter().map(|(code, exception, example)| {
            let severity = format!("{:?}", code.severity()).to_lowercase();
            format!("| `{}` | {severity}{exception} | {example} |", serde_json::json!(code).as_str().unwrap())
        });
        let rows = rows.collect::<Vec<_>>().join("\n");
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/checking.md");
        let page = std::fs::read_to_string(path).unwrap();
        let written = page.split_once(head).unwrap().1.split_once("\n\n").unwrap().0;
        if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
            std::fs::write(path, page.replace(written, &rows)).unwrap();
        } else {
            assert_eq!(written, rows, "UPDATE_SNAPSHOTS=1 rewrites the table");
        }
    }
}
