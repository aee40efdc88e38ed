//! Reads events and objects in the forms that kubectl, the API server and tools that gather them write.

use std::{
    fs::File,
    io::{self, Read as _},
    path::Path,
};

use jiter::Peek;

use super::{
    bundle,
    incomplete::{self, IncompleteList},
    yaml_stream::{self, Part, cut_off},
};
use crate::{
    diagnostic::{
        error::{Error, Result},
        text::{counted, printable},
    },
    input::{
        archive::{self, Member},
        files::{self, unreadable},
    },
    model::value::{
        cursor::{Cursor, Read, Unreadable},
        decode::{TypeMeta, decode_whole},
    },
    runtime::wire::{
        buffer::{JsonBuffer, KUBECTL_WARNING},
        decoder::{EventDecoder, Piece},
    },
};

/// A file in a folder is passed over unless this much of its start has a word that every object has.
const SAMPLE_BYTES: u64 = 64 << 10;
const MAX_WARNINGS: usize = 20;

/// What a command does with the objects that are read.
pub(crate) trait Consumer {
    type Object;
    type Error: From<Error>;

    /// If not, whatever is no list comes as a bare object, of whatever shape.
    const READS_EVENTS: bool = true;
    /// Whether an object without `kind` or `apiVersion` is an error.
    const NEEDS_TYPE: bool = true;

    /// Reads the object at the cursor. It may be asked again for the same object, once more text has arrived.
    fn decode(&mut self, cursor: &mut Cursor<'_>, meta: &TypeMeta) -> Read<Self::Object>;

    fn take(&mut self, piece: Piece<Self::Object>, at: &Position<'_>) -> Result<(), Self::Error>;

    /// `is_among_others` if the file was found in a folder or an archive.
    fn begin_file(&mut self, _is_among_others: bool) {}

    /// The file that has just been read lacks objects of this list.
    fn lacks(&mut self, _list: &IncompleteList) {}

    /// Whether it is worth a warning that this text, of a file among others, cannot be read.
    fn misses(&self, _text: &[u8]) -> bool {
        true
    }

    /// The next read may block, so what has been worked out so far should be shown.
    fn before_reading(&mut self) -> Result<(), Self::Error> {
        Ok(())
    }
}

/// Where a piece was found.
pub(crate) struct Position<'a> {
    pub file: &'a str,
    /// It tells the piece's envelope, and the type of the list that it is in or ends.
    pub decoder: &'a EventDecoder,
    yaml_line: Option<usize>,
}

impl Position<'_> {
    /// The line on which the piece starts in YAML, or ends in JSON.
    pub fn line(&self) -> usize {
        self.yaml_line.unwrap_or_else(|| self.decoder.documents.line(0))
    }
}

enum Failure<E> {
    Input(Error),
    Consumer(E),
}

impl<E> From<Error> for Failure<E> {
    fn from(error: Error) -> Self {
        Self::Input(error)
    }
}

pub(crate) struct Reader<'a, C> {
    pub consumer: &'a mut C,
    /// Is told of each count of bytes that is read from a file.
    pub progress: &'a dyn Fn(u64),
    /// Takes every file for YAML, which is more lenient than JSON.
    pub only_yaml: bool,
    losses: Vec<String>,
    more_losses: usize,
}

struct Counted<'a, R>(R, &'a dyn Fn(u64));

impl<R: io::Read> io::Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|count| (self.1)(*count as u64))
    }
}

/// How many bytes [`Reader::read_path`] will read, unless it is a pipe.
#[cfg(feature = "cli")]
pub(crate) fn size_of(path: &Path) -> Option<u64> {
    let files = files::files_under(path, archive::is_dump_name).ok()?;
    files.iter().map(|file| file.metadata().ok().filter(std::fs::Metadata::is_file).map(|file| file.len())).sum()
}

impl<'a, C: Consumer> Reader<'a, C> {
    pub fn new(consumer: &'a mut C) -> Self {
        Self { consumer, progress: &|_| {}, only_yaml: false, losses: Vec::new(), more_losses: 0 }
    }

