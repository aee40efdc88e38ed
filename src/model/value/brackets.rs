//! Finds where a JSON object or array ends, 64 bytes at a time, by its brackets and quotes alone.
//!
//! Most of an object is passed over, and the crates that do that without `unsafe` are at least twice as slow.
//! All is inlined, so that it is compiled for the instruction set that `dispatch!` picks.

use fearless_simd::{Level, dispatch, prelude::*, u8x64};

const BLOCK: usize = 64;

/// How far the object or array reaches that a text starts with.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Extent {
    Length(usize),
    PastTheText,
    /// A control character comes first: it is laid out over several lines, or it breaks off. A parser can tell which.
    PastTheLine,
}

pub(super) fn extent_of_nested(text: &[u8]) -> Extent {
    dispatch!(Level::new(), simd => scan(simd, text))
}

#[inline(always)]
fn scan<S: Simd>(simd: S, text: &[u8]) -> Extent {
    let (open, close) = if text.starts_with(b"{") { (b'{', b'}') } else { (b'[', b']') };
    let mut strings = Strings::default();
    let mut depth = 0;
    let mut start = 0;
    loop {
        let block = block_at(simd, &text[start..]);
        let controls = block.simd_lt(b' ').to_bitmask();
        let within_strings = strings.advance(positions(block, b'"'), positions(block, b'\\'));
        let counted = below_lowest(controls) & !within_strings;
        let opens = positions(block, open) & counted;
        let closes = positions(block, close) & counted;
        if closes.count_ones() >= depth {
            let mut unseen = closes;
            for closed in 1..=closes.count_ones() {
                if depth + (opens & below_lowest(unseen)).count_ones() == closed {
                    return Extent::Length(start + unseen.trailing_zeros() as usize + 1);
                }
                unseen &= unseen - 1;
            }
        }
        if controls != 0 {
            let is_padding = start + controls.trailing_zeros() as usize == text.len();
            return if is_padding { Extent::PastTheText } else { Extent::PastTheLine };
        }
        depth = depth + opens.count_ones() - closes.count_ones();
        start += BLOCK;
    }
}

/// Past the end of the text there are zeros, which are control characters.
#[inline(always)]
fn block_at<S: Simd>(simd: S, text: &[u8]) -> u8x64<S> {
    if let Some(block) = text.get(..BLOCK) {
        return u8x64::from_slice(simd, block);
    }
    let mut padded = [0; BLOCK];
    padded[..text.len()].copy_from_slice(text);
    u8x64::from_slice(simd, &padded)
}

/// One bit for each byte of the block, the first byte's lowest.
#[inline(always)]
fn positions<S: Simd>(block: u8x64<S>, byte: u8) -> u64 {
    block.simd_eq(byte).to_bitmask()
}

/// All bits if none is set.
#[inline(always)]
fn below_lowest(bits: u64) -> u64 {
    bits.wrapping_sub(1) & !bits
}

/// What one block leaves for the next.
#[derive(Default)]
struct Strings {
    is_open: bool,
    escapes_next: bool,
}

impl Strings {
    /// The bytes of the next block that are in a string.
    #[inline(always)]
    fn advance(&mut self, quotes: u64, mut backslashes: u64) -> u64 {
        let mut escaped = u64::from(std::mem::take(&mut self.escapes_next));
        while backslashes != 0 {
            let escaping = 1 << backslashes.trailing_zeros() & !escaped;
            escaped |= escaping << 1;
            self.escapes_next = escaping >> 63 == 1;
            backslashes &= backslashes - 1;
        }
        // Each bit becomes the parity of the quotes up to it.
        let odd = [1, 2, 4, 8, 16, 32].iter().fold(quotes & !escaped, |bits, shift| bits ^ bits << shift);
        let within = if self.is_open { !odd } else { odd };
        self.is_open = within >> 63 == 1;
        within
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::Index};
    use serde_json::Value as Json;

    use super::*;

    const AWKWARD_TEXT: &str = r#"(\\|\\|\\|["{}\[\]a\né]|["{}\[\]a\né]){0,40}"#;

    fn nested() -> impl Strategy<Value = Json> {
        let containers = |child: BoxedStrategy<Json>| {
            let maps = vec((AWKWARD_TEXT, child.clone()), 0..4).prop_map(Json::from_iter);
            prop_oneof![vec(child, 0..4).prop_map(Json::from), maps]
        };
        let leaves = prop_oneof![AWKWARD_TEXT.prop_map(Json::from), Just(Json::from(1))];
        containers(leaves.prop_recursive(4, 32, 3, containers).boxed())
    }

    #[test]
    fn finds_the_end_of_a_whole_value_and_of_nothing_less() {
        let cases = (nested(), AWKWARD_TEXT, any::<Index>());
        let outcome = crate::tests::seeded::runner(500).run(&cases, |(value, after, cut)| {
            let value = value.to_string().into_bytes();
            let after = after.into_bytes();
            let cut = &value[..cut.index(value.len())];
            for level in [Level::new(), Level::baseline()] {
                let extent = |parts: &[&[u8]]| dispatch!(level, simd => scan(simd, &parts.concat()));
                let shown = String::from_utf8_lossy(&value);
                assert_eq!(extent(&[&value, &after]), Extent::Length(value.len()), "{shown}");
                assert_eq!(extent(&[cut]), Extent::PastTheText, "{shown}");
                assert_eq!(extent(&[cut, b"\n", &value[cut.len()..]]), Extent::PastTheLine, "{shown}");
            }
            Ok(())
        });
        outcome.unwrap();
    }
}
