//! Text to a syntax tree. The `cel` crate parses; its types go no further than this file.

use std::sync::Arc;

use cel::common::ast::{self, EntryExpr, IdedExpr, LiteralValue, SourceInfo};

use crate::{
    diagnostic::error::{Error, Place, Result, Source},
    input::stack::on_large_stack,
    model::value::Value,
};

pub(crate) const MAX_BYTES: usize = 16 << 10;
const MAX_LEVELS: u16 = 64;

/// The text of an expression, and the place in a file that it was read from.
#[derive(Debug)]
pub(crate) struct Snippet {
    pub text: String,
    pub place: Place,
}

impl Snippet {
    pub fn new(text: impl Into<String>, place: Place) -> Arc<Self> {
        Arc::new(Self { text: text.into(), place })
    }

    /// An expression that is all of its source.
    pub fn standalone(name: &str, text: &str) -> Arc<Self> {
        Self::new(text, Place::new(&Source::new(name, text), 0..text.len()))
    }
}

/// A token of an expression.
#[derive(Clone, Debug)]
pub(crate) struct Site {
    pub snippet: Arc<Snippet>,
    pub(super) offset: usize,
}

impl Site {
    /// The token's place in its file. YAML may have quoted, escaped or folded the text, so this lines the two up.
    pub fn place(&self) -> Place {
        let Snippet { text, place } = &*self.snippet;
        let offset = text.floor_char_boundary(self.offset.min(text.trim_end().len().saturating_sub(1)));
        // The parser puts a call at its parenthesis and a field at its dot, but people look for the name.
        let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let offset = match text[offset..].chars().next() {
            Some('(') => text[..offset].trim_end_matches(is_word).len(),
            Some('.') if text[offset + 1..].starts_with(is_word) => offset + 1,
            _ => offset,
        };
        let length = text[offset..].find(|c| !is_word(c)).unwrap_or(text.len() - offset).max(1);
        let mut written = place.source.text[place.range.start..].char_indices();
        let mut start = 0;
        for wanted in text[..text.ceil_char_boundary(offset + 1)].chars().filter(|c| !c.is_ascii_whitespace()) {
            match written.find(|(_, c)| *c == wanted) {
                Some((found, _)) if found <= place.range.len() => start = place.range.start + found,
                _ => return place.clone(),
            }
        }
        Place::new(&place.source, start.max(place.range.start)..start + length)
    }

    pub fn error(&self, message: impl Into<String>) -> Error {
        self.place().error(message)
    }
}

#[derive(Debug)]
pub(super) struct Syntax {
    pub site: Site,
    pub form: Form,
}

#[derive(Debug)]
pub(super) enum Form {
    Literal(Value),
    Name(String),
    Select(Box<Syntax>, String),
    /// A function, a method or an operator.
    Call {
        name: String,
        receiver: Option<Box<Syntax>>,
        args: Vec<Syntax>,
    },
    /// Each element, and whether it is marked with `?`.
    List(Vec<(Syntax, bool)>),
    Map(Vec<(Syntax, Syntax, bool)>),
}

impl Syntax {
    /// `a.b.c`, if that is all there is to it.
    pub fn dotted_name(&self) -> Option<String> {
        match &self.form {
            Form::Name(name) => Some(name.clone()),
            Form::Select(of, field) => Some(format!("{}.{field}", of.dotted_name()?)),
            _ => None,
        }
    }
}

pub(super) fn parse(snippet: &Arc<Snippet>) -> Result<Syntax> {
    if snippet.text.len() > MAX_BYTES {
        let message = format!("the expression is longer than the limit of {} KiB", MAX_BYTES >> 10);
        return Err(snippet.place.error(message).help("give its parts names under `predicates`"));
    }
    if snippet.text.trim().is_empty() {
        return Err(snippet.place.error("the expression is empty"));
    }
    on_large_stack(|| parse_on_this_stack(snippet), |cause| snippet.place.error(cause))
}

fn parse_on_this_stack(snippet: &Arc<Snippet>) -> Result<Syntax> {
    let parser = cel::Env::default()
        .parser()
        .enable_optional_syntax(true)
        .enable_ident_escape_syntax(true)
        .max_recursion_depth(MAX_LEVELS)
        .error_recovery_limit(1);
    match parser.parse_with_source_info(&snippet.text) {
        Ok((tree, info)) => Converter { snippet, info: &info }.convert(&tree, 1),
        Err(errors) => Err(match errors.errors.first() {
            Some(error) => syntax_error(snippet, error),
            None => snippet.place.error("the expression cannot be parsed"),
        }),
    }
}

fn too_deep(place: &Place) -> Error {
    place.error(format!("the expression is nested deeper than the limit of {MAX_LEVELS} levels"))
}