    /// Ends the reading, and says what was left out because it is cut off or, among other files, broken.
    pub fn warnings(mut self) -> Vec<String> {
        if self.more_losses > 0 {
            self.losses.push(format!("and {} could not be read", counted(self.more_losses, "more part")));
        }
        self.losses
    }

    fn lose(&mut self, warning: String) {
        if self.losses.len() < MAX_WARNINGS { self.losses.push(warning) } else { self.more_losses += 1 }
    }

    fn skip(&mut self, error: &Error) {
        self.lose(format!("skipped: {}", error.on_one_line()));
    }

    /// Reads a file, an archive, a folder of those, or standard input for `-`.
    pub fn read_path(&mut self, path: &Path) -> Result<(), C::Error> {
        if path == Path::new("-") {
            return self.read("standard input", io::stdin().lock());
        }
        let is_folder = path.is_dir();
        let files = files::files_under(path, archive::is_dump_name)?;
        if files.is_empty() {
            let error = Error::new(format!("there is no file of objects in {}", path.display()));
            return Err(error
                .help("in a folder, files that end in .json, .jsonl, .yaml, .yml or .tar are read, also with .gz")
                .into());
        }
        for file in files {
            let name = file.display().to_string();
            let opened = File::open(&file).map_err(|cause| Failure::Input(unreadable(&name, cause)));
            match opened.and_then(|file| self.unpack(&name, file, is_folder)) {
                Err(Failure::Input(error)) if is_folder => self.skip(&error),
                read => read.map_err(Failure::into_error)?,
            }
        }
        Ok(())
    }

    /// Reads JSON or YAML, or an archive of them. What came before an error has been taken.
    pub fn read(&mut self, name: &str, input: impl io::Read) -> Result<(), C::Error> {
        self.unpack(name, input, false).map_err(Failure::into_error)
    }

