//! Turns YAML into JSON a document at a time, and a list an item at a time, so that a dump may have any size.

use std::io::{BufRead, BufReader, Read};

use serde_json::Value as Json;

use crate::{
    diagnostic::{
        error::{Error, Result, Source},
        text::printable,
    },
    input::{block_yaml, files::unreadable, manifest, yaml},
    runtime::wire::{
        buffer::{KUBECTL_WARNING, LOG_END, LOG_START, MAX_OBJECT_BYTES},
        decoder::is_list,
    },
};

/// The most that is parsed at once: a document that is no list in block style, or an item of one that is.
const MAX_PART_BYTES: usize = 64 << 20;

pub(super) enum Part<'a> {
    /// The next stretch of JSON, and the line on which its YAML starts.
    Json(&'a [u8], usize),
    /// A document or an item that cannot be read, and its text. What follows it can.
    Broken(Error, &'a [u8]),
    /// The file seems to have lost its end.
    CutOff(String),
    /// The next read may block.
    Pause,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Document,
    /// After `items:`, which starts at this offset.
    BeforeItems(usize),
    /// Among the items, whose dashes are in this column.
    Items(usize),
    /// An item has an anchor, so the remaining items must be parsed together.
    AnchoredItems,
    AfterItems,
}

struct Splitter<'a, F> {
    name: &'a str,
    emit: F,
    state: State,
    text: Vec<u8>,
    /// The number of the first line of `text`.
    line: usize,
    json: Vec<u8>,
    /// The keys that came before `items`. A document that is itself a sequence has no map of them.
    head: Option<serde_json::Map<String, Json>>,
    items: usize,
    has_api_version: bool,
    has_emitted: bool,
    is_last_line_open: bool,
    aliased_bytes: usize,
}

pub(super) fn cut_off(name: &str, line: usize) -> String {
    format!("{}:{line}: the file is cut off here, so its last value is left out", printable(name))
}

