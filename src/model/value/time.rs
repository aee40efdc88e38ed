//! CEL's timestamps and durations, as text and as numbers.

use std::fmt;

use jiff::{
    SignedDuration,
    civil::{DateTime, date},
    fmt::temporal::Pieces,
    tz::TimeZone,
};

const EPOCH: DateTime = date(1970, 1, 1).at(0, 0, 0, 0);
const NANOS_PER_SECOND: i128 = 1_000_000_000;

/// An instant of the years 1 to 9999, as the time since 1970.
///
/// jiff's own type ends a day short of `9999-12-31T23:59:59Z`, which is how a certificate says that it never expires.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Timestamp(SignedDuration);

impl Timestamp {
    /// Go's zero time, which an absent value stands for.
    pub const ZERO: Self = Self(SignedDuration::from_secs(-62_135_596_800));
    const END: Self = Self(SignedDuration::from_secs(253_402_300_800));

    pub fn after_epoch(since: SignedDuration) -> Option<Self> {
        Some(Self(since)).filter(|instant| (Self::ZERO..Self::END).contains(instant))
    }

    pub fn since_epoch(self) -> SignedDuration {
        self.0
    }

    /// Reads RFC 3339.
    pub fn parse(text: &str) -> Option<Self> {
        let pieces = Pieces::parse(text).ok()?;
        let local = pieces.date().to_datetime(pieces.time()?).duration_since(EPOCH);
        Self::after_epoch(local - SignedDuration::from_secs(pieces.to_numeric_offset()?.seconds().into()))
    }

    /// What a calendar and a clock in `zone` show.
    pub fn civil(self, zone: &TimeZone) -> Option<DateTime> {
        let offset = zone.to_offset(jiff::Timestamp::from_duration(self.0).unwrap_or(jiff::Timestamp::MAX));
        EPOCH.checked_add(self.0 + SignedDuration::from_secs(offset.seconds().into())).ok()
    }

    /// Rounds down, also before 1970.
    pub fn unix_seconds(self) -> i64 {
        self.0.as_secs() - i64::from(self.0.subsec_nanos() < 0)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}Z", EPOCH.saturating_add(self.0))
    }
}

/// Reads Go's syntax, such as `1h30m` or `-1.5s`, as nanoseconds. jiff's and humantime's each differ from it.
pub(crate) fn parse_duration(text: &str) -> Option<i64> {
    let is_numeral = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    if rest == "0" {
        return Some(0);
    }
    let mut total = 0_i128;
    loop {
        let (number, after) = rest.split_at(rest.find(|c| !is_numeral(c))?);
        let (unit, after) = after.split_at(after.find(is_numeral).unwrap_or(after.len()));
        let unit = match unit {
            "ns" => 1,
            "us" | "\u{b5}s" | "\u{3bc}s" => 1_000,
            "ms" => 1_000_000,
            "s" => NANOS_PER_SECOND,
            "m" => 60 * NANOS_PER_SECOND,
            "h" => 3600 * NANOS_PER_SECOND,
            _ => return None,
        };
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if fraction.contains('.') {
            return None;
        }
        // Later digits are far below a nanosecond.
        let fraction = &fraction[..fraction.len().min(15)];
        let digits: i128 = [whole, fraction].concat().parse().ok()?;
        total = total.checked_add(digits.checked_mul(unit)? / 10_i128.pow(fraction.len().try_into().ok()?))?;
        if after.is_empty() {
            return i64::try_from(if text.starts_with('-') { -total } else { total }).ok();
        }
        rest = after;
    }
}

/// In seconds, as CEL writes it: `90s` or `-0.5s`.
pub(crate) fn duration_text(nanos: i64) -> String {
    let sign = if nanos < 0 { "-" } else { "" };
    let size = i128::from(nanos).abs();
    let seconds = format!("{}.{:09}", size / NANOS_PER_SECOND, size % NANOS_PER_SECOND);
    format!("{sign}{}s", seconds.trim_end_matches('0').trim_end_matches('.'))
}
