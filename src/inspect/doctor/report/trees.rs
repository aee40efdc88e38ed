//! Each finding as a tree: the root, its cause, what it holds up, and what to do.

use super::{MAX_ALIKE, short_duration, wake_outcome};
use crate::{
    diagnostic::text::{counted, printable},
    inspect::doctor::{
        Diagnosis, Finding, Wake, age,
        holds::{self, Held},
        wording::listed,
    },
    model::kind::ObjectKey,
    verify::explain::style::{Branch, Palette},
};

/// The most lines of one tree.
const MAX_BRANCHES: usize = 12;

/// A tree for each finding, or for the first of a large group.
pub(super) fn trees(diagnosis: &Diagnosis, groups: &[Vec<&Finding>], palette: Palette) -> String {
    let mut text = String::new();
    for group in groups {
        let (shown, folded) = group.split_at(if group.len() > MAX_ALIKE { 1 } else { group.len() });
        for finding in shown {
            text += &tree(finding, diagnosis, palette);
            if !folded.is_empty() {
                let names = listed(folded.iter().map(|other| relative(&other.root, &finding.root)), MAX_ALIKE);
                let held = holds::union(group.iter().map(|finding| &finding.holds)).len();
                let all = if held == 0 {
                    String::new()
                } else {
                    format!(" In all they hold up {}.", counted(held, "object"))
                };
                let more = several(folded.len(), finding.root.kind());
                text += &format!("  {} {names}.{all}\n", palette.strong(&format!("The same goes for another {more}:")));
            }
            text.push('\n');
        }
    }
    text
}

fn tree(finding: &Finding, diagnosis: &Diagnosis, palette: Palette) -> String {
    let Finding { verdict, root, alike, detail, since, holds, wake, .. } = finding;
    let at_least = if diagnosis.knows_the_time { "" } else { "at least " };
    let age = |since| short_duration(age::between(since, diagnosis.now));
    let since = since.map(|since| format!("  for {at_least}{}, since {since:.0}", age(since))).unwrap_or_default();
    let word = verdict.paint(&verdict.word(), palette);
    let mut text = format!("{word} {}{}\n", palette.strong(&root.to_string()), palette.faint(&since));
    text.extend(detail.cause.iter().map(|line| format!("  {line}\n")));
    if !alike.is_empty() {
        let names = listed(alike.iter().map(|other| relative(other, root)), 2);
        text += &format!("  The same goes for another {}: {names}.\n", several(alike.len(), root.kind()));
    }
    let awaited: Vec<_> = holds.iter().map(|held| holds.awaited(&held)).collect();
    let holds: Vec<_> = holds.iter().collect();
    if !holds.is_empty() {
        let mut behind = vec![Vec::new(); holds.len() + 1];
        for (number, held) in holds.iter().enumerate() {
            behind[held.behind.map_or(0, |held| held + 1)].push(number);
        }
        let mut builder =
            TreeBuilder { root, holds: &holds, awaited: &awaited, behind: &behind, branches: 0, shown: 0 };
        let mut children = builder.fold(&behind[0]);
        children.extend(
            (builder.shown < holds.len()).then(|| Branch::leaf(format!("and {} more", holds.len() - builder.shown))),
        );
        text += &Branch { line: format!("It holds up {}:", counted(holds.len(), "object")), children }.draw(palette);
    }
    match wake {
        Some(Wake::Moved) => text += &format!("  {}\n", palette.good(&wake_outcome(&Wake::Moved))),
        Some(wake) => text += &format!("  {}\n", palette.warn(&wake_outcome(wake))),
        None => text.extend(detail.advice.iter().map(|line| format!("  {} {line}\n", palette.good("→")))),
    }
    text
}

/// The name of `object`, with its namespace if that is not the one of `other`.
fn relative(object: &ObjectKey, other: &ObjectKey) -> String {
    match object.namespace() {
        Some(namespace) if object.namespace != other.namespace => format!("{namespace}/{}", object.name()),
        _ => object.name().to_owned(),
    }
}

fn several(count: usize, kind: &str) -> String {
    let plural = match kind.strip_suffix('y') {
        _ if count == 1 => kind.to_owned(),
        Some(stem) if !stem.ends_with(['a', 'e', 'o', 'u']) => format!("{stem}ies"),
        _ if kind.ends_with('s') => format!("{kind}es"),
        _ => format!("{kind}s"),
    };
    format!("{count} {}", printable(&plural))
}

struct TreeBuilder<'a> {
    root: &'a ObjectKey,
    holds: &'a [Held<'a>],
    /// What each of them waits for.
    awaited: &'a [String],
    /// What waits for the root, and then what waits for each held object.
    behind: &'a [Vec<usize>],
    branches: usize,
    shown: usize,
}

impl TreeBuilder<'_> {
    /// One line for the objects of each kind that wait for the same.
    fn fold(&mut self, members: &[usize]) -> Vec<Branch> {
        let Self { holds, awaited, .. } = *self;
        let mut members = members.to_vec();
        let group_key = |member: &usize| (&holds[*member].object.kind, &awaited[*member]);
        members.sort_by_key(|member| (group_key(member), holds[*member].object));
        let groups = members.chunk_by(|a, b| group_key(a) == group_key(b));
        let groups: Vec<_> = groups.take(MAX_BRANCHES - self.branches).collect();
        self.branches += groups.len();
        let branch = |group: &[usize]| {
            self.shown += group.len();
            let object = holds[group[0]].object;
            let need = printable(&awaited[group[0]]);
            let names = listed(group.iter().map(|member| relative(holds[*member].object, self.root)), 2);
            let line = match group.len() {
                1 => format!("{} {names} waits for {need}", printable(object.kind())),
                count => format!("{} wait for {need}: {names}", several(count, object.kind())),
            };
            let next: Vec<_> = group.iter().flat_map(|member| &self.behind[member + 1]).copied().collect();
            Branch { line, children: self.fold(&next) }
        };
        groups.into_iter().map(branch).collect()
    }
}
