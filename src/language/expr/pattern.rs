//! Regular expressions, with the meaning that RE2 and so the API server gives them.
//!
//! The `regex` crate's dialect is close to RE2's. It differs in `\d`, `\s`, `\w` and `\b`, which it takes for Unicode,
//! and in the characters that it finds special. So a pattern is rewritten before that crate sees it.

use regex::{Regex, RegexBuilder};

/// What only the `regex` crate has, and how RE2 says it.
const RE2_SPELLINGS: [(&[&str], &str); 4] = [
    (&[r"\u", r"\U"], r"write a character as `\x{e9}`, or as itself"),
    (&["(?x", "(?ix", "(?-x"], "there is no flag `x`, so take out the spaces and comments"),
    (&["(?u", "(?-u", "(?R"], r"the only flags are `i`, `m`, `s` and `U`; `\pL` is any letter"),
    (&["--", "&&", "~~"], r"a class has no operators, so list its members, as in `[A-Za-z_]` for `[\w--\d]`"),
];

/// The error is the cause, in words that quote nothing of the pattern.
pub(super) fn compile(pattern: &str) -> Result<Regex, String> {
    let build = |pattern: &str| {
        RegexBuilder::new(pattern).size_limit(1 << 20).build().map_err(|error| {
            error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned()
        })
    };
    if let Some(rewritten) = (Rewriter { rest: pattern, out: String::new() }).pattern() {
        return build(&rewritten);
    }
    // The crate has the better words for a mistake in both dialects.
    build(pattern)?;
    let spelling = RE2_SPELLINGS.iter().find(|(signs, _)| signs.iter().any(|sign| pattern.contains(sign)));
    Err(match spelling {
        Some((_, advice)) => format!("this is not RE2's syntax: {advice}"),
        None => "this is not RE2's syntax".to_owned(),
    })
}

/// Its methods give `None` where the pattern is not RE2.
struct Rewriter<'p> {
    rest: &'p str,
    out: String,
}

