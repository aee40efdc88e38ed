//! Which kinds match each pattern, asked again and again. That needs no permission, as a watch of the CRDs would.

use std::time::Duration;

use futures::{StreamExt, stream::BoxStream};
use kube::Client;

use super::{
    discovery::{Discovery, Resource},
    error::ApiError,
    retry::Retrier,
};
use crate::{
    engine::{Core, output::Output},
    model::{kind::KindRef, sequence::Sequence},
};

const INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct Served {
    /// The server was asked after this moment.
    pub as_of: Sequence,
    pub patterns: Vec<(KindRef, Vec<Resource>)>,
}

impl Served {
    pub fn tell(&self, core: &mut Core, out: &mut Output) {
        for (pattern, resources) in &self.patterns {
            for resource in resources {
                core.learn_kind(&resource.kind, resource.facts());
            }
            let kinds = resources.iter().map(|resource| resource.kind.clone()).collect();
            core.learn_served(pattern, kinds, self.as_of, out);
        }
    }
}

/// The first answer comes at once. Without patterns there is none.
pub(crate) fn served(client: &Client, patterns: Vec<KindRef>) -> BoxStream<'static, Served> {
    if patterns.is_empty() {
        return futures::stream::pending().boxed();
    }
    let state = (client.clone(), patterns, Retrier::new("find out which kinds are served".to_owned()), Duration::ZERO);
    let answers = futures::stream::unfold(state, async |(client, patterns, mut retrier, mut delay)| {
        loop {
            tokio::time::sleep(delay).await;
            let (answer, failure) = ask(&Discovery::new(&client), &patterns).await;
            delay = match failure {
                Some(error) => retrier.failed(error),
                None => {
                    retrier.succeeded();
                    INTERVAL
                }
            };
            if !answer.patterns.is_empty() {
                return Some((answer, (client, patterns, retrier, delay)));
            }
        }
    });
    answers.boxed()
}

/// A group that fails holds up only the patterns that match it.
async fn ask(discovery: &Discovery, patterns: &[KindRef]) -> (Served, Option<ApiError>) {
    let mut served = Served { as_of: Sequence::now(), patterns: Vec::new() };
    let mut failure = None;
    for pattern in patterns {
        match discovery.matching(pattern).await {
            Ok(resources) => served.patterns.push((pattern.clone(), resources)),
            Err(error) => failure = Some(error),
        }
    }
    (served, failure)
}
