//! The one error type, and the places in files that it points at.

use std::{fmt, ops::Range, sync::Arc};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use super::text::printable;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// A named text: a file, or an expression from the command line.
#[derive(Debug)]
pub(crate) struct Source {
    pub name: String,
    pub text: String,
}

impl Source {
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Arc<Self> {
        Arc::new(Self { name: name.into(), text: text.into() })
    }
}

/// A range of bytes in a source.
#[derive(Clone)]
pub(crate) struct Place {
    pub source: Arc<Source>,
    pub range: Range<usize>,
}

impl Place {
    pub fn new(source: &Arc<Source>, range: Range<usize>) -> Self {
        let start = source.text.floor_char_boundary(range.start);
        let end = source.text.ceil_char_boundary(range.end.max(start));
        Self { source: source.clone(), range: start..end }
    }

    pub fn line(&self) -> usize {
        self.source.text[..self.range.start].matches('\n').count() + 1
    }

    pub fn column(&self) -> usize {
        let before = &self.source.text[..self.range.start];
        before.chars().rev().take_while(|c| *c != '\n').count() + 1
    }

    /// The whole line on which the place starts.
    pub fn line_text(&self) -> &str {
        self.source.text.split('\n').nth(self.line() - 1).unwrap_or_default()
    }

    pub fn error(&self, message: impl Into<String>) -> Error {
        let mut error = Error::new(message);
        error.0.place = Some(self.clone());
        error
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", printable(&self.source.name), self.line(), self.column())
    }
}

impl fmt::Debug for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Something that kubewake cannot use: a bad rule, an unreadable file or a cluster that refuses.
///
/// It displays as a compiler's error does, with the file, the line, a caret and the likely fix. [`Error::kind`] tells
/// the causes apart.
#[derive(Clone)]
pub struct Error(Box<Details>);

/// What sort of thing has gone wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A rule, an expression, a setting or an object is not as it must be. Trying again does not help.
    Invalid,
    /// A file cannot be read or written.
    Io,
    /// There is no usable kubeconfig, or its credentials cannot be had.
    Kubeconfig,
    /// The API server did not answer, or answered with a failure of its own.
    Unreachable,
    /// A permission is missing.
    Forbidden,
    /// The cluster does not serve a kind, or not in the version that was named.
    NotInstalled,
    /// The rules load, but one of their tests does not pass.
    TestFailed,
}

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
    message: String,
    place: Option<Place>,
    help: Vec<String>,
    /// Lines to show under the error, already fit for a terminal.
    appendix: Option<String>,
}

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            kind: ErrorKind::Invalid,
            source: None,
            message: message.into(),
            place: None,
            help: Vec::new(),
            appendix: None,
        }))
    }

    /// What sort of thing has gone wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    pub(crate) fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    pub(crate) fn with_source(mut self, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        self.0.source = Some(source.into().into());
        self
    }

    pub(crate) fn help(self, help: impl Into<String>) -> Self {
        self.maybe_help(Some(help.into()))
    }

    pub(crate) fn maybe_help(mut self, help: Option<String>) -> Self {
        self.0.help.extend(help);
        self
    }

    pub(crate) fn with_appendix(mut self, lines: &str) -> Self {
        self.0.appendix = Some(lines.trim_end().to_owned());
        self
    }

    /// Points the error at `place`, unless it already points somewhere.
    pub(crate) fn at(mut self, place: &Place) -> Self {
        self.0.place.get_or_insert_with(|| place.clone());
        self
    }

    pub(crate) fn message(&self) -> &str {
        &self.0.message
    }

    pub(crate) fn place(&self) -> Option<&Place> {
        self.0.place.as_ref()
    }

    pub(crate) fn helps(&self) -> &[String] {
        &self.0.help
    }

    /// Names the place and no longer shows it, for a file that may hold a Secret's value.
    pub(crate) fn without_its_line(mut self) -> Self {
        if let Some(place) = self.0.place.take() {
            self.0.message = format!("{place}: {}", self.0.message);
        }
        self
    }

    /// For a log.
    pub(crate) fn on_one_line(&self) -> String {
        let place = self.place().map(|place| format!("{place}: ")).unwrap_or_default();
        let parts: Vec<_> = [&self.0.message].into_iter().chain(self.helps()).map(|part| printable(part)).collect();
        format!("{place}{}", parts.join("; "))
    }

    /// Draws the error under the heading `level`.
    pub(crate) fn render(&self, level: Level<'_>, renderer: &Renderer) -> String {
        let mut group = annotate_snippets::Group::with_title(level.primary_title(printable(self.message())));
        if let Some(place) = self.place() {
            // The renderer makes the other control characters harmless. The stand-in is as long, so the caret stays put.
            let text = place.source.text.replace(|c| ('\u{80}'..'\u{a0}').contains(&c), "¤");
            let first_line = text[place.range.clone()].find(['\r', '\n']).unwrap_or(place.range.len());
            let caret = AnnotationKind::Primary.span(place.range.start..place.range.start + first_line);
            group = group.element(Snippet::source(text).path(printable(&place.source.name)).annotation(caret));
        }
        let helps = self.helps().iter().map(|help| Level::HELP.message(printable(help)));
        let drawn = renderer.render(&[group.elements(helps)]);
        match &self.0.appendix {
            Some(appendix) => format!("{drawn}\n{appendix}"),
            None => drawn,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(Level::ERROR.no_name(), &Renderer::plain()))
    }
}

// `main` and `unwrap` print the debug form, and it is the readable one that people need there.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.0.source.as_deref()?)
    }
}
