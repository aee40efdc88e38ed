//! Takes out of an object the texts that may be credentials, before `record` or `doctor --save` writes it.

use std::hash::{BuildHasher, RandomState};

use hashbrown::HashMap;
use serde_json::Value as Json;

use super::{
    digests::{self, DigestCheck},
    reads::{Reading, RuleReads, TextUse},
};
use crate::{
    diagnostic::text::replace_url_credentials,
    language::rules::RuleOrWait,
    model::{
        group_kind::GroupKind,
        value::{
            Value,
            projection::{Projection, SECRET_VALUE_PATHS},
            reference::{PAYLOAD_KEYS, REFERENCE_FIELDS},
        },
    },
};

/// Which texts are replaced by digests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Redaction {
    /// All but names, labels, links, the status and what the rules read.
    UnreadText,
    SecretValues,
    Nothing,
}

/// How the key of a credential ends, in lower case.
const CREDENTIAL_ENDINGS: [&str; 13] = [
    "accesskey",
    "apikey",
    "clientsecret",
    "credential",
    "credentials",
    "kubeconfig",
    "passphrase",
    "passwd",
    "password",
    "privatekey",
    "secretkey",
    "token",
    "username",
];
const NAME_ENDINGS: [&str; 5] = ["Name", "Names", "Namespace", "Ref", "Refs"];

/// What the keys above a text say about it.
#[derive(Clone, Copy, PartialEq)]
enum Zone {
    /// Labels and selectors, of which all is kept.
    Labels,
    /// The metadata, the status and names: texts are kept, unless a key further down says otherwise.
    Open,
    /// An object reference, or a list of them.
    Reference,
    /// Texts are kept if the rules read them.
    Other,
    /// Texts are kept if the rules need more than to know which of their constants they equal.
    Payload,
    /// A Secret's values, and the copy of a whole object that `kubectl apply` leaves in an annotation.
    Secret,
}

impl Zone {
    fn of_field(self, key: &str, value: &Value) -> Self {
        let has_fields = |value: &Value| matches!(value, Value::Map(_));
        let is_nested = has_fields(value) || value.items().iter().any(has_fields);
        let is_credential = || {
            let key = key.to_ascii_lowercase().replace(['_', '-'], "");
            CREDENTIAL_ENDINGS.iter().any(|ending| key.ends_with(ending))
        };
        match self {
            Self::Labels | Self::Secret => self,
            _ if key == LAST_APPLIED => Self::Secret,
            _ if is_nested && (key.ends_with("Ref") || key.ends_with("Refs") || key == "ref") => Self::Reference,
            Self::Payload => self,
            _ if PAYLOAD_KEYS.contains(&key) || key.ends_with("Commands") => Self::Payload,
            // The list form of `env` has names and references, beside each `value`.
            _ if key == "env" && !value.items().iter().any(has_fields) => Self::Payload,
            _ if !is_nested && is_credential() => Self::Payload,
            _ if ["labels", "matchLabels", "matchExpressions", "selector"].contains(&key) => Self::Labels,
            _ if key.ends_with("Selector") => Self::Labels,
            _ if !is_nested && is_name(key) => Self::Open,
            Self::Reference if !is_nested && key == "key" => Self::Open,
            _ => self,
        }
    }
}

const LAST_APPLIED: &str = SECRET_VALUE_PATHS[2][2];

fn is_name(key: &str) -> bool {
    REFERENCE_FIELDS.contains(&key)
        || ["finalizers", "names", "namespaces", "type", "uid"].contains(&key)
        || NAME_ENDINGS.iter().any(|ending| key.ends_with(ending))
}

/// Redacts the objects of one file.
pub(crate) struct Redactor {
    redaction: Redaction,
    reads: RuleReads,
    of_kinds: HashMap<GroupKind, Projection>,
    /// The key of the digests. It is random and is never written, so that no guess at a text can be tested.
    key: RandomState,
    check: DigestCheck,
}

