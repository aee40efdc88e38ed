//! The definitions of other clusters, which `enter` leads into.

use std::sync::Arc;

use super::{
    context::Context,
    file::{ClusterEntry, Expression, Text},
    position::check_native_kinds,
    versions::pin_to_closures_of,
};
use crate::{
    diagnostic::error::{Result, Source},
    language::{
        expr::{
            lower::{Compiler, expect},
            node::{Type, Uses},
        },
        step::ClusterDefinition,
    },
};

/// Where Cluster API puts a kubeconfig in its Secret.
const DEFAULT_KEY: &str = "value";

pub(super) fn compile_cluster(
    compiler: &mut Compiler<'_>,
    source: &Arc<Source>,
    name: &Text,
    entry: &ClusterEntry,
) -> Result<ClusterDefinition> {
    let context = Context::of_file(source);
    let mut of = context.kind(&entry.of)?;
    if of.named.kind.is_pattern() {
        return Err(of.place.error("a cluster's `of` must be one kind").help("define a cluster for each kind"));
    }
    let mut compile = |text: &Expression, wanted| {
        let expr = compiler.compile(&context.snippet(text), &[])?;
        let help = format!("here `object` is the {}, in the state that it is in", of.named.kind);
        expr.refuse(Uses::SOURCE | Uses::CHANGE, "a cluster's definition can read only `object`", &help)?;
        expr.check_timeless("a cluster's definition")?;
        check_native_kinds(&expr, std::slice::from_ref(&of.named))?;
        expect(expr, wanted)
    };
    let when = compile(entry.r#while.as_ref().unwrap_or(&Expression::always(name)), Type::Bool)?;
    let secret = compile(&entry.kubeconfig.secret, Type::Text)?;
    pin_to_closures_of(&mut of, vec![&when, &secret])?;
    let is_key = |key: &str| !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let key = match &entry.kubeconfig.key {
        Some(key) if !is_key(key) => {
            let message = format!("`{}` is not a valid key of a Secret", key.value);
            return Err(key.place(source).error(message).help("it is plain text, such as `value`, and no expression"));
        }
        key => key.as_ref().map_or(DEFAULT_KEY, |key| key.as_str()).into(),
    };
    Ok(ClusterDefinition { name: context.name(name, "cluster")?, of, when, secret, key })
}