fn syntax_error(snippet: &Arc<Snippet>, error: &cel::ParseError) -> Error {
    if format!("{} {:?}", error.msg, error.source).contains("Recursion limit") {
        return too_deep(&snippet.place);
    }
    let [line, column] = [error.pos.0, error.pos.1].map(|n| usize::try_from(n - 1).unwrap_or(0));
    let line_start: usize = snippet.text.split_inclusive('\n').take(line).map(str::len).sum();
    let offset =
        snippet.text[line_start..].char_indices().nth(column).map_or(snippet.text.len(), |(at, _)| line_start + at);
    let rest = snippet.text[offset..].trim_start();
    let site = Site { snippet: snippet.clone(), offset };
    if let Some(pasted) = snippet.text[offset..].chars().next().filter(|c| "\u{a0}“”‘’".contains(*c)) {
        let what = if pasted.is_whitespace() { "a no-break space" } else { "a curly quote" };
        return site.error(format!("syntax error at {what}")).help("type a plain one in its place");
    }
    if rest.is_empty() {
        return site.error("the expression ends too early");
    }
    let before_any_string = snippet.text[offset..].split(['"', '\'']).next().unwrap_or_default();
    if let Some(wildcard) = before_any_string.find("*]") {
        let site = Site { offset: offset + wildcard, ..site };
        return site
            .error("syntax error at `*`")
            .help("`list[*].name` is a path; in an expression write `list.map(x, x.name)`");
    }
    let token: String = rest.chars().take_while(|c| !c.is_whitespace()).take(20).collect();
    let help = match token.as_str() {
        "and" => Some("write `&&`"),
        "or" => Some("write `||`"),
        _ if token.starts_with('=') => Some("write `==` to compare"),
        _ if token.starts_with(['"', '\'']) && error.msg.contains("token recognition") => {
            Some("the string is not closed, or has an unknown escape; a raw string, r\"\\d\", takes any")
        }
        _ => None,
    };
    site.error(format!("syntax error at `{token}`")).maybe_help(help.map(str::to_owned))
}

struct Converter<'a> {
    snippet: &'a Arc<Snippet>,
    info: &'a SourceInfo,
}

impl Converter<'_> {
    fn convert(&self, tree: &IdedExpr, level: u16) -> Result<Syntax> {
        let offset = self.info.offset_for(tree.id).map_or(0, |(start, _)| start as usize);
        let site = Site { snippet: self.snippet.clone(), offset };
        if level > MAX_LEVELS {
            return Err(too_deep(&site.place()));
        }
        let refuse = |what: &str| site.error(format!("{what} are not part of this language"));
        let child = |tree: &IdedExpr| self.convert(tree, level + 1);
        let children = |trees: &[IdedExpr]| trees.iter().map(child).collect::<Result<Vec<_>>>();
        let form = match &tree.expr {
            ast::Expr::Literal(literal) => Form::Literal(match literal {
                LiteralValue::Null => Value::Null,
                LiteralValue::Boolean(value) => Value::Bool(*value.inner()),
                LiteralValue::Int(number) => Value::Int(*number.inner()),
                LiteralValue::Double(number) => Value::Float(*number.inner()),
                LiteralValue::String(text) => Value::text(text.inner()),
                LiteralValue::UInt(_) => return Err(refuse("unsigned integers")),
                LiteralValue::Bytes(_) => return Err(refuse("bytes")),
            }),
            ast::Expr::Ident(name) => Form::Name(name.clone()),
            ast::Expr::Select(select) => Form::Select(Box::new(child(&select.operand)?), select.field.clone()),
            ast::Expr::Call(call) => Form::Call {
                name: call.func_name.clone(),
                receiver: call.target.as_deref().map(child).transpose()?.map(Box::new),
                args: children(&call.args)?,
            },
            ast::Expr::List(list) => {
                let marks = (0..).map(|index| list.optional_indices.binary_search(&index).is_ok());
                Form::List(children(&list.elements)?.into_iter().zip(marks).collect())
            }
            ast::Expr::Map(map) => {
                let entries = map.entries.iter().map(|entry| match &entry.expr {
                    EntryExpr::MapEntry(entry) => Ok((child(&entry.key)?, child(&entry.value)?, entry.optional)),
                    EntryExpr::StructField(_) => Err(refuse("message literals")),
                });
                Form::Map(entries.collect::<Result<_>>()?)
            }
            ast::Expr::Struct(_) | ast::Expr::Comprehension(_) | ast::Expr::Unspecified => {
                return Err(refuse("message literals"));
            }
        };
        Ok(Syntax { site, form })
    }
}
