//! The block style in which kubectl prints YAML, turned straight into JSON.
//!
//! A dump is hundreds of megabytes of this one style, and a general parser takes many times as long over it. Whatever
//! kubectl does not print, or is wrong, is declined and left to [`manifest`](super::manifest).

use std::ops::Range;

use super::scalar;

const MAX_DEPTH: usize = 100;

/// Appends the JSON for `yaml`, a mapping or a sequence whose every line ends. `None` leaves `json` unusable.
pub(crate) fn to_json(yaml: &str, json: &mut Vec<u8>) -> Option<()> {
    // Without an early exit, the compiler checks many bytes at once.
    let has_controls = yaml.bytes().fold(false, |found, byte| found | (byte < b' ' && byte != b'\n') | (byte == 0x7f));
    let is_odd =
        |c: char| matches!(c, '\u{80}'..='\u{a0}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}'..='\u{ffff}');
    if has_controls || !yaml.ends_with('\n') || !yaml.is_ascii() && yaml.contains(is_odd) {
        return None;
    }
    let mut converter = Converter { rest: yaml, line: "", column: None, json, keys: Vec::new(), text: String::new() };
    converter.next_line();
    converter.collection(0)?;
    converter.column.is_none().then_some(())
}

struct Converter<'a> {
    /// The lines after the current one.
    rest: &'a str,
    /// What is left of the current line, and where that starts. There is no column after the last line.
    line: &'a str,
    column: Option<usize>,
    json: &'a mut Vec<u8>,
    /// Where in `json` the keys of the open mappings are.
    keys: Vec<Range<usize>>,
    text: String,
}

fn is_entry(line: &str) -> bool {
    line.starts_with("- ") || line == "-"
}

fn indentation(line: &str) -> usize {
    line.bytes().take_while(|byte| *byte == b' ').count()
}

/// Where the first `:` is that ends a key.
fn colon(text: &str) -> Option<usize> {
    let bytes = text.as_bytes();
    (0..bytes.len()).find(|&at| bytes[at] == b':' && bytes.get(at + 1).is_none_or(|next| *next == b' '))
}

fn may_start_plain(text: &str) -> bool {
    match text.as_bytes() {
        [b'-', b'-', b'-'] | [b'-', b'-', b'-', b' ', ..] | [b'.', b'.', b'.', ..] => false,
        [b'-', next, ..] => *next != b' ',
        [first, ..] => !b"-?:,[]{}#&*!|>'\"%@`<= ".contains(first),
        [] => false,
    }
}

fn is_json_literal(text: &str) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let is_number =
        || digits.len() <= 18 && digits.starts_with(|c| c != '0') && digits.bytes().all(|b| b.is_ascii_digit());
    matches!(text, "{}" | "[]" | "true" | "false" | "null" | "0") || is_number()
}

