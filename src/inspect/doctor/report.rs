//! Findings for people, and as JSON.

use std::{borrow::Cow, collections::BTreeSet, time::Duration};

use hashbrown::HashMap;
use jiff::Timestamp;
use serde::Serialize;

use super::{
    Diagnosis, Finding, Verdict, Wake,
    detail::listed,
    holds::{self, Held},
};
use crate::{
    diagnostic::text::{counted, printable},
    model::{group_kind::GroupKind, kind::ObjectKey, request::KeyJson},
    verify::explain::style::{Branch, Palette},
};

/// The most lines of one tree.
const MAX_BRANCHES: usize = 12;
/// More roots than this that are stuck in the same way are shown as one.
const MAX_ALIKE: usize = 3;
/// The most names in one note.
const MAX_LISTED: usize = 5;

pub(super) fn age(since: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(since).try_into().unwrap_or_default()
}

/// As kubectl shows an age: in its two largest units.
fn short_duration(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h{}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

impl Verdict {
    fn word(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// One line of JSON.
pub(crate) fn json(finding: &Finding) -> String {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Json<'a> {
        verdict: Verdict,
        root: KeyJson<'a>,
        detail: String,
        since: Option<String>,
        holds: Vec<KeyJson<'a>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        wake: Option<&'a str>,
    }

    let mut holds: Vec<_> = finding.holds.iter().map(|held| held.object).collect();
    holds.sort();
    let json = Json {
        verdict: finding.verdict,
        root: KeyJson::of(&finding.root),
        detail: finding.wake.as_ref().map_or_else(
            || finding.detail.text(),
            |wake| format!("{}\n{}", finding.detail.cause.join("\n"), wake_outcome(wake)),
        ),
        since: finding.detail.since.map(|since| since.to_string()),
        holds: holds.into_iter().map(KeyJson::of).collect(),
        wake: finding.wake.as_ref().map(|wake| match wake {
            Wake::Moved => "moved",
            Wake::Ignored => "ignored",
            Wake::Deleted => "deleted",
            Wake::Failed(_) => "failed",
        }),
    };
    // JSON need not escape all that steers a terminal, and a name in a file can be anything.
    let text = serde_json::to_string(&json).unwrap_or_default();
    let is_safe = |text: &str| matches!(printable(text), Cow::Borrowed(_));
    let escape = |c: char| if is_safe(&c.to_string()) { c.to_string() } else { format!("\\u{:04x}", u32::from(c)) };
    (if is_safe(&text) { text } else { text.chars().map(escape).collect() }) + "\n"
}

fn wake_outcome(wake: &Wake) -> String {
    match wake {
        Wake::Moved => "It was woken, and it moved.".to_owned(),
        Wake::Ignored => {
            "It was woken, and did not move. Check that its controller runs, and reacts to an annotation.".to_owned()
        }
        Wake::Deleted => "It was deleted before it moved.".to_owned(),
        Wake::Failed(cause) => format!("It could not be woken: {}", printable(cause)),
    }
}

/// A tree for each root, or for each group of roots that are stuck in the same way.
pub(crate) fn trees(findings: &[Finding], now: Timestamp, palette: Palette) -> String {
    let mut groups: Vec<Vec<&Finding>> = Vec::new();
    let mut places = HashMap::new();
    for finding in findings {
        let Finding { verdict, root, detail, wake, .. } = finding;
        let nearest: Vec<_> = finding.objects().take(2).collect();
        let is_own = |word: &str| nearest.iter().any(|object| object.name == word || object.namespace == word);
        let words = detail.cause.iter().flat_map(|line| line.split([' ', ',', '/']));
        let cause: Vec<_> = words.filter(|word| !is_own(word.trim_end_matches(['.', '?']))).collect();
        // Kinds that could not be read are alike if their lines end in the same reason.
        let group_key = if finding.is_about_a_kind() {
            (None, cause.last().copied().into_iter().collect())
        } else {
            (Some(&root.kind), cause)
        };
        let place = *places.entry((verdict, group_key, wake.as_ref().map(wake_outcome))).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(finding);
    }
    let mut text = String::new();
    for group in groups {
        let (shown, folded) = group.split_at(if group.len() > MAX_ALIKE { 1 } else { group.len() });
        for finding in shown {
            text += &tree(finding, now, palette);
            if !folded.is_empty() && finding.is_about_a_kind() {
                let kinds = folded.iter().map(|finding| finding.root.kind.to_string()).collect::<BTreeSet<_>>();
                text += &format!("  {} {}.\n", palette.strong("The same goes for:"), listed(kinds.iter(), usize::MAX));
            } else if !folded.is_empty() {
                let names = listed(folded.iter().map(|finding| relative(&finding.root, &group[0].root)), MAX_ALIKE);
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

fn tree(finding: &Finding, now: Timestamp, palette: Palette) -> String {
    let Finding { verdict, root, detail, holds, wake, .. } = finding;
    let word = if *verdict == Verdict::Unknown { palette.warn(&verdict.word()) } else { palette.bad(&verdict.word()) };
    let since = detail.since.map(|since| format!("  for {}, since {since:.0}", short_duration(age(since, now))));
    let name = if finding.is_about_a_kind() { format!("{root}*") } else { root.to_string() };
    let mut text = format!("{word} {}{}\n", palette.strong(&name), palette.faint(&since.unwrap_or_default()));
    text.extend(detail.cause.iter().map(|line| format!("  {line}\n")));
    let holds: Vec<_> = holds.iter().collect();
    if !holds.is_empty() {
        let mut behind = vec![Vec::new(); holds.len() + 1];
        for (number, held) in holds.iter().enumerate() {
            behind[held.behind.map_or(0, |held| held + 1)].push(number);
        }
        let mut builder = TreeBuilder { root, holds: &holds, behind: &behind, branches: 0, shown: 0 };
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
    /// What waits for the root, and then what waits for each held object.
    behind: &'a [Vec<usize>],
    branches: usize,
    shown: usize,
}

impl TreeBuilder<'_> {
    /// One line for the objects of each kind that wait for the same.
    fn fold(&mut self, members: &[usize]) -> Vec<Branch> {
        let holds = self.holds;
        let mut members = members.to_vec();
        let group_key = |member: &usize| (&holds[*member].object.kind, holds[*member].need);
        members.sort_by_key(|member| (group_key(member), holds[*member].object));
        let groups = members.chunk_by(|a, b| group_key(a) == group_key(b));
        let groups: Vec<_> = groups.take(MAX_BRANCHES - self.branches).collect();
        self.branches += groups.len();
        let branch = |group: &[usize]| {
            self.shown += group.len();
            let Held { object, need, .. } = &holds[group[0]];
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

/// The last line. `scope` completes "... objects".
pub(crate) fn summary(diagnosis: &Diagnosis, scope: &str) -> String {
    let Diagnosis { findings, waiters, .. } = diagnosis;
    let judged = format!("{} {scope}", counted(waiters.values().sum::<usize>(), "object"));
    match &diagnosis.target {
        Some(target) if findings.is_empty() => return format!("No finding is about {target}."),
        None if findings.is_empty() && waiters.is_empty() => return format!("There is nothing to judge {scope}."),
        None if findings.is_empty() => return format!("No finding among the {judged}."),
        _ => {}
    }
    let verdicts: BTreeSet<_> = findings.iter().map(|finding| finding.verdict).collect();
    let count = |verdict: Verdict| {
        format!("{} {}", findings.iter().filter(|finding| finding.verdict == verdict).count(), verdict.word())
    };
    let counts = verdicts.into_iter().map(count).collect::<Vec<_>>().join(", ");
    format!("{} ({counts}) among the {judged}.", counted(findings.len(), "finding"))
}

/// What the findings leave out.
pub(crate) fn notes(diagnosis: &Diagnosis) -> Vec<String> {
    let Diagnosis {
        findings, waiters, also_unfinished, unjudged, young, just_met, lacking, failure, is_partial, ..
    } = diagnosis;
    let kinds = |kinds: &BTreeSet<GroupKind>| listed(kinds.iter().map(ToString::to_string), MAX_LISTED);
    let objects = |objects: &BTreeSet<ObjectKey>| {
        (!objects.is_empty()).then(|| listed(objects.iter().map(ToString::to_string), MAX_LISTED))
    };
    let notes = [
        objects(also_unfinished).map(|objects| format!("Also not ready, perhaps for the same reason: {objects}.")),
        objects(&diagnosis.not_started).map(|objects| {
            format!("Free to go on, yet Pending or without a status, so check that the controller runs: {objects}.")
        }),
        objects(&diagnosis.perhaps_due).map(|objects| {
            let now = diagnosis.now;
            format!("Waiting for a time after {now:.0}, the latest in the input; `--now` judges later: {objects}.")
        }),
        is_partial.then(|| {
            "Some of the input was left out, so an object may only seem absent, or be stuck unseen.".to_owned()
        }),
        failure.as_ref().map(|failure| format!("A need was not judged for {}", printable(failure))),
        (*young > 0).then(|| format!("`--older-than` hides {}.", counted(young, "younger finding"))),
        (*just_met > 0)
            .then(|| format!("Run it again for {}, whose wait has only just ended.", counted(just_met, "object"))),
        (!lacking.is_empty())
            .then(|| format!("Some needs were not judged, since the input has no {}.", kinds(lacking))),
        (!unjudged.is_empty()).then(|| {
            format!("Some objects are not ready and were not judged, since no wait is about {}.", kinds(unjudged))
        }),
        // A cluster is not asked for any other kind, so nothing can be said of those.
        (findings.is_empty() && !waiters.is_empty() && diagnosis.target.is_none()).then(|| {
            format!("Only these kinds were judged: {}.", listed(waiters.keys().map(GroupKind::kind), usize::MAX))
        }),
        (findings.is_empty() && diagnosis.is_by_default && diagnosis.target.is_none())
            .then(|| "Only the built-in packs were used. `--rules` takes waits of your own.".to_owned()),
    ];
    notes.into_iter().flatten().collect()
}