    fn unpack(&mut self, name: &str, input: impl io::Read, is_in_folder: bool) -> Result<(), Failure<C::Error>> {
        let mut has_members = false;
        let unpacked = archive::unpack(name, &mut Counted(input, self.progress), &mut |member: Member<'_>| {
            has_members |= member.is_in_archive;
            let is_among_others = is_in_folder || member.is_in_archive;
            match self.read_file(member.name, member.bytes, is_among_others) {
                Err(Failure::Input(error)) if is_among_others => {
                    self.skip(&error);
                    Ok(())
                }
                read => read,
            }
        });
        match unpacked {
            Err(error) if has_members => {
                self.lose(format!("the rest of the archive is skipped: {}", error.on_one_line()));
                Ok(())
            }
            unpacked => unpacked?,
        }
    }

    fn read_file(&mut self, name: &str, input: impl io::Read, is_among_others: bool) -> Result<(), Failure<C::Error>> {
        let mut input = files::decoded(input);
        let failed = |cause| unreadable(name, cause);
        let mut head = Vec::new();
        if is_among_others {
            input.by_ref().take(SAMPLE_BYTES).read_to_end(&mut head).map_err(failed)?;
            if let Some(complaint) = kubectl_error(&head) {
                return Err(
                    Error::new(format!("{}:1: kubectl failed: {}", printable(name), printable(&complaint))).into()
                );
            }
            if ["apiVersion", "metadata"].iter().all(|word| memchr::memmem::find(&head, word.as_bytes()).is_none()) {
                return Ok(());
            }
        }
        let is_json = loop {
            let answer = looks_like_json(&head);
            let mut chunk = [0; 4096];
            // What is no JSON is told from a table by its first line.
            let needs_more = answer.is_none_or(|is_json| !is_json && !head.contains(&b'\n')) && head.len() < 1 << 18;
            let count = if needs_more { input.read(&mut chunk).map_err(failed)? } else { 0 };
            if count == 0 {
                break answer.unwrap_or(true);
            }
            head.extend_from_slice(&chunk[..count]);
        };
        if C::READS_EVENTS && is_table(&head) {
            let error = Error::new(format!("{name}:1: this is text that kubectl prints for people"));
            return Err(error.help("save the objects with `kubectl get -o yaml` or `-o json`").into());
        }
        self.consumer.begin_file(is_among_others);
        let mut decoder = EventDecoder::default();
        decoder.without_events = !C::READS_EVENTS;
        let mut file =
            OpenFile { name, is_among_others, by_path: bundle::type_by_path(name), decoder, incomplete: Vec::new() };
        let input = head.as_slice().chain(input);
        let read = if is_json && !self.only_yaml {
            self.read_json(&mut file, input)
        } else {
            self.read_yaml(&mut file, input)
        };
        if !file.incomplete.is_empty() {
            self.lose(format!("{}: {}", printable(name), incomplete::warning(&file.incomplete)));
            for list in &file.incomplete {
                self.consumer.lacks(list);
            }
        }
        read
    }

    fn read_json(&mut self, file: &mut OpenFile<'_>, mut input: impl io::Read) -> Result<(), Failure<C::Error>> {
        loop {
            match file.drain(self.consumer, None) {
                Ok(taken) => taken.map_err(Failure::Consumer)?,
                Err(error) => {
                    let warning = explain(file.name, &file.decoder.documents, error)?;
                    self.lose(warning);
                    return Ok(());
                }
            }
            let documents = &mut file.decoder.documents;
            if documents.has_ended() {
                return Ok(());
            }
            self.consumer.before_reading().map_err(Failure::Consumer)?;
            let count = input.read(documents.room_counting_lines()).map_err(|cause| unreadable(file.name, cause))?;
            documents.filled(count);
        }
    }

    fn read_yaml(&mut self, file: &mut OpenFile<'_>, input: impl io::Read) -> Result<(), Failure<C::Error>> {
        let name = file.name;
        yaml_stream::split(name, input, |part| {
            match part {
                Part::Json(json, line) => {
                    file.decoder.documents.push_line(json);
                    let taken = file.drain(self.consumer, Some(line));
                    taken.map_err(|error| Error::new(format!("{name}:{line}: {error}")))?.map_err(Failure::Consumer)?;
                }
                Part::Broken(error, _) if !file.is_among_others => return Err(error.into()),
                Part::Broken(error, text) if self.consumer.misses(text) => self.skip(&error),
                Part::Broken(..) => {}
                Part::CutOff(warning) => self.lose(warning),
                Part::Pause => self.consumer.before_reading().map_err(Failure::Consumer)?,
            }
            Ok(())
        })
    }
}

impl<E: From<Error>> Failure<E> {
    fn into_error(self) -> E {
        match self {
            Self::Input(error) => error.into(),
            Self::Consumer(error) => error,
        }
    }
}

struct OpenFile<'a> {
    name: &'a str,
    is_among_others: bool,
    by_path: Option<TypeMeta>,
    decoder: EventDecoder,
    incomplete: Vec<IncompleteList>,
}

