//! Inputs that are nearly right, and some that are nothing like it.

use crate::tests::seeded::Choices;

#[rustfmt::skip]
const TOKENS: &[&str] = &[
    "{", "}", "[", "]", "(", ")", ",", ":", ": ", "- ", "? ", "\"", "'", "'''", "\\", "\\u", "\\ud800", "\n", "\r",
    "\r\n", "\t", "  ", "#", "---\n", "...\n", "%YAML 1.1\n", "!", "!!binary ", "&a ", "*a", "<<: ", "|", ">-\n", "$",
    ".", ".?", "-", "&&", "null", "~", "true", "0", "-1", "1e999", ".nan", "0x", "99999999999999999999", "é", "日本",
    "😀", "\u{feff}", "\u{85}", "\u{2028}", "\0", "\u{1b}[2J", "[]", "{}", "\"\"", "\"items\":[", "\"object\":",
];

pub(super) fn input(choices: &mut Choices, samples: &[&str]) -> Vec<u8> {
    let length = choices.among(0..60);
    match choices.among(0..12) {
        0 => (0..length).map(|_| byte(choices)).collect(),
        1 => (0..length).flat_map(|_| token(choices)).collect(),
        _ => {
            let mut bytes = samples[choices.among(0..samples.len())].as_bytes().to_vec();
            for _ in 0..choices.among(1..4) {
                mutate(&mut bytes, choices);
            }
            bytes
        }
    }
}

fn byte(choices: &mut Choices) -> u8 {
    choices.among(0..256).try_into().unwrap()
}

fn token(choices: &mut Choices) -> Vec<u8> {
    TOKENS[choices.among(0..TOKENS.len())].into()
}

fn mutate(bytes: &mut Vec<u8>, choices: &mut Choices) {
    // Replacing a whole word or line keeps the syntax, and so reaches the checks behind the parser.
    let around = |choices: &mut Choices, belongs: fn(&u8) -> bool| {
        let at = choices.among(0..bytes.len() + 1);
        let count = |side: &mut dyn Iterator<Item = &u8>| side.take_while(|byte| belongs(byte)).count();
        at - count(&mut bytes[..at].iter().rev())..at + count(&mut bytes[at..].iter())
    };
    let [word, other_word] = [(); 2].map(|()| around(choices, u8::is_ascii_alphanumeric));
    let [line, other_line] = [(); 2].map(|()| around(choices, |byte| *byte != b'\n'));
    let at = choices.among(0..bytes.len() + 1);
    let (range, replacement) = match choices.among(0..12) {
        0 => (at..bytes.len(), Vec::new()),
        1 => (at..bytes.len().min(at + choices.among(1..8)), Vec::new()),
        2 => (at..bytes.len().min(at + 1), vec![byte(choices)]),
        3 => (at..at, token(choices)),
        4 => (at..at, token(choices).repeat(choices.among(0..400))),
        5 => (line, Vec::new()),
        6 => (line, bytes[other_line].to_vec()),
        7 | 8 => (word, token(choices)),
        _ => (word, bytes[other_word].to_vec()),
    };
    bytes.splice(range, replacement);
}