impl Redactor {
    pub fn new(rules: &[RuleOrWait], redaction: Redaction) -> Self {
        Self {
            redaction,
            reads: RuleReads::new(rules),
            of_kinds: HashMap::new(),
            key: RandomState::new(),
            check: DigestCheck::new(rules),
        }
    }

    /// The object as it may be written. If that is less than the rules read, the log says so.
    pub fn redact(&mut self, kind: &GroupKind, object: &Value) -> Json {
        if self.redaction == Redaction::Nothing || self.redaction == Redaction::SecretValues && !kind.is_secret() {
            return object.to_json();
        }
        self.of_kinds.entry(kind.clone()).or_insert_with(|| self.reads.of_kind(kind));
        let root = self.reads.root(&self.of_kinds[kind]);
        let redacted = Value::map(object.entries().iter().map(|(key, value)| {
            let zone = match key.as_str() {
                "data" | "stringData" if kind.is_secret() => Zone::Secret,
                "metadata" | "status" => Zone::Open,
                _ => Zone::Other.of_field(key, value),
            };
            (key.clone(), self.value(value, zone, root.field(key)))
        }));
        if let Some(warning) = self.check.warning(kind, &redacted) {
            tracing::warn!("{warning}");
        }
        redacted.to_json()
    }

    fn value(&self, value: &Value, zone: Zone, reading: Reading<'_>) -> Value {
        match value {
            Value::Text(text) if self.keeps(text, zone, reading.text_use()) => match self.redaction {
                Redaction::UnreadText => Value::text(self.without_url_credentials(text)),
                Redaction::SecretValues | Redaction::Nothing => value.clone(),
            },
            Value::Text(text) => Value::text(self.digest(text)),
            Value::List(items) => Value::list(items.iter().map(|item| self.value(item, zone, reading.elements()))),
            Value::Map(map) => Value::map(map.entries().iter().map(|(key, child)| {
                let redacted = match key.as_str() {
                    "fieldsV1" if self.redaction == Redaction::UnreadText => self.managed_fields(child),
                    _ => self.value(child, zone.of_field(key, child), reading.field(key)),
                };
                (key.clone(), redacted)
            })),
            _ => value.clone(),
        }
    }

    fn keeps(&self, text: &str, zone: Zone, text_use: TextUse) -> bool {
        // Once the texts that equal a constant are kept, a digest equals none, just as its text did.
        let is_constant = || text_use != TextUse::Unread && self.reads.has_constant(text);
        match zone {
            _ if text.is_empty() => true,
            Zone::Secret => is_constant(),
            _ if self.redaction != Redaction::UnreadText => true,
            Zone::Labels | Zone::Open => true,
            Zone::Reference | Zone::Other => text_use != TextUse::Unread,
            Zone::Payload => text_use == TextUse::Content || is_constant(),
        }
    }

    /// The keys of `fieldsV1` quote the items of lists, such as the arguments in a KubeadmConfig.
    fn managed_fields(&self, fields: &Value) -> Value {
        if let Value::Text(text) = fields {
            return Value::text(self.digest(text));
        }
        Value::map(fields.entries().iter().map(|(key, below)| {
            let key = match key.split_once(':') {
                Some((form @ ("k" | "v"), item)) => format!("{form}:{}", self.digest(item)).into(),
                _ => key.clone(),
            };
            (key, self.managed_fields(below))
        }))
    }

    /// A message in a status often quotes the URL that could not be fetched.
    pub fn without_url_credentials(&self, text: &str) -> String {
        replace_url_credentials(text, |credential| self.digest(credential)).into_owned()
    }