pub(super) fn split<E: From<Error>>(
    name: &str,
    input: impl Read,
    emit: impl FnMut(Part<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let mut splitter = Splitter {
        name,
        emit,
        state: State::Document,
        text: Vec::new(),
        line: 1,
        json: Vec::new(),
        head: None,
        items: 0,
        has_api_version: false,
        has_emitted: false,
        is_last_line_open: false,
        aliased_bytes: 0,
    };
    let mut input = BufReader::with_capacity(256 << 10, input);
    let mut line = Vec::new();
    let mut in_log = false;
    for number in 1.. {
        if input.buffer().is_empty() {
            (splitter.emit)(Part::Pause)?;
        }
        line.clear();
        let mut limited = input.by_ref().take(MAX_PART_BYTES as u64 + 1);
        if limited.read_until(b'\n', &mut line).map_err(|cause| unreadable(name, cause))? == 0 {
            break;
        }
        if in_log {
            in_log = memchr::memmem::find(&line, LOG_END).is_none();
        } else if line.starts_with(LOG_START) {
            in_log = true;
            splitter.end_document()?;
        } else {
            let is_open = line.pop_if(|last| *last == b'\n').is_none();
            line.pop_if(|last| *last == b'\r');
            splitter.add(&line, number)?;
            splitter.is_last_line_open = is_open;
        }
    }
    splitter.end_file()
}

impl<E: From<Error>, F: FnMut(Part<'_>) -> Result<(), E>> Splitter<'_, F> {
    fn add(&mut self, mut line: &[u8], number: usize) -> Result<(), E> {
        let is_blank = |text: &[u8]| matches!(text.trim_ascii_start(), [] | [b'#', ..]);
        if let [b'-', b'-', b'-', rest @ ..] | [b'.', b'.', b'.', rest @ ..] = line
            && rest.first().is_none_or(u8::is_ascii_whitespace)
        {
            self.end_document()?;
            if is_blank(rest) {
                return Ok(());
            }
        } else if line.starts_with(b"apiVersion:") {
            // Several runs of kubectl into one file leave no `---` between their documents.
            if self.has_api_version {
                self.end_document()?;
            }
            self.has_api_version = true;
        } else if line.starts_with(KUBECTL_WARNING) || line.starts_with(b"%") && self.text.is_empty() {
            line = b"";
        }
        let column = line.iter().take_while(|byte| **byte == b' ').count();
        let is_nested = matches!(self.state, State::Items(dashes) if column > dashes);
        if !is_nested && !is_blank(line) {
            self.change_state(line, column)?;
        }
        if self.text.is_empty() {
            if is_blank(line) {
                return Ok(());
            }
            self.line = number;
        }
        self.text.extend_from_slice(line);
        self.text.push(b'\n');
        if self.text.len() > MAX_PART_BYTES {
            let limit = MAX_PART_BYTES >> 20;
            let message = format!("{}:{}: the YAML here is larger than the limit of {limit} MiB", self.name, self.line);
            return Err(Error::new(message)
                .help("lists as `kubectl get -o yaml` or `-o json` prints them have no limit")
                .into());
        }
        Ok(())
    }

    fn change_state(&mut self, line: &[u8], column: usize) -> Result<(), E> {
        let is_item = matches!(line[column..], [b'-'] | [b'-', b' ', ..]);
        match self.state {
            State::Document if is_item && self.text.is_empty() => self.state = State::Items(column),
            State::Document if line.trim_ascii_end() == b"items:" => self.state = State::BeforeItems(self.text.len()),
            State::BeforeItems(at) => {
                self.state = if is_item && self.begin_list(at)? { State::Items(column) } else { State::Document };
            }
            State::Items(dashes) => {
                self.end_item()?;
                if self.state != State::AnchoredItems && !(is_item && column == dashes) {
                    self.state = State::AfterItems;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Says whether the keys in `text[..length]` are those of a list, and can be read apart from its items.
    fn begin_list(&mut self, length: usize) -> Result<bool, E> {
        let text = String::from_utf8_lossy(&self.text[..length]).into_owned();
        let head = match length {
            0 => serde_json::Map::new(),
            _ if yaml::has_anchor(&text) => return Ok(false),
            _ => match self.convert(&text, self.line).map(|()| serde_json::from_slice(&self.json)) {
                Ok(Ok(head)) => head,
                _ => return Ok(false),
            },
        };
        if head.get("kind").and_then(Json::as_str).is_some_and(|kind| !is_list(kind)) {
            return Ok(false);
        }
        let entries: String = head.iter().map(|(key, value)| format!("{}:{value},", Json::from(&**key))).collect();
        (self.emit)(Part::Json(format!("{{{entries}\"items\":[").as_bytes(), self.line))?;
        self.head = Some(head);
        self.text.clear();
        Ok(true)
    }

    /// Puts the JSON for `text`, which starts on `line`, into `self.json`.
    fn convert(&mut self, text: &str, line: usize) -> Result<()> {
        self.json.clear();
        if block_yaml::to_json(text, &mut self.json).is_some() {
            return Ok(());
        }
        self.json.clear();
        manifest::to_json(&Source::new(self.name, text), MAX_OBJECT_BYTES, &mut self.json)
            .map_err(|error| self.locate(&error, text, line))?;
        // The parser's limit on aliases starts anew with each part, and this one does not.
        self.aliased_bytes += self.json.len().saturating_sub(6 * text.len());
        Ok(())
    }

    /// Names the place in the file and shows no line of it, since that may hold a Secret's value.
    fn locate(&self, error: &Error, text: &str, line: usize) -> Error {
        let Some(place) = error.place() else { return error.clone() };
        let at = format!("{}:{}:{}", self.name, line + place.line() - 1, place.column());
        let help = if text.contains("***HIDDEN***") {
            Some(
                "a support bundle's redactor wrote `***HIDDEN***` into the YAML, which broke it: put the value in quotes or remove the line",
            )
        } else if text.contains("{{") && text.contains("}}") {
            Some("it looks like a template: render it first, as `helm template` does")
        } else {
            text.contains('\u{a0}').then_some("a no-break space may stand where YAML needs a plain one")
        };
        Error::new(format!("{at}: {}", error.message())).maybe_help(help.map(str::to_owned))
    }

    /// Converts `prefix` and the text, and says whether `self.json` has the result.
    fn take_text(&mut self, prefix: &str) -> Result<bool, E> {
        let mut bytes = std::mem::take(&mut self.text);
        bytes.splice(..0, prefix.bytes());
        let first_line = self.line - prefix.lines().count();
        let line_at = |offset: usize| first_line + memchr::memchr_iter(b'\n', &bytes[..offset]).count();
        let converted = match std::str::from_utf8(&bytes) {
            Ok(text) => self.convert(text, first_line),
            Err(error) => {
                Err(Error::new(format!("{}:{}: the text is not UTF-8", self.name, line_at(error.valid_up_to())))
                    .help("save the file as UTF-8"))
            }
        };
        if self.aliased_bytes > yaml::MAX_ALIASED_BYTES {
            let limit = yaml::MAX_ALIASED_BYTES >> 20;
            let message =
                format!("{}:{}: the YAML aliases stand for more than the limit of {limit} MiB", self.name, self.line);
            return Err(Error::new(message).into());
        }
        let is_converted = converted.is_ok();
        if let Err(error) = converted {
            // If all is well without the line that was never ended, that line is what was cut.
            let whole_lines = bytes[..bytes.len() - 1].iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
            let whole_lines = String::from_utf8_lossy(&bytes[..whole_lines]);
            if self.is_last_line_open && self.has_emitted && self.is_whole_or_in_quotes(&whole_lines) {
                (self.emit)(Part::CutOff(cut_off(self.name, self.line)))?;
                self.has_api_version = false;
            } else {
                (self.emit)(Part::Broken(error, &bytes))?;
            }
        }
        bytes.clear();
        self.text = bytes;
        self.has_emitted |= is_converted;
        Ok(is_converted)
    }

    fn is_whole_or_in_quotes(&mut self, text: &str) -> bool {
        ["", "'", "\""].iter().any(|quote| self.convert(&format!("{}{quote}\n", text.trim_end()), 1).is_ok())
    }

    fn end_item(&mut self) -> Result<(), E> {
        let has_anchor = memchr::memchr(b'&', &self.text).is_some() && {
            let text = String::from_utf8_lossy(&self.text);
            block_yaml::to_json(&text, &mut Vec::new()).is_none() && yaml::has_anchor(&text)
        };
        if has_anchor {
            self.state = State::AnchoredItems;
        } else if self.take_text("")? {
            self.emit_items()?;
        }
        Ok(())
    }

    /// Passes on the elements of the array in `self.json`.
    fn emit_items(&mut self) -> Result<(), E> {
        if let [opening @ b'[', _, .., closing @ b']'] = &mut self.json[..] {
            *opening = if self.items == 0 { b' ' } else { b',' };
            *closing = b' ';
            self.items += 1;
            (self.emit)(Part::Json(&self.json, self.line))?;
        }
        Ok(())
    }

    fn end_document(&mut self) -> Result<(), E> {
        if let State::Items(_) = self.state {
            self.end_item()?;
        }
        let state = std::mem::replace(&mut self.state, State::Document);
        let prefix = if state == State::AnchoredItems && self.head.is_some() { "items:\n" } else { "" };
        let has_json = !self.text.is_empty() && self.take_text(prefix)?;
        if self.head.take().is_some() {
            let mut tail = serde_json::Map::new();
            if has_json {
                match serde_json::from_slice(&self.json) {
                    Ok(keys) => tail = keys,
                    Err(_) => {
                        let error = format!("{}:{}: expected another item, or a key of the list", self.name, self.line);
                        (self.emit)(Part::Broken(Error::new(error), b""))?;
                    }
                }
            }
            if let Some(items) = tail.remove("items") {
                self.json = items.to_string().into_bytes();
                self.emit_items()?;
            }
            let entries: String = tail.iter().map(|(key, value)| format!(",{}:{value}", Json::from(&**key))).collect();
            (self.emit)(Part::Json(format!("]{entries}}}").as_bytes(), self.line))?;
        } else if has_json {
            (self.emit)(Part::Json(&self.json, self.line))?;
        }
        self.items = 0;
        self.has_api_version = false;
        Ok(())
    }

    /// YAML that is cut between two lines is still YAML, but kubectl ends every list with its `kind`.
    fn end_file(&mut self) -> Result<(), E> {
        if let (State::Items(_), Some(head)) = (self.state, &self.head)
            && !head.contains_key("kind")
        {
            self.end_item()?;
            if self.has_api_version && self.state != State::AnchoredItems {
                let name = printable(self.name);
                let line = self.line;
                let warning = format!("{name}:{line}: the file seems cut off in this item: no `kind` ends the list");
                (self.emit)(Part::CutOff(warning))?;
                self.state = State::AfterItems;
            }
        }
        self.end_document()
    }
}