impl<'a> Converter<'a> {
    fn raw_line(&mut self) -> Option<&'a str> {
        let end = memchr::memchr(b'\n', self.rest.as_bytes())?;
        let line = &self.rest[..end];
        self.rest = &self.rest[end + 1..];
        Some(line)
    }

    /// Moves to the next line that is not blank, and gives how many were.
    fn next_line(&mut self) -> usize {
        let mut blank = 0;
        while let Some(line) = self.raw_line() {
            let column = indentation(line);
            if column < line.len() {
                self.line = &line[column..];
                self.column = Some(column);
                return blank;
            }
            blank += 1;
        }
        self.line = "";
        self.column = None;
        blank
    }

    fn advance(&mut self, bytes: usize) {
        let bytes = bytes + indentation(&self.line[bytes..]);
        self.line = &self.line[bytes..];
        self.column = self.column.map(|column| column + bytes);
    }

    fn collection(&mut self, depth: usize) -> Option<()> {
        let column = self.column.filter(|_| depth < MAX_DEPTH)?;
        if is_entry(self.line) { self.sequence(column, depth) } else { self.mapping(column, depth) }
    }

    fn close(&mut self, column: usize, bracket: u8) -> Option<()> {
        *self.json.last_mut()? = bracket;
        (self.column <= Some(column)).then_some(())
    }

    fn sequence(&mut self, column: usize, depth: usize) -> Option<()> {
        self.json.push(b'[');
        while self.column == Some(column) && is_entry(self.line) {
            self.advance(1);
            if is_entry(self.line) || self.key_length().is_some() {
                self.collection(depth + 1)?;
            } else {
                self.scalar(column)?;
            }
            self.json.push(b',');
        }
        self.close(column, b']')
    }

    fn mapping(&mut self, column: usize, depth: usize) -> Option<()> {
        let first_key = self.keys.len();
        self.json.push(b'{');
        while self.column == Some(column) {
            self.key()?;
            if self.line.is_empty() {
                self.next_line();
                if self.column > Some(column) || self.column == Some(column) && is_entry(self.line) {
                    self.collection(depth + 1)?;
                } else {
                    self.json.extend_from_slice(b"null");
                }
            } else {
                self.scalar(column)?;
            }
            self.json.push(b',');
        }
        let keys = &mut self.keys[first_key..];
        let json = &*self.json;
        keys.sort_unstable_by_key(|key| &json[key.clone()]);
        if keys.windows(2).any(|pair| json[pair[0].clone()] == json[pair[1].clone()]) {
            return None;
        }
        self.keys.truncate(first_key);
        self.close(column, b'}')
    }

    /// The length of the key that the line starts with, quotes included.
    fn key_length(&self) -> Option<usize> {
        let Some(quote) = self.line.chars().next().filter(|c| matches!(c, '"' | '\'')) else { return colon(self.line) };
        let length = self.line[1..].find(quote)? + 2;
        (colon(&self.line[length..]) == Some(0) && !self.line[..length].contains('\\')).then_some(length)
    }

    fn key(&mut self) -> Option<()> {
        let length = self.key_length().filter(|length| *length < 1000)?;
        let key = &self.line[..length];
        let key = if key.starts_with(['"', '\'']) {
            &key[1..length - 1]
        } else {
            Some(key).filter(|key| may_start_plain(key) && !key.ends_with(' ') && !has_comment(key))?
        };
        let start = self.json.len();
        serde_json::to_writer(&mut *self.json, key).ok()?;
        self.keys.push(start..self.json.len());
        self.json.push(b':');
        self.advance(length + 1);
        Some(())
    }

    /// Reads the scalar that starts here, in a collection at `parent`, and moves to the line after it.
    fn scalar(&mut self, parent: usize) -> Option<()> {
        self.text.clear();
        match self.line.as_bytes().first()? {
            b'|' => self.literal(parent)?,
            quote @ (b'"' | b'\'') => self.quoted(char::from(*quote), parent)?,
            _ if is_json_literal(self.line) && !self.continues(parent) => {
                self.json.extend_from_slice(self.line.as_bytes());
                self.next_line();
                return Some(());
            }
            _ => self.plain(parent)?,
        }
        serde_json::to_writer(&mut *self.json, &self.text).ok()
    }

    fn continues(&self, parent: usize) -> bool {
        indentation(self.rest) > parent
    }

    /// Joins the next line to a scalar that has reached the end of one.
    fn fold(&mut self, blank_lines: usize) {
        if blank_lines == 0 {
            self.text.push(' ');
        }
        self.text.extend(std::iter::repeat_n('\n', blank_lines));
    }

    fn plain(&mut self, parent: usize) -> Option<()> {
        may_start_plain(self.line).then_some(())?;
        loop {
            if colon(self.line).is_some() || has_comment(self.line) {
                return None;
            }
            self.text.push_str(self.line.trim_end_matches(' '));
            let blank_lines = self.next_line();
            if self.column <= Some(parent) {
                return scalar::resolve(&self.text).is_none().then_some(());
            }
            self.fold(blank_lines);
        }
    }

    fn quoted(&mut self, quote: char, parent: usize) -> Option<()> {
        let mut line = &self.line[1..];
        loop {
            let mut is_break_escaped = false;
            while let Some(at) = line.find(|c| c == quote || c == '\\' && quote == '"') {
                self.text.push_str(&line[..at]);
                line = match &line.as_bytes()[at..] {
                    [b'\\'] => {
                        is_break_escaped = true;
                        ""
                    }
                    [b'\\', ..] => self.escape(&line[at + 1..])?,
                    [b'\'', b'\'', ..] => {
                        self.text.push('\'');
                        &line[at + 2..]
                    }
                    [_] => {
                        self.next_line();
                        return Some(());
                    }
                    _ => return None,
                };
            }
            self.text.push_str(line.trim_end_matches(' '));
            let blank_lines = self.next_line();
            if self.column <= Some(parent) || is_break_escaped && blank_lines > 0 {
                return None;
            }
            if !is_break_escaped {
                self.fold(blank_lines);
            }
            line = self.line;
        }
    }

    /// Reads what follows a backslash, and gives the rest.
    fn escape(&mut self, text: &'a str) -> Option<&'a str> {
        let code = |digits: usize| {
            let hex = text.get(1..=digits).filter(|hex| hex.bytes().all(|byte| byte.is_ascii_hexdigit()))?;
            Some((char::from_u32(u32::from_str_radix(hex, 16).ok()?)?, digits))
        };
        let (character, digits) = match text.as_bytes().first()? {
            itself @ (b'"' | b'\\' | b' ' | b'/') => (char::from(*itself), 0),
            b'n' => ('\n', 0),
            b'r' => ('\r', 0),
            b't' => ('\t', 0),
            b'x' => code(2)?,
            b'u' => code(4)?,
            b'U' => code(8)?,
            _ => return None,
        };
        self.text.push(character);
        Some(&text[1 + digits..])
    }

    fn literal(&mut self, parent: usize) -> Option<()> {
        let keeps_last_break = match self.line {
            "|" => true,
            "|-" => false,
            _ => return None,
        };
        let column = Some(indentation(self.rest)).filter(|column| *column > parent)?;
        while !self.rest.is_empty() && (indentation(self.rest) >= column || self.rest.starts_with('\n')) {
            let line = self.raw_line()?;
            if !line.is_empty() && indentation(line) == line.len() {
                return None;
            }
            self.text.push_str(line.get(column..).unwrap_or_default());
            self.text.push('\n');
        }
        self.text.truncate(self.text.trim_end_matches('\n').len() + usize::from(keeps_last_break));
        // A line of spaces alone may or may not belong to the text.
        (self.next_line() == 0).then_some(())
    }
}