    fn digest(&self, text: &str) -> String {
        digests::format(self.key.hash_one(text), &self.reads)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::language::rules::load::load_text;

    fn redact(when: &str, redaction: Redaction, object: &Json) -> Json {
        let kind = object["kind"].as_str().unwrap();
        let file = json!({"version": 1, "rules": [{"name": "r", "watch": kind, "when": when}]});
        let rules = load_text("rules", &file.to_string()).unwrap();
        Redactor::new(&rules, redaction).redact(&GroupKind::new("", kind), &object.into())
    }

    #[test]
    fn links_labels_and_the_status_stay_and_nothing_else_that_is_text() {
        let object = json!({
            "kind": "Pod",
            "metadata": {"name": "a", "labels": {"token": "a"}, "finalizers": ["a"], "ownerReferences": [{"uid": "a"}]},
            "spec": {
                "replicas": 2, "paused": true, "empty": "", "secretName": "a", "classRef": "a",
                "targetRefs": [{"apiGroup": "a", "kind": "A", "name": "a", "namespace": "a"}],
                "env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "a", "key": "a"}}}],
                "data": [{"sourceRef": {"name": "a"}}],
                "podSelector": {"matchExpressions": [{"key": "a", "operator": "In", "values": ["a"]}]},
            },
            "status": {"dataSecretName": "a", "conditions": [{"message": "Get https://a:6443/api?timeout=1s: EOF"}]},
        });
        assert_eq!(redact("true", Redaction::UnreadText, &object), object);

        let object = json!({
            "kind": "Pod",
            "metadata": {
                "annotations": {"name": "hunter2", "a/secretRef": "hunter2"},
                "managedFields": [{"fieldsV1": {"f:args": {"k:{\"value\":\"hunter2\"}": {}, "v:\"hunter2\"": {}}}}],
            },
            "data": {"name": "hunter2", "dbName": "hunter2", "labels": "hunter2"},
            "spec": {
                "image": "hunter2", "userName": "hunter2", "env": {"name": "hunter2"}, "values": {"name": "hunter2"},
                "authRef": {"token": "hunter2", "other": "hunter2"},
            },
            "status": {
                "joinToken": "hunter2", "applied": {"env": [{"value": "hunter2"}], "args": ["hunter2"]},
                "message": "https://hunter2@a, postgres://me:hunter2@a and https://a?b=c&X-Amz-Signature=hunter2",
            },
        });
        let redacted = redact("changed(object.spec) || has(object.data.name)", Redaction::UnreadText, &object);
        assert!(!redacted.to_string().contains("hunter2"), "{redacted:#}");
    }

    #[test]
    fn what_the_rules_only_compare_is_kept_only_if_it_is_one_of_their_constants() {
        let env = json!([{"name": "A", "value": "on"}, {"name": "B", "value": "hunter2"}]);
        let pod = json!({"kind": "Pod", "spec": {"env": env}});
        for (when, kept) in [
            ("object.spec.env.exists(e, e.value == 'on')", [true, false]),
            ("object.spec.env.exists(e, e.value in ['on', 'off'])", [true, false]),
            ("'on' in object.spec.env.map(e, e.value)", [true, false]),
            ("object.spec.env.all(e, size(e.value) > 0)", [false, false]),
            ("changed(object.spec.env.map(e, e.value))", [false, false]),
            ("object.spec.env.exists(e, e.value.startsWith('o'))", [true, true]),
        ] {
            let redacted = redact(when, Redaction::UnreadText, &pod);
            assert_eq!([0, 1].map(|item| redacted["spec"]["env"][item] == env[item]), kept, "{when}");
        }
    }

    #[test]
    fn a_secrets_value_is_a_digest_whatever_is_read_and_no_other_file_has_that_digest() {
        let secret = json!({"kind": "Secret", "data": {"a": "hunter2", "b": "hunter2", "c": "hunter3"}});
        for redaction in [Redaction::UnreadText, Redaction::SecretValues] {
            let [one, other] = [(); 2].map(|()| redact("object.data.a.startsWith('h')", redaction, &secret));
            assert!(!one.to_string().contains("hunter"), "{one}");
            assert_eq!(one["data"]["a"], one["data"]["b"]);
            assert_ne!(one["data"]["a"], one["data"]["c"]);
            assert_ne!(one["data"]["a"], other["data"]["a"]);
        }
    }
}
