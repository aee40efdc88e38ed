//! Kubernetes' quantities, such as `500m` and `1.5Gi`.

use rust_decimal::{Decimal, RoundingStrategy};

/// An exact amount, to nine places. Two are equal if their amounts are, however they were written.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Quantity {
    pub amount: Decimal,
    /// Whether the API server holds it as an integer, which depends on its spelling: `1000m` and `1.5Gi` are none.
    pub is_integer: bool,
}

impl Quantity {
    pub fn of_integer(number: i64) -> Self {
        Self { amount: number.into(), is_integer: true }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (number, suffix) =
            unsigned.split_at(unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let whole = whole.trim_start_matches('0');
        let digits: Decimal = format!("0{whole}.{fraction}").parse().ok().filter(|_| !text.is_empty())?;
        let (size, is_integer) = match ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].iter().position(|known| *known == suffix) {
            Some(rank) => (
                digits.saturating_mul((1024_i64 << (10 * rank)).into()).min(i64::MAX.into()),
                fraction.is_empty() && whole.len().max(1) + 3 * rank <= 11,
            ),
            None => {
                let exponent = decimal_exponent(suffix)?;
                let is_whole = usize::try_from(exponent).is_ok_and(|exponent| exponent >= fraction.len());
                let factor = Decimal::from_scientific(&format!("1e{exponent}")).ok()?;
                (digits.checked_mul(factor)?, is_whole && whole.len().max(1) + fraction.len() <= 18)
            }
        };
        let size = size.round_dp_with_strategy(9, RoundingStrategy::AwayFromZero);
        Some(Self { amount: if text.starts_with('-') { -size } else { size }.normalize(), is_integer })
    }

    pub fn checked_add(self, other: Self) -> Option<Self> {
        let is_integer =
            other.is_integer && (self.is_integer || self.amount.is_zero()) || self.is_integer && other.amount.is_zero();
        Some(Self { amount: self.amount.checked_add(other.amount)?.normalize(), is_integer })
    }
}

fn decimal_exponent(suffix: &str) -> Option<i32> {
    let mut named = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].into_iter().zip((-9..).step_by(3));
    match named.find(|(known, _)| *known == suffix) {
        Some((_, exponent)) => Some(exponent),
        None => suffix.strip_prefix(['e', 'E'])?.parse().ok(),
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.amount == other.amount
    }
}

impl std::hash::Hash for Quantity {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.amount.hash(state);
    }
}
