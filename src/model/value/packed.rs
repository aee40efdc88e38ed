//! Objects at rest: one small allocation each, with the strings that they share written as numbers.

use hashbrown::HashMap;
use smol_str::SmolStr;

use super::{Value, decode::Object};

const ABSENT: u8 = 0;
const FALSE: u8 = 1;
const TRUE: u8 = 2;
const INT: u8 = 3;
const FLOAT: u8 = 4;
const DIGEST: u8 = 5;
const TEXT: u8 = 6;
const LIST: u8 = 7;
const MAP: u8 = 8;
/// Every tag from here up is a word of the dictionary.
const FIRST_WORD: u8 = 9;

/// Strings that many objects hold, such as field names. It has a fixed greatest size, and never forgets.
#[derive(Debug, Default)]
pub(crate) struct Dictionary {
    words: Vec<SmolStr>,
    tags: HashMap<SmolStr, u8>,
}

impl Dictionary {
    pub fn learn(&mut self, word: &SmolStr) {
        if let Ok(tag) = u8::try_from(self.words.len() + usize::from(FIRST_WORD))
            && !self.tags.contains_key(word)
        {
            self.tags.insert(word.clone(), tag);
            self.words.push(word.clone());
        }
    }

    pub fn pack(&mut self, object: &Object, scratch: &mut Vec<u8>) -> Packed {
        scratch.clear();
        for text in [&object.namespace, &object.name, &object.resource_version, &object.uid] {
            write_text(text, scratch);
        }
        self.write(&object.body, scratch);
        Packed(scratch.as_slice().into())
    }

    fn write(&mut self, value: &Value, out: &mut Vec<u8>) {
        let mut fixed = |tag, bytes: [u8; 8]| out.extend(std::iter::once(tag).chain(bytes));
        match value {
            Value::Absent | Value::Null => out.push(ABSENT),
            Value::Bool(value) => out.push(if *value { TRUE } else { FALSE }),
            Value::Int(number) => fixed(INT, number.to_le_bytes()),
            Value::Float(number) => fixed(FLOAT, number.to_le_bytes()),
            Value::Digest(digest) => fixed(DIGEST, digest.to_le_bytes()),
            Value::Text(text) => self.write_word(text, out),
            // No object holds one.
            Value::Timestamp(_) | Value::Duration(_) | Value::Opaque(_) => {
                self.write(&Value::from(&value.to_json()), out)
            }
            Value::List(items) => {
                out.push(LIST);
                write_length(items.len(), out);
                for item in items.iter() {
                    self.write(item, out);
                }
            }
            Value::Map(map) => {
                out.push(MAP);
                write_length(map.entries().len(), out);
                for (key, value) in map.entries() {
                    // These name a type, of which a cluster has few, and every reference repeats them.
                    if let ("apiVersion" | "apiGroup" | "kind", Value::Text(word)) = (key.as_str(), value) {
                        self.learn(key);
                        self.learn(word);
                    }
                    self.write_word(key, out);
                    self.write(value, out);
                }
            }
        }
    }

    fn write_word(&self, text: &str, out: &mut Vec<u8>) {
        if let Some(tag) = self.tags.get(text) {
            out.push(*tag);
        } else {
            out.push(TEXT);
            write_text(text, out);
        }
    }

    pub fn unpack(&self, packed: &Packed) -> Object {
        let mut reader = Reader(&packed.0);
        let [namespace, name, resource_version, uid] = std::array::from_fn(|_| reader.text().into());
        Object { namespace, name, uid, resource_version, body: self.read(&mut reader) }
    }

    fn read(&self, reader: &mut Reader<'_>) -> Value {
        match reader.byte() {
            ABSENT => Value::Absent,
            FALSE => Value::Bool(false),
            TRUE => Value::Bool(true),
            INT => Value::Int(i64::from_le_bytes(reader.eight())),
            FLOAT => Value::Float(f64::from_le_bytes(reader.eight())),
            DIGEST => Value::Digest(u64::from_le_bytes(reader.eight())),
            LIST => Value::list((0..reader.length()).map(|_| self.read(reader))),
            MAP => Value::map((0..reader.length()).map(|_| (self.read_word(reader.byte(), reader), self.read(reader)))),
            tag => Value::Text(self.read_word(tag, reader)),
        }
    }

    fn read_word(&self, tag: u8, reader: &mut Reader<'_>) -> SmolStr {
        tag.checked_sub(FIRST_WORD).map_or_else(|| reader.text().into(), |word| self.words[usize::from(word)].clone())
    }
}

/// An object as its [`Dictionary`] packed it.
#[derive(Debug)]
pub(crate) struct Packed(Box<[u8]>);

impl Packed {
    pub fn namespace_and_name(&self) -> (&str, &str) {
        let mut reader = Reader(&self.0);
        (reader.text(), reader.text())
    }

    /// Whether two states of one name have the same UID and body. A word learnt in between can make it say no.
    pub fn is_same_but_for_version(&self, other: &Self) -> bool {
        self.after_version() == other.after_version()
    }

    fn after_version(&self) -> &[u8] {
        let mut reader = Reader(&self.0);
        for _ in ["namespace", "name", "resourceVersion"] {
            reader.bytes();
        }
        reader.0
    }
}

fn write_length(mut length: usize, out: &mut Vec<u8>) {
    while length >= 0x80 {
        out.push(length.to_le_bytes()[0] | 0x80);
        length >>= 7;
    }
    out.push(length.to_le_bytes()[0]);
}

fn write_text(text: &str, out: &mut Vec<u8>) {
    write_length(text.len(), out);
    out.extend_from_slice(text.as_bytes());
}

/// Reads only what this file wrote, so it does not check.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> &'a [u8] {
        let (taken, rest) = self.0.split_at(count);
        self.0 = rest;
        taken
    }

    fn byte(&mut self) -> u8 {
        self.take(1)[0]
    }

    fn eight(&mut self) -> [u8; 8] {
        self.take(8).try_into().unwrap_or_default()
    }

    fn length(&mut self) -> usize {
        let byte = usize::from(self.byte());
        if byte < 0x80 { byte } else { byte & 0x7f | self.length() << 7 }
    }

    fn bytes(&mut self) -> &'a [u8] {
        let length = self.length();
        self.take(length)
    }

    fn text(&mut self) -> &'a str {
        std::str::from_utf8(self.bytes()).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unpacks_what_it_packed_also_after_the_dictionary_has_filled() {
        let mut dictionary = Dictionary::default();
        let objects: Vec<_> = (0..300)
            .map(|n| {
                let json = serde_json::json!({"kind": format!("K{n}"), "a": [null, true, false, -n, 0.5, "é".repeat(200), {}]});
                Object { name: format!("n{n}").into(), resource_version: "1".into(), body: (&json).into(), ..Object::default() }
            })
            .collect();
        let packed: Vec<_> = objects.iter().map(|object| dictionary.pack(object, &mut Vec::new())).collect();
        assert_eq!(packed.iter().map(|packed| dictionary.unpack(packed)).collect::<Vec<_>>(), objects);
    }
}