impl<'p> Rewriter<'p> {
    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.rest = &self.rest[c.len_utf8()..];
        Some(c)
    }

    fn take(&mut self, bytes: usize) -> Option<&'p str> {
        let (taken, rest) = self.rest.split_at_checked(bytes)?;
        self.rest = rest;
        Some(taken)
    }

    /// What comes before `end`, which is passed over too.
    fn until(&mut self, end: &str) -> Option<&'p str> {
        let (taken, rest) = self.rest.split_once(end)?;
        self.rest = rest;
        Some(taken)
    }

    fn literal(&mut self, c: char) {
        self.out += &regex::escape(c.encode_utf8(&mut [0; 4]));
    }

    fn pattern(mut self) -> Option<String> {
        while !self.rest.is_empty() {
            if self.named_class()? {
                continue;
            }
            if self.eat(r"\Q") {
                let quoted = self.until(r"\E").or_else(|| self.take(self.rest.len()))?;
                self.out += &regex::escape(quoted);
            } else if let Some(boundary) = [r"\b", r"\B"].into_iter().find(|escape| self.eat(escape)) {
                self.out.extend(["(?-u:", boundary, ")"]);
            } else if self.eat("(?P<") || self.eat("(?<") {
                // Groups are only ever used by number.
                self.until(">").filter(|name| name.chars().all(|c| c == '_' || c.is_ascii_alphanumeric()))?;
                self.out.push('(');
            } else if self.eat("(?") {
                self.rest.trim_start_matches(['i', 'm', 's', 'U', '-']).starts_with([':', ')']).then_some(())?;
                self.out.push_str("(?");
            } else if self.eat("[") {
                self.class()?;
            } else if let Some(length) = self.shared_syntax() {
                let shared = self.take(length)?;
                self.out.push_str(shared);
            } else {
                let c = self.character()?;
                self.literal(c);
            }
        }
        Some(self.out)
    }

    /// The length of what comes next, if both dialects read it alike. Braces that count nothing are text in RE2.
    fn shared_syntax(&self) -> Option<usize> {
        if self.rest.starts_with(r"\A") || self.rest.starts_with(r"\z") {
            return Some(2);
        }
        let Some(inside) = self.rest.strip_prefix('{') else {
            return self.rest.starts_with(|c| "^$.|()*+?:-".contains(c)).then_some(1);
        };
        let counts = &inside[..inside.find(|c: char| !c.is_ascii_digit() && c != ',')?];
        let is_count = |count: &str| count.parse::<u32>().is_ok() && (count == "0" || !count.starts_with('0'));
        let (least, most) = counts.split_once(',').unwrap_or((counts, ""));
        let is_repeat =
            inside[counts.len()..].starts_with('}') && is_count(least) && (most.is_empty() || is_count(most));
        is_repeat.then_some(counts.len() + 2)
    }

    /// Rewrites `\d`, `\pL` or the like, if one comes next.
    fn named_class(&mut self) -> Option<bool> {
        let [b'\\', letter, ..] = *self.rest.as_bytes() else { return Some(false) };
        let is_negated = letter.is_ascii_uppercase();
        let members = match letter.to_ascii_lowercase() {
            b'd' => "0-9",
            b's' => r"\t\n\f\r ",
            b'w' => "0-9A-Za-z_",
            b'p' => {
                self.take(2)?;
                let name = if self.eat("{") { self.until("}") } else { self.take(1) }?;
                let letter = if is_negated == name.starts_with('^') { r"\p{" } else { r"\P{" };
                self.out.extend([letter, name.trim_start_matches('^'), "}"]);
                return Some(true);
            }
            _ => return Some(false),
        };
        self.take(2)?;
        self.out.extend([if is_negated { "[^" } else { "[" }, members, "]"]);
        Some(true)
    }

    /// In RE2 classes do not nest and have no operators, and a `-` that makes no range is a member.
    fn class(&mut self) -> Option<()> {
        let opening = if self.eat("^") { "[^" } else { "[" };
        self.out.push_str(opening);
        loop {
            if let Some(length) = self.posix_class() {
                let class = self.take(length)?;
                self.out.push_str(class);
            } else if !self.named_class()? {
                let first = self.character()?;
                self.member(first);
                if !self.rest.starts_with("-]") && self.eat("-") {
                    let last = self.character().filter(|last| *last >= first)?;
                    self.out.push('-');
                    self.member(last);
                }
            }
            if self.eat("]") {
                self.out.push(']');
                return Some(());
            }
        }
    }

    /// A `:` just inside a bracket would start a class such as `[:alpha:]`.
    fn member(&mut self, c: char) {
        if c == ':' { self.out.push_str(r"\:") } else { self.literal(c) }
    }

    fn posix_class(&self) -> Option<usize> {
        let name = self.rest.strip_prefix("[:")?;
        let after = name.trim_start_matches(|c: char| c == '^' || c.is_ascii_lowercase()).strip_prefix(":]")?;
        Some(self.rest.len() - after.len())
    }

    /// One character, which may be written as an escape.
    fn character(&mut self) -> Option<char> {
        if !self.eat("\\") {
            return self.next();
        }
        let octal = self.rest.bytes().take(3).take_while(|byte| matches!(byte, b'0'..=b'7')).count();
        let (digits, radix) = if octal > 1 || self.rest.starts_with('0') {
            (self.take(octal)?, 8)
        } else if self.eat("x") {
            (if self.eat("{") { self.until("}") } else { self.take(2) }?, 16)
        } else {
            let c = self.next()?;
            let control = "afnrtv".chars().zip("\x07\x0c\n\r\t\x0b".chars()).find(|(letter, _)| *letter == c);
            return control.map(|(_, control)| control).or((c.is_ascii() && !c.is_ascii_alphanumeric()).then_some(c));
        };
        char::from_u32(u32::from_str_radix(digits, radix).ok()?)
    }
}

/// The crate's form of a replacement in which `\1` is a group and `$` is nothing special.
pub(super) fn template(regex: &Regex, replacement: &str) -> Result<String, String> {
    let mut template = String::new();
    let mut chars = replacement.chars();
    while let Some(c) = chars.next() {
        match c {
            '$' => template.push_str("$$"),
            '\\' => match chars.next() {
                Some('\\') => template.push('\\'),
                Some(digit) if digit.to_digit(10).is_some_and(|group| (group as usize) < regex.captures_len()) => {
                    template.extend(['$', '{', digit, '}']);
                }
                _ => {
                    return Err(
                        "a `\\` in the replacement must come before a group's number or another `\\`".to_owned()
                    );
                }
            },
            c => template.push(c),
        }
    }
    Ok(template)
}
