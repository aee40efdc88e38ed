//! A window onto a stream of JSON values. It does no I/O, so files and responses share it.

use crate::model::value::cursor::{Cursor, Read, Unreadable};

/// The most that one object or event may hold.
pub(crate) const MAX_OBJECT_BYTES: usize = 16 << 20;
/// Small enough to stay in the processor's cache, and large enough that few values straddle its end.
const WINDOW_BYTES: usize = 256 << 10;
const FIRST_WINDOW_BYTES: usize = 32 << 10;

/// What `kubectl cluster-info dump` writes around a container's log. A log need not end its last line.
pub(crate) const LOG_START: &[u8] = b"==== START logs for container ";
pub(crate) const LOG_END: &[u8] = b"==== END logs for container ";
/// How kubectl starts the lines that reach a file through `2>&1`, and are no reason to refuse it.
pub(crate) const KUBECTL_WARNING: &[u8] = b"Warning: ";

#[derive(Default)]
pub(crate) struct JsonBuffer {
    buffer: Vec<u8>,
    /// What is between these two has arrived and has not been parsed.
    start: usize,
    end: usize,
    /// How long the unparsed text was when it last proved incomplete.
    tried: usize,
    /// The line breaks that have left the buffer.
    lines_dropped: usize,
    in_log: bool,
    ended: bool,
}

impl JsonBuffer {
    /// Adds a line of text that was made in memory, and not read.
    pub fn push_line(&mut self, text: &[u8]) {
        self.buffer.truncate(self.end);
        self.buffer.drain(..self.start);
        self.buffer.extend_from_slice(text);
        self.buffer.push(b'\n');
        self.start = 0;
        self.end = self.buffer.len();
        self.tried = 0;
    }

    /// Room to read into. Call [`Self::filled`] next.
    pub fn room(&mut self) -> &mut [u8] {
        let was_full = self.end == self.buffer.len();
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        let usual = if was_full { 2 * self.buffer.len() } else { self.buffer.len() };
        let size = usual.clamp(FIRST_WINDOW_BYTES, WINDOW_BYTES).max((self.end + 1).next_power_of_two());
        self.buffer.resize(size, 0);
        self.buffer.shrink_to(size);
        &mut self.buffer[self.end..]
    }

    /// The same for a file, so that [`Self::line`] stays right.
    pub fn room_counting_lines(&mut self) -> &mut [u8] {
        self.lines_dropped += memchr::memchr_iter(b'\n', &self.buffer[..self.start]).count();
        self.room()
    }

    /// `count` bytes were read into the room; none means that the stream has ended.
    pub fn filled(&mut self, count: usize) {
        self.end += count;
        self.ended = count == 0;
    }

    pub fn has_ended(&self) -> bool {
        self.ended
    }

    pub fn unparsed(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// The number of the line that is `offset` bytes into the unparsed text.
    pub fn line(&self, offset: usize) -> usize {
        1 + self.lines_dropped + memchr::memchr_iter(b'\n', &self.buffer[..(self.start + offset).min(self.end)]).count()
    }

    /// Passes over what people and tools put between values, and says whether a value starts there.
    pub fn skip_filler(&mut self) -> bool {
        loop {
            if self.in_log && !self.skip_log() {
                return false;
            }
            let text = &self.buffer[self.start..self.end];
            self.start += match text {
                [] => return false,
                [b' ' | b'\t' | b'\r' | b'\n' | b'[' | b']' | b',', ..] => 1,
                [b'#' | b'=' | b'W', ..] | [b'/', b'/', ..] => {
                    let length = match memchr::memchr(b'\n', text) {
                        Some(length) => length,
                        None if self.ended => text.len(),
                        None => return text.len() > MAX_OBJECT_BYTES,
                    };
                    let starts = [b"#", &b"//"[..], LOG_START, LOG_END, KUBECTL_WARNING];
                    if !starts.iter().any(|start| text.starts_with(start)) {
                        return true;
                    }
                    self.in_log = text.starts_with(LOG_START);
                    length
                }
                [b'-', b'-', b'-', ..] | [b'.', b'.', b'.', ..] | [0xef, 0xbb, 0xbf, ..] => 3,
                _ => return self.ended || text.len() >= 3 || text[0] == b'{',
            };
        }
    }

    /// Says whether the log's end has arrived.
    fn skip_log(&mut self) -> bool {
        let end = memchr::memmem::find(self.unparsed(), LOG_END);
        self.start += end.unwrap_or(self.unparsed().len().saturating_sub(LOG_END.len()));
        self.in_log = end.is_none();
        end.is_some()
    }

    /// Consumes what `parse` reads, or gives `None` if more must arrive first.
    pub fn parse<T>(&mut self, parse: impl FnOnce(&mut Cursor<'_>) -> Read<T>) -> Read<Option<T>> {
        let text = self.unparsed();
        // A try on half a value is wasted, and one after each small read would be quadratic in a large value.
        let has_grown = text.len() >= (2 * self.tried).min(MAX_OBJECT_BYTES);
        let is_promising = || text.len() >= FIRST_WINDOW_BYTES || memchr::memrchr(b'\n', text).is_some();
        let may_be_whole = self.ended || text.trim_ascii_end().ends_with(b"}") || has_grown && is_promising();
        if !may_be_whole {
            return Ok(None);
        }
        let mut cursor = Cursor::new(text);
        let result = parse(&mut cursor);
        let length = if matches!(result, Err(Unreadable::Incomplete)) { text.len() } else { cursor.offset() };
        match result {
            _ if length > MAX_OBJECT_BYTES => Err(Unreadable::Invalid {
                cause: format!("the object is larger than the limit of {} MiB", MAX_OBJECT_BYTES >> 20),
                offset: 0,
            }),
            Ok(value) => {
                self.start += length;
                self.tried = 0;
                Ok(Some(value))
            }
            Err(Unreadable::Incomplete) if !self.ended => {
                self.tried = length;
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }
}