impl OpenFile<'_> {
    /// Hands `consumer` all the pieces that have arrived.
    fn drain<C: Consumer>(&mut self, consumer: &mut C, yaml_line: Option<usize>) -> Read<Result<(), C::Error>> {
        loop {
            let mut decode = |cursor: &mut Cursor<'_>, implied: &TypeMeta| {
                let mut meta = implied.clone();
                if meta.kind.is_empty() && cursor.peek()? == Peek::Object {
                    meta = Some(TypeMeta::peek(cursor)?)
                        .filter(|meta| !meta.kind.is_empty())
                        .or(self.by_path.clone())
                        .unwrap_or_default();
                }
                if meta.kind.is_empty() || meta.api_version.is_empty() {
                    let offset = cursor.offset();
                    if C::NEEDS_TYPE {
                        // A bundle also holds its own reports, and answers of the server that are no objects.
                        if self.is_among_others && decode_whole(cursor)?.at(["metadata", "name"]).is_absent() {
                            return Ok(None);
                        }
                        let field = if meta.kind.is_empty() { "kind" } else { "apiVersion" };
                        return Err(Unreadable::Invalid { cause: format!("the object has no `{field}`"), offset });
                    }
                }
                consumer.decode(cursor, &meta).map(Some)
            };
            let piece = match self.decoder.next(&mut decode)? {
                None => return Ok(Ok(())),
                Some(Piece::Object(event_type, Some(object))) => Piece::Object(event_type, object),
                Some(Piece::Bare(Some(object))) => Piece::Bare(object),
                Some(Piece::ListEnd { resource_version, continue_token }) => {
                    Piece::ListEnd { resource_version, continue_token }
                }
                Some(Piece::Bookmark { .. }) => {
                    if let Some(lists) = self.decoder.envelope.incomplete.take() {
                        self.incomplete = serde_json::from_value(lists.to_json()).map_err(|cause| {
                            Unreadable::Invalid { cause: format!("`incomplete` is damaged: {cause}"), offset: 0 }
                        })?;
                    }
                    continue;
                }
                Some(_) => continue,
            };
            let taken = consumer.take(piece, &Position { file: self.name, decoder: &self.decoder, yaml_line });
            if taken.is_err() {
                return Ok(taken);
            }
        }
    }
}

/// `None` if it is too early to tell. YAML's flow style also opens with a brace, but does not quote its first key.
fn looks_like_json(head: &[u8]) -> Option<bool> {
    let is_filler = |line: &&[u8]| {
        [b"#", &b"//"[..], KUBECTL_WARNING].iter().any(|start| line.starts_with(start))
            || b"--".starts_with(line)
            || KUBECTL_WARNING.starts_with(line)
    };
    let lines = head.split(|byte| *byte == b'\n').map(|line| line.strip_prefix(b"---").unwrap_or(line).trim_ascii());
    let marks = lines.filter(|line| !is_filler(line)).flatten();
    let mut marks = marks.filter(|byte| !b"[] \t".contains(byte));
    Some(*marks.next()? == b'{' && matches!(marks.next()?, b'"' | b'}'))
}

/// Whether it starts as the output of `kubectl get` without `-o`, or of `kubectl describe`.
fn is_table(head: &[u8]) -> bool {
    ["NAME  ", "NAMESPACE  ", "Name:  "].iter().any(|start| head.starts_with(start.as_bytes()))
}

/// The first line, if kubectl wrote an error in place of objects. That a kind is not installed is none.
fn kubectl_error(head: &[u8]) -> Option<String> {
    let line = head.split(|byte| *byte == b'\n').next()?;
    let starts = ["Error from server", "The connection to the server", "Unable to connect to the server"];
    starts.iter().any(|start| line.starts_with(start.as_bytes())).then(|| String::from_utf8_lossy(line).into_owned())
}

/// The error for JSON that is broken, or the warning for JSON that is cut off.
fn explain(name: &str, documents: &JsonBuffer, error: Unreadable) -> Result<String> {
    let text = documents.unparsed();
    let first_line = text.split_inclusive(|byte| *byte == b'\n').next().unwrap_or_default();
    // A line that was written to its end and holds half an event is broken; anything else that ends early was cut off.
    let is_broken_line =
        first_line.ends_with(b"\n") && first_line.starts_with(b"{") && first_line.trim_ascii().len() > 1;
    let (line, cause) = match error {
        Unreadable::Incomplete if !is_broken_line => {
            return Ok(cut_off(name, documents.line(text.len() - text.trim_ascii_start().len())));
        }
        Unreadable::Invalid { cause, offset } if !is_broken_line || offset + 1 < first_line.len() => {
            (documents.line(offset), cause)
        }
        _ => (documents.line(0), "the line ends in the middle of a value".to_owned()),
    };
    Err(Error::new(format!("{}:{line}: {cause}", printable(name))))
}
