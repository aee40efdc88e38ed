//! `kubewake eval`.

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use clap::Args;

use super::{Finish, Stop, playback, terminal};
use crate::{
    expr::{
        eval::Scope,
        lower::Compiler,
        node::{Expr, Type},
        syntax::Snippet,
    },
    model::{change::Change, group_kind::GroupKind},
    recording::read::{self, Consumer},
    rules::{load::Loader, registry::Registry},
    value::{
        Value,
        cursor::{Cursor, Read, Unreadable},
        decode::decode_whole,
        projection::{Projection, SECRET_VALUE_PATHS},
    },
    wire::decoder::EventDecoder,
};

/// Print an expression's value for each {event, oldObject, object} line, or for each bare object
#[derive(Args)]
pub(super) struct Eval {
    /// The expression
    #[arg(allow_hyphen_values = true)]
    expr: String,
    /// The changes, as JSON or YAML
    #[arg(default_value = "-")]
    file: PathBuf,
    /// A rule file, or a folder of them, whose predicates the expression may call
    #[arg(long, value_name = "RULES")]
    rules: Option<PathBuf>,
}

impl Eval {
    pub fn run(self) -> Finish {
        let mut loader = Loader::new(Registry::standard()?);
        self.rules.iter().try_for_each(|path| loader.add_path(path))?;
        let mut compiler = Compiler::new(&loader.registry.predicates);
        let expr = compiler.compile_on_watched(&Snippet::standalone("the expression", &self.expr))?;
        let (name, input) = playback::open(&self.file)?;
        let mut printer =
            Printer { reads: expr.reads().object, expr, out: io::BufWriter::new(io::stdout().lock()), count: 0 };
        let warning = read::read(&name, input, &mut printer);
        printer.out.flush()?;
        warning?.inspect(|warning| terminal::warn(warning));
        Ok(ExitCode::SUCCESS)
    }
}

struct Printer<W> {
    expr: Expr,
    reads: Projection,
    out: W,
    count: usize,
}

impl<W: Write> Printer<W> {
    fn may_show_a_secret(&self, change: &Change<Value>) -> bool {
        let of_state = |state: &Value| {
            is_secret(state) && self.reads.touches_secret_values() || reads_secret_within(&self.reads, state)
        };
        change.old().into_iter().chain([change.object()]).any(of_state)
    }

    fn print(&mut self, change: &Change<Value>) -> io::Result<()> {
        self.count += 1;
        let evaluated = self.expr.evaluate(Scope::of(change.as_ref()));
        let value = match evaluated.result {
            Ok(value @ (Value::Bool(_) | Value::Absent)) => value,
            Ok(_) if self.may_show_a_secret(change) => Value::text("(a Secret's value)"),
            Ok(value) => value,
            // As in a rule, a predicate that fails passes.
            Err(_) if self.expr.yields == Type::Bool => Value::Bool(true),
            Err(_) => Value::Absent,
        };
        if let Some(failure) = evaluated.failure {
            terminal::warn(&format!("change {}: {failure}", self.count));
        }
        writeln!(self.out, "{}", value.to_json())
    }
}

impl<W: Write> Consumer for Printer<W> {
    type Error = Stop;

    fn take(&mut self, pieces: &mut EventDecoder) -> Read<Result<bool, Stop>> {
        let change = if pieces.documents.skip_filler() { pieces.documents.parse(read_change)? } else { None };
        Ok(change.map_or(Ok(false), |change| self.print(&change).map(|()| true).map_err(Stop::from)))
    }

    fn before_reading(&mut self) -> Result<(), Stop> {
        Ok(self.out.flush()?)
    }
}

/// Whether `reads` takes in the values of a Secret somewhere under `value`. A mere reference to one has none.
fn reads_secret_within(reads: &Projection, value: &Value) -> bool {
    let fields = value.entries().iter().map(|(key, child)| (reads.child(key), child));
    fields.chain(value.items().iter().map(|item| (reads.elements(), item))).any(|(reads, child)| {
        let has_values = || SECRET_VALUE_PATHS.iter().any(|path| !child.at(*path).is_absent());
        is_secret(child) && has_values() && reads.touches_secret_values() || reads_secret_within(reads, child)
    })
}

fn is_secret(object: &Value) -> bool {
    GroupKind::of(object.field("apiVersion").as_str(), object.field("kind").as_str()).is_secret()
}

fn read_change(cursor: &mut Cursor<'_>) -> Read<Change<Value>> {
    let line = decode_whole(cursor)?;
    let invalid = |cause: &str| Err(Unreadable::Invalid { cause: cause.to_owned(), offset: 0 });
    let (old, object) = (line.field("oldObject").clone(), line.field("object").clone());
    if [&line, &object]
        .iter()
        .any(|value| value.field("items").items().iter().any(is_secret) || value.field("kind").as_str() == "SecretList")
    {
        return invalid("a list of Secrets would show their values: give them one by one, as `jq '.items[]'` does");
    }
    if !matches!(object, Value::Map(_)) {
        return if line.field("kind").is_absent() {
            invalid("there is no `object`")
        } else {
            Ok(Change::Created(line))
        };
    }
    match (line.field("event").as_str(), old) {
        ("update" | "", old @ Value::Map(_)) => Ok(Change::Updated { old, new: object }),
        ("update", _) => invalid("an update needs an `oldObject`"),
        ("create" | "", _) => Ok(Change::Created(object)),
        ("delete", _) => Ok(Change::Deleted(object)),
        ("generic", _) => Ok(Change::Generic(object)),
        _ => invalid("`event` must be create, update, delete or generic"),
    }
}
