//! One line for each finding.

use super::short_duration;
use crate::{
    inspect::doctor::{Diagnosis, Finding, age},
    verify::explain::style::{Palette, shortened},
};

const WIDTH: usize = 120;
const MAX_ROOT_WIDTH: usize = 56;
const MAX_ROWS: usize = 40;

/// If there are too many findings, each row stands for a group of them.
pub(super) fn table(diagnosis: &Diagnosis, groups: &[Vec<&Finding>], palette: Palette) -> String {
    let rows: Vec<(&Finding, usize)> = if diagnosis.findings.len() <= MAX_ROWS {
        diagnosis.findings.iter().map(|finding| (finding, finding.alike.len())).collect()
    } else {
        let roots = |group: &[&Finding]| group.iter().map(|finding| 1 + finding.alike.len()).sum::<usize>();
        groups.iter().map(|group| (group[0], roots(group) - 1)).collect()
    };
    let root = |(finding, others): &(&Finding, usize)| {
        let others = if *others == 0 { String::new() } else { format!(" +{others}") };
        shortened(&finding.root.to_string(), MAX_ROOT_WIDTH - 1 - others.len()) + &others
    };
    let roots: Vec<_> = rows.iter().take(MAX_ROWS).map(root).collect();
    let width = roots.iter().map(|root| root.chars().count()).max().unwrap_or(0);
    let columns = |root: &str, age: &str, holds: &str| format!("  {root:width$}  {age:>6}  {holds:>5}  ");
    let heading = format!("VERDICT {}", columns("ROOT", "AGE", "HOLDS"));
    let mut text = format!("{}\n", palette.strong(&format!("{heading}CAUSE")));
    for ((finding, _), root) in rows.iter().zip(&roots) {
        let age = finding.since.map(|since| short_duration(age::between(since, diagnosis.now))).unwrap_or_default();
        let cause = finding.detail.cause.first().map_or("", String::as_str);
        // The row has no room for who says it.
        let cause = cause.split_once(" says: ").map_or(cause, |(_, words)| words);
        text += &finding.verdict.paint(&format!("{:8}", finding.verdict.word()), palette);
        text += &columns(root, &age, &finding.holds.count().to_string());
        text += &shortened(cause, WIDTH - 1 - heading.len());
        text.push('\n');
    }
    if rows.len() > MAX_ROWS {
        text += &format!("and {} more below\n", rows.len() - MAX_ROWS);
    }
    text + "\n"
}
