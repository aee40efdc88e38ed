//! Inputs that are nearly right, and some that are nothing like it.

use fastrand::Rng;

#[rustfmt::skip]
const TOKENS: &[&str] = &[
    "{", "}", "[", "]", "(", ")", ",", ":", ": ", "- ", "? ", "\"", "'", "'''", "\\", "\\u", "\\ud800", "\n", "\r",
    "\r\n", "\t", "  ", "#", "---\n", "...\n", "%YAML 1.1\n", "!", "!!binary ", "&a ", "*a", "<<: ", "|", ">-\n", "$",
    ".", ".?", "-", "&&", "null", "~", "true", "0", "-1", "1e999", ".nan", "0x", "99999999999999999999", "é", "日本",
    "😀", "\u{feff}", "\u{85}", "\u{2028}", "\0", "\u{1b}[2J", "[]", "{}", "\"\"", "\"items\":[", "\"object\":",
];

pub(super) fn input(rng: &mut Rng, samples: &[&str]) -> Vec<u8> {
    let length = rng.usize(..60);
    match rng.u8(..12) {
        0 => (0..length).map(|_| rng.u8(..)).collect(),
        1 => (0..length).flat_map(|_| token(rng)).collect(),
        _ => {
            let mut bytes = samples[rng.usize(..samples.len())].as_bytes().to_vec();
            (0..rng.usize(1..4)).for_each(|_| mutate(&mut bytes, rng));
            bytes
        }
    }
}

fn token(rng: &mut Rng) -> Vec<u8> {
    TOKENS[rng.usize(..TOKENS.len())].into()
}

fn mutate(bytes: &mut Vec<u8>, rng: &mut Rng) {
    // Replacing a whole word or line keeps the syntax, and so reaches the checks behind the parser.
    let around = |rng: &mut Rng, belongs: fn(&u8) -> bool| {
        let at = rng.usize(..=bytes.len());
        let count = |side: &mut dyn Iterator<Item = &u8>| side.take_while(|byte| belongs(byte)).count();
        at - count(&mut bytes[..at].iter().rev())..at + count(&mut bytes[at..].iter())
    };
    let [word, other_word] = [(); 2].map(|()| around(rng, u8::is_ascii_alphanumeric));
    let [line, other_line] = [(); 2].map(|()| around(rng, |byte| *byte != b'\n'));
    let at = rng.usize(..=bytes.len());
    let (range, replacement) = match rng.u8(..12) {
        0 => (at..bytes.len(), Vec::new()),
        1 => (at..bytes.len().min(at + rng.usize(1..8)), Vec::new()),
        2 => (at..bytes.len().min(at + 1), vec![rng.u8(..)]),
        3 => (at..at, token(rng)),
        4 => (at..at, token(rng).repeat(rng.usize(..400))),
        5 => (line, Vec::new()),
        6 => (line, bytes[other_line].to_vec()),
        7 | 8 => (word, token(rng)),
        _ => (word, bytes[other_word].to_vec()),
    };
    bytes.splice(range, replacement);
}