fn has_comment(text: &str) -> bool {
    text.contains('#') && (text.starts_with('#') || text.contains(" #"))
}

#[cfg(test)]
mod tests {
    use crate::tests::seeded::for_all;
    use serde_json::Value as Json;

    use super::*;
    use crate::{diagnostic::error::Source, input::manifest};

    const AS_KUBECTL_PRINTS: &str = r#"- apiVersion: v1
  data:
    script: |
      #!/bin/sh

        echo "a: b" # é
    stripped: |-
      * one
      * two
  metadata:
    creationTimestamp: null
    generation: 12
    labels:
      "on": "true"
    managedFields:
    - fieldsV1:
        .: {}
        k:{"type":"Ready"}:
          v:"a": {}
    uid: 45bce4d7-3bc7-41a1-9e83-f77eea1e2903
  spec:
    args:
    - --flag=1
    - - 127.0.0.1
      - -5
    - 10Gi
    none: []
    paused: false
  status:
    long: Waiting for the first control plane machine to have status.nodeRef
      set
    single: '* Ready: it''s not, and

      that is all'
    double: "a\tb \u00e9\U0001F600\"\\ and \
      more\n and\n
      \ more"
"#;

    fn converted(text: &str) -> Option<Json> {
        let mut json = Vec::new();
        to_json(text, &mut json).map(|()| serde_json::from_slice(&json).unwrap())
    }

    fn parsed(text: &str) -> Option<Json> {
        manifest::parse(&Source::new("input", text)).ok().filter(|documents| documents.len() == 1)?.pop()
    }

    #[test]
    fn whatever_it_takes_it_reads_as_the_general_parser_does() {
        assert_eq!(converted(AS_KUBECTL_PRINTS).unwrap(), parsed(AS_KUBECTL_PRINTS).unwrap());
        let tokens: Vec<_> = " ¦  ¦\n¦\n\n¦\n   \n¦\n      ¦:¦: ¦- ¦-¦#¦ #¦'¦\"¦\\¦|¦|-¦>¦&a¦*a¦!¦?¦,¦[¦}¦{}¦~¦null¦Null¦TRUE¦yes¦0¦1¦-0¦\
            007¦0x1F¦0o7¦0b1¦1e3¦1_0¦1.5¦.5¦.¦+¦_¦.inf¦nan¦1:30¦2001-01-01¦<<¦=¦---¦...¦é¦\u{2003}¦a¦%¦\t"
            .split('¦')
            .collect();
        let mut taken = 0;
        let cases = for_all(3000, 24, |choices| {
            let mut text = AS_KUBECTL_PRINTS.to_owned();
            for _ in 0..choices.among(1..4) {
                let at = text.floor_char_boundary(choices.among(0..text.len()));
                let line_end = text[at..].find('\n').map_or(at, |end| at + end);
                let range = match choices.among(0..4) {
                    0 => at..at,
                    1 => at..text.ceil_char_boundary(at + choices.among(0..4)),
                    2 => text[..at].rfind(' ').map_or(at, |space| space + 1)..line_end,
                    _ => {
                        text[..at].rfind(' ').map_or(at, |space| space + 1)
                            ..text[at..].find(':').map_or(at, |end| at + end)
                    }
                };
                let new: String = (0..choices.among(0..3)).map(|_| tokens[choices.among(0..tokens.len())]).collect();
                text.replace_range(range, &new);
            }
            if let Some(json) = converted(&text) {
                assert_eq!(Some(json), parsed(&text), "{text}");
                taken += 1;
            }
        });
        assert!(taken > cases / 10, "{taken}");
    }
}
