//! `kubewake eval`.

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use clap::Args;

use super::{Finish, Stop, rule_args::RuleArgs, terminal};
use crate::{
    diagnostic::error::Error,
    language::expr::{
        eval::Scope,
        node::{Expr, Type},
        syntax::Snippet,
    },
    model::{
        change::Change,
        group_kind::GroupKind,
        value::{
            Value,
            cursor::{Cursor, Read},
            decode::{TypeMeta, decode_whole},
            projection::{Projection, SECRET_VALUE_PATHS},
        },
    },
    runtime::wire::decoder::Piece,
    verify::recording::{
        digests::reads_a_digest,
        read::{Consumer, Position, Reader},
    },
};

const LIST_OF_SECRETS: &str = "a list of Secrets would show their values: ask for other fields of them";

/// Print an expression's value for each {event, oldObject, object} line, and for each bare object or item of a list
#[derive(Args)]
pub(super) struct Eval {
    /// The expression
    #[arg(allow_hyphen_values = true)]
    expr: String,
    /// The changes, as JSON or YAML; or a folder or archive of them
    #[arg(default_value = "-")]
    file: PathBuf,
    /// A rule file, or a folder of them, whose predicates the expression may call
    #[arg(long, value_name = "RULES")]
    rules: Option<PathBuf>,
    #[command(flatten)]
    rule_args: RuleArgs,
}

impl Eval {
    pub fn run(self) -> Finish {
        let loader = self.rule_args.loader(self.rules.as_slice())?;
        let mut compiler = loader.registry.compiler();
        let expr = compiler.compile_on_watched(&Snippet::standalone("the expression", &self.expr))?;
        let mut printer = Printer {
            reads: expr.reads().object,
            expr,
            out: io::BufWriter::new(io::stdout().lock()),
            count: 0,
            is_among_others: false,
            has_read_a_digest: false,
        };
        let mut reader = Reader::new(&mut printer);
        let read = reader.read_path(&self.file);
        let warnings = reader.warnings();
        printer.out.flush()?;
        for warning in &warnings {
            terminal::warn(warning);
        }
        read?;
        Ok(ExitCode::SUCCESS)
    }
}

struct Printer<W> {
    expr: Expr,
    reads: Projection,
    out: W,
    count: usize,
    is_among_others: bool,
    has_read_a_digest: bool,
}

impl<W: Write> Printer<W> {
    fn may_show_a_secret(&self, change: &Change<Value>) -> bool {
        let of_state = |state: &Value| {
            is_secret(state) && self.reads.touches_secret_values() || reads_secret_within(&self.reads, state)
        };
        change.old().into_iter().chain([change.object()]).any(of_state)
    }

    /// `None` in place of a Secret's value.
    fn evaluate(&mut self, change: &Change<Value>) -> Option<Value> {
        self.count += 1;
        let evaluated = self.expr.evaluate(Scope::of(change.as_ref()));
        if let Some(failure) = evaluated.failure {
            terminal::warn(&format!("change {}: {failure}", self.count));
        }
        let value = match evaluated.result {
            Ok(value @ (Value::Bool(_) | Value::Absent)) => value,
            Ok(_) if self.may_show_a_secret(change) => return None,
            Ok(value) => value,
            // As in a rule, a predicate that fails passes.
            Err(_) if self.expr.yields == Type::Bool => Value::Bool(true),
            Err(_) => Value::Absent,
        };
        Some(value)
    }
}

impl<W: Write> Consumer for Printer<W> {
    type Object = Value;
    type Error = Stop;

    const READS_EVENTS: bool = false;
    const NEEDS_TYPE: bool = false;

    fn decode(&mut self, cursor: &mut Cursor<'_>, meta: &TypeMeta) -> Read<Value> {
        let value = decode_whole(cursor)?;
        if meta.kind.is_empty() || !value.field("kind").is_absent() {
            return Ok(value);
        }
        let implied = [("apiVersion", &meta.api_version), ("kind", &meta.kind)];
        let implied = implied.map(|(key, text)| (key.into(), Value::Text(text.clone())));
        Ok(Value::map(implied.into_iter().chain(value.entries().iter().cloned())))
    }

    fn take(&mut self, piece: Piece<Value>, at: &Position<'_>) -> Result<(), Stop> {
        let refuse = |cause: &str| Error::new(format!("{}:{}: {cause}", at.file, at.line()));
        let (change, is_item) = match piece {
            Piece::Object(_, item) => (Change::Created(item), true),
            Piece::Bare(line) if line.field("type").as_str() == "BOOKMARK" => return Ok(()),
            Piece::Bare(line) => match change_in(line) {
                Err(_) if self.is_among_others => return Ok(()),
                change => (change.map_err(refuse)?, false),
            },
            _ => return Ok(()),
        };
        if !self.has_read_a_digest && reads_a_digest(&self.reads, change.object()) {
            self.has_read_a_digest = true;
            terminal::warn(&format!(
                "{}:{}: the expression reads a text of which the file has only a digest",
                at.file,
                at.line()
            ));
        }
        let value = match self.evaluate(&change) {
            None if is_item && !self.is_among_others => return Err(refuse(LIST_OF_SECRETS).into()),
            value => value.unwrap_or(Value::text("(a Secret's value)")),
        };
        Ok(writeln!(self.out, "{}", value.to_json())?)
    }

    fn begin_file(&mut self, is_among_others: bool) {
        self.is_among_others = is_among_others;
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

fn change_in(line: Value) -> Result<Change<Value>, &'static str> {
    let old = line.field("oldObject").clone();
    let object = line.field("object").clone();
    if [&old, &object].iter().any(|value| value.field("kind").as_str() == "SecretList") {
        return Err(LIST_OF_SECRETS);
    }
    if !matches!(object, Value::Map(_)) {
        return if line.field("kind").is_absent() { Err("there is no `object`") } else { Ok(Change::Created(line)) };
    }
    match (line.field("event").as_str(), old) {
        ("update" | "", old @ Value::Map(_)) => Ok(Change::Updated { old, new: object }),
        ("update", _) => Err("an update needs an `oldObject`"),
        ("create" | "", _) => Ok(Change::Created(object)),
        ("delete", _) => Ok(Change::Deleted(object)),
        ("generic", _) => Ok(Change::Generic(object)),
        _ => Err("`event` must be create, update, delete or generic"),
    }
}
