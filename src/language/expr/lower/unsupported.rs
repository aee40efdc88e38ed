//! What CEL has in the API server, Flux or kro, and not here. It is refused by name.

use super::Call;
use crate::{
    diagnostic::error::{Error, Result},
    language::expr::syntax::Site,
};

struct Missing {
    what: &'static str,
    /// What comes before a dot, as `math` does in `math.abs(x)`.
    variables: &'static str,
    functions: &'static str,
    help: Option<&'static str>,
}

const fn missing(
    what: &'static str,
    variables: &'static str,
    functions: &'static str,
    help: Option<&'static str>,
) -> Missing {
    Missing { what, variables, functions, help }
}

const MISSING: [Missing; 14] = [
    missing("the variables of a CRD's validation rules", "self", "", Some("did you mean `object`?")),
    missing("the variables of a CRD's validation rules", "oldSelf", "", Some("did you mean `oldObject`?")),
    missing("admission requests", "request namespaceObject", "", Some("`event` says what happened to `object`")),
    missing("authorization checks", "authorizer", "allowed errored", None),
    missing("named variables", "variables cel", "", Some("give the expression a name under `predicates`")),
    missing("unsigned integers", "uint", "uint", Some("use `int`")),
    missing("bytes and their encodings", "bytes base64 json", "bytes", None),
    missing("URLs", "", "url isURL getScheme getHost getHostname getPort getEscapedPath getQuery", Some(USE_A_PATTERN)),
    missing("IP addresses and CIDRs", "ip", "ip isIP cidr isCIDR containsIP containsCIDR", Some(USE_A_PATTERN)),
    missing("named formats", "format", "validate", Some(USE_A_PATTERN)),
    missing("the math functions", "math", "", Some("`[a, b].min()` and `[a, b].max()` are")),
    missing(
        "the functions that extract groups",
        "",
        "regex.extract regex.extractAll",
        Some("use `find` or `regex.replace`"),
    ),
    missing("random values", "random", "", None),
    missing("patches", "jsonpatch", "", None),
];

const USE_A_PATTERN: &str = "`matches` or `find` may do";

fn refusal(name: &str, site: &Site, is_it: impl Fn(&Missing) -> bool) -> Option<Error> {
    let Missing { what, help, .. } = MISSING.iter().find(|missing| is_it(missing))?;
    Some(
        site.error(format!("`{name}` is not supported: {what} are not part of this language"))
            .maybe_help(help.map(str::to_owned)),
    )
}

fn has(names: &str, name: &str) -> bool {
    names.split_whitespace().any(|known| known == name)
}

pub(super) fn variable(name: &str, site: &Site) -> Option<Error> {
    refusal(name, site, |missing| has(missing.variables, name))
}

pub(super) fn check_function(call: &Call<'_>) -> Result<()> {
    let prefix = call.name.split_once('.').map_or("", |(prefix, _)| prefix);
    let is_it = |missing: &Missing| has(missing.functions, call.name) || has(missing.variables, prefix);
    refusal(call.name, call.site, is_it).map_or(Ok(()), Err)
}
