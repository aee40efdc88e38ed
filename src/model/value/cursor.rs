//! A position in JSON text that can be read from, skipped over and returned to.

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};

use super::brackets::{Extent, extent_of_nested};

/// Why JSON could not be read. It never quotes the text, which may be a Secret's.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unreadable {
    #[error("the text ends in the middle of a value")]
    Incomplete,
    #[error("{cause}")]
    Invalid { cause: String, offset: usize },
}

pub(crate) type Read<T> = Result<T, Unreadable>;

pub(crate) struct Cursor<'a> {
    text: &'a [u8],
    /// Where in `text` the parser started.
    base: usize,
    parser: Jiter<'a>,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, base: 0, parser: Jiter::new(text) }
    }

    pub fn offset(&self) -> usize {
        self.base + self.parser.current_index()
    }

    pub fn seek(&mut self, offset: usize) {
        self.base = offset;
        self.parser = Jiter::new(self.text.get(offset..).unwrap_or_default());
    }

    pub fn invalid(&self, cause: impl Into<String>) -> Unreadable {
        Unreadable::Invalid { cause: cause.into(), offset: self.offset() }
    }

    #[inline]
    fn read<'s, T>(&'s mut self, step: impl FnOnce(&'s mut Jiter<'a>) -> Result<T, JiterError>) -> Read<T> {
        let base = self.base;
        step(&mut self.parser).map_err(|error| translate(&error, base))
    }

    pub fn peek(&mut self) -> Read<Peek> {
        self.read(Jiter::peek)
    }

    pub fn text(&mut self) -> Read<&str> {
        self.read(Jiter::next_str)
    }

    pub fn number(&mut self) -> Read<&[u8]> {
        self.read(Jiter::next_number_bytes)
    }

    /// Enters an object, or moves on within one, and gives the next key.
    pub fn key(&mut self, first: bool) -> Read<Option<&str>> {
        self.read(|parser| if first { parser.next_object() } else { parser.next_key() })
    }

    /// Enters an array, or moves on within one, and says whether an element follows.
    pub fn element(&mut self, first: bool) -> Read<bool> {
        self.read(|parser| if first { parser.next_array() } else { parser.array_step() }).map(|next| next.is_some())
    }

    /// Passes over a value, and gives its text. Of an object or array on one line, only quotes and brackets are checked.
    pub fn skip(&mut self) -> Read<&'a [u8]> {
        let peek = self.peek()?;
        let start = self.offset();
        match matches!(peek, Peek::Object | Peek::Array).then(|| extent_of_nested(&self.text[start..])) {
            Some(Extent::Length(length)) => self.seek(start + length),
            Some(Extent::PastTheText) => return Err(Unreadable::Incomplete),
            Some(Extent::PastTheLine) | None => self.parse_past(peek, start)?,
        }
        Ok(&self.text[start..self.offset()])
    }

    fn parse_past(&mut self, peek: Peek, start: usize) -> Read<()> {
        match self.parser.known_skip(peek) {
            Err(error) if error.error_type == JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded) => {
                self.skip_deep(start)
            }
            skipped => skipped.map_err(|error| translate(&error, self.base)),
        }
    }

    /// The API server stores objects nested far deeper than jiter goes; serde_json skips without recursion.
    fn skip_deep(&mut self, start: usize) -> Read<()> {
        let mut values = serde_json::Deserializer::from_slice(&self.text[start..]).into_iter::<serde::de::IgnoredAny>();
        match values.next() {
            Some(Err(error)) if !error.is_eof() => Err(self.invalid("malformed JSON")),
            Some(Ok(_)) => {
                self.seek(start + values.byte_offset());
                Ok(())
            }
            _ => Err(Unreadable::Incomplete),
        }
    }
}

#[cold]
fn translate(error: &JiterError, base: usize) -> Unreadable {
    use JsonErrorType::{EofWhileParsingList, EofWhileParsingObject, EofWhileParsingString, EofWhileParsingValue};
    match &error.error_type {
        JiterErrorType::JsonError(
            EofWhileParsingList | EofWhileParsingObject | EofWhileParsingString | EofWhileParsingValue,
        ) => Unreadable::Incomplete,
        cause => Unreadable::Invalid { cause: cause.to_string(), offset: base + error.index },
    }
}
