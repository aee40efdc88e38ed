//! What a request to the API server reads or writes, from its method and its URL.

use std::{borrow::Cow, sync::Arc};

use http::{Method, Uri};
use percent_encoding::percent_decode_str;
use smol_str::SmolStr;

use crate::{engine::track::scope::Which, model::selector};

/// These tell nothing of the object, and their answers may have no end.
const STREAMS: [&str; 5] = ["attach", "exec", "log", "portforward", "proxy"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verb {
    Read,
    Create,
    Change,
    Delete,
}

#[derive(Debug, PartialEq)]
pub(super) struct Call {
    pub verb: Verb,
    pub group: SmolStr,
    pub version: SmolStr,
    pub plural: SmolStr,
    pub namespace: SmolStr,
    /// A field selector is left out, which only adds wake-ups.
    pub which: Which,
    /// It asks for less than `which`, by a field selector or as one page.
    pub is_partial: bool,
}

impl Call {
    /// `None` if there is nothing to track.
    pub fn parse(method: &Method, uri: &Uri) -> Option<Self> {
        let segments: Vec<Cow<str>> =
            uri.path().split('/').map(|it| percent_decode_str(it).decode_utf8_lossy()).collect();
        let segments: Vec<&str> = segments.iter().map(|it| &**it).filter(|it| !it.is_empty()).collect();
        let (group, version, rest) = match &segments[..] {
            ["api", version, rest @ ..] => ("", *version, rest),
            ["apis", group, version, rest @ ..] => (*group, *version, rest),
            _ => return None,
        };
        let (namespace, rest) = match rest {
            ["namespaces", _, "status" | "finalize"] => ("", rest),
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            _ => ("", rest),
        };
        let (plural, name) = match rest {
            [plural] => (*plural, None),
            [_, _, subresource, ..] if STREAMS.contains(subresource) => return None,
            [plural, name, ..] => (*plural, Some(*name)),
            [] => return None,
        };
        let parameter = |wanted: &str| {
            let mut pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
            pairs.find(|(key, _)| key == wanted).map(|(_, value)| value)
        };
        let verb = match *method {
            Method::GET => Verb::Read,
            Method::POST if name.is_none() => Verb::Create,
            Method::POST | Method::PUT | Method::PATCH => Verb::Change,
            Method::DELETE => Verb::Delete,
            _ => return None,
        };
        // A reconciler writes a new Event each time, and no reconciler depends on its own.
        let is_event = verb != Verb::Read && plural == "events" && matches!(group, "" | "events.k8s.io");
        if is_event || parameter("watch").is_some() || parameter("dryRun").is_some() {
            return None;
        }
        let which = match name {
            Some(name) => Which::Name(name.into()),
            // The server will refuse a selector that cannot be read.
            None => Which::Labels(Arc::new(
                selector::parse(&parameter("labelSelector").unwrap_or_default()).unwrap_or_default(),
            )),
        };
        let is_partial = ["fieldSelector", "limit", "continue"].iter().any(|key| parameter(key).is_some());
        Some(Self {
            is_partial,
            verb,
            group: group.into(),
            version: version.into(),
            plural: plural.into(),
            namespace: namespace.into(),
            which,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_form_of_url() {
        for (request, expected) in [
            ("GET /api/v1/namespaces/a/pods/b", "Read /pods a/b"),
            ("GET /api/v1/namespaces/a", "Read /namespaces /a"),
            ("PUT /api/v1/namespaces/a/finalize", "Change /namespaces /a"),
            ("GET /api/v1/namespaces/a/pods?&labelSelector=x%3Dy%2Cz+in+%28q%29", "Read /pods a/x=y,z in (q)"),
            ("PATCH /apis/apps/v1/namespaces/a/deployments/b/scale?", "Change apps/deployments a/b"),
            ("POST /api/v1/namespaces/a/pods/b/eviction", "Change /pods a/b"),
            ("POST /api/v1/namespaces/a/pods?", "Create /pods a/"),
            (
                "DELETE /apis/rbac.authorization.k8s.io/v1/clusterroles/a%3Ab",
                "Delete rbac.authorization.k8s.io/clusterroles /a:b",
            ),
            ("GET /api/v1/namespaces/a/events", "Read /events a/"),
            ("POST /api/v1/namespaces/a/events", ""),
            ("POST /api/v1/namespaces/a/pods?dryRun=All", ""),
            ("GET /api/v1/pods?watch=true", ""),
            ("GET /api/v1/namespaces/a/pods/b/log", ""),
            ("GET /apis/apps/v1", ""),
            ("GET /version", ""),
        ] {
            let (method, uri) = request.split_once(' ').unwrap();
            let shown = Call::parse(&method.parse().unwrap(), &uri.parse().unwrap()).map(|call| {
                let which = match &call.which {
                    Which::Name(name) => name.to_string(),
                    Which::Labels(selector) => selector.to_string(),
                };
                format!("{:?} {}/{} {}/{which}", call.verb, call.group, call.plural, call.namespace)
            });
            assert_eq!(shown.unwrap_or_default(), expected, "{request}");
        }
    }
}
