//! The words of a finding: the cause, since when, and what to do.

use jiff::Timestamp;

use super::{
    Verdict,
    coverage::Unread,
    facts::{Condition, Facts},
    judge::{NeedId, NeedState, Unseen, WaiterInWait, WaiterState},
    roots::{Graph, Root},
    snapshot::Snapshot,
};
use crate::{
    diagnostic::text::{counted, printable},
    language::{
        expr::node::{Node, Op},
        rules::Need,
    },
    model::{kind::ObjectKey, value::Value},
    runtime::cluster::annotate::DEFAULT_ANNOTATION,
    verify::explain::style::shortened,
};

const MAX_CONDITIONS: usize = 3;
const MAX_NAMED: usize = 5;
const MAX_LINE_CHARS: usize = 600;

/// Each line is safe to print.
#[derive(Default)]
pub(crate) struct Detail {
    pub cause: Vec<String>,
    pub advice: Vec<String>,
    pub since: Option<Timestamp>,
    /// All that is wrong is that a need of its own leads to no object.
    pub is_unreferenced: bool,
}

fn add(lines: &mut Vec<String>, text: &str) {
    let one_line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let line = printable(&shortened(&one_line, MAX_LINE_CHARS)).into_owned();
    if lines.len() < 4 * MAX_NAMED && !lines.contains(&line) {
        lines.push(line);
    }
}

/// "Machine a", as one speaks of an object whose namespace is clear.
fn named(object: &ObjectKey) -> String {
    format!("{} {}", object.kind(), object.name())
}

pub(super) fn listed(names: impl ExactSizeIterator<Item = impl AsRef<str>>, most: usize) -> String {
    // One more name takes no more room than "and 1 more".
    let most = if names.len().saturating_sub(1) == most { most + 1 } else { most };
    let more = names.len().saturating_sub(most);
    let shown: Vec<_> = names.take(most).map(|name| printable(name.as_ref()).into_owned()).collect();
    if more == 0 { shown.join(", ") } else { format!("{} and {more} more", shown.join(", ")) }
}

/// The arguments by which kubectl finds `object`, or all of its kind. People paste them, so no name may hold shell syntax.
fn for_kubectl(object: &ObjectKey) -> String {
    let word = |text: &str| {
        if text.chars().all(|c| c.is_ascii_alphanumeric() || "-._:".contains(c)) && !text.starts_with('-') {
            text.to_owned()
        } else {
            "NAME".to_owned()
        }
    };
    let name = if object.name.is_empty() { String::new() } else { format!(" {}", word(&object.name)) };
    let namespace = object.namespace().map(|namespace| format!(" -n {}", word(namespace))).unwrap_or_default();
    format!("{}{name}{namespace}", word(&object.kind.to_string().to_lowercase()))
}

fn in_namespace(object: &ObjectKey) -> String {
    object.namespace().map(|namespace| format!(" in namespace {namespace}")).unwrap_or_default()
}

impl Detail {
    pub fn text(&self) -> String {
        [&self.cause[..], &self.advice].concat().join("\n")
    }

    pub(super) fn of_root(
        snapshot: &Snapshot,
        graph: &Graph<'_>,
        object: &ObjectKey,
        root: &Root,
        annotation: Option<&str>,
    ) -> Self {
        let none = Facts::default();
        let facts = snapshot.facts(object).unwrap_or(&none);
        let reads_status =
            |(pair, need): &NeedId| graph.pairs[*pair].wait.needs[*need].test.expr.reads().object.has_named("status");
        let lacks_status =
            !facts.has_status && (snapshot.is_waiter_kind(&object.kind) || root.awaited_by.iter().any(reads_status));
        let mut writer = Writer { detail: Self::default(), snapshot, graph, object, facts, lacks_status };
        match root.verdict() {
            Verdict::Absent => writer.absent(root),
            Verdict::Deadlock => writer.deadlock(root),
            Verdict::Missed => writer.missed(root, annotation.unwrap_or(DEFAULT_ANNOTATION)),
            Verdict::Blocked => writer.blocked(root),
            Verdict::Unknown => writer.unknown(root),
        }
        let requested = facts.deletion.as_ref().map(|deletion| deletion.requested);
        Self { since: writer.detail.since.max(requested).or(facts.created), ..writer.detail }
    }

    pub(super) fn of_kind(kind: &ObjectKey, unread: &Unread) -> Self {
        let mut detail = Self::default();
        add(&mut detail.cause, &format!("Something may be stuck unseen, since {}.", why(kind, unread)));
        add(&mut detail.advice, &how_to_supply(kind, unread));
        add(&mut detail.advice, "If it is of no interest, choose the waits with `--pack`.");
        detail
    }

    pub(super) fn suggest(&mut self, absent: &ObjectKey, meant: &ObjectKey) {
        let line = if absent.name == meant.name {
            format!("There is one of that name{}.", in_namespace(meant))
        } else {
            format!("Did you mean {}?", meant.name())
        };
        add(&mut self.cause, &line);
    }
}

fn why(object: &ObjectKey, unread: &Unread) -> String {
    let kind = object.kind();
    let place = in_namespace(object);
    match unread {
        Unread::NotInInput => format!("the input has no {kind}{place}"),
        Unread::Forbidden => format!("listing {}{place} is forbidden", object.kind),
        Unread::Failed(cause) => format!("listing {}{place} failed: {cause}", object.kind),
    }
}

fn how_to_supply(object: &ObjectKey, unread: &Unread) -> String {
    let kind = ObjectKey::new(&object.kind, object.namespace.clone(), "");
    match unread {
        // Nobody should be told to put Secrets into a file.
        Unread::NotInInput if object.kind.is_secret() => {
            format!("Look with `kubectl get {}`, or run `kubewake doctor` on the cluster.", for_kubectl(object))
        }
        Unread::NotInInput => format!(
            "Add the output of `kubectl get {} -o yaml` to the input. If that lists nothing, this is what is missing.",
            for_kubectl(&kind)
        ),
        Unread::Forbidden => format!("Run this as a user who may `list` {}{}.", kind.kind, in_namespace(&kind)),
        Unread::Failed(_) => format!("See whether `kubectl get {}` works.", for_kubectl(&kind)),
    }
}

/// Completes "It needs ...".
pub(super) fn describe_unseen(unseen: &Unseen) -> String {
    match unseen {
        Unseen::Kind { object, unread } if object.name.is_empty() => {
            format!("objects of the kind {}, but {}", object.kind(), why(object, unread))
        }
        Unseen::Kind { object, unread } => format!("{}, but {}", named(object), why(object, unread)),
        Unseen::Cluster { of, kind } => format!("a {kind} inside {}, and `doctor` reads no other cluster", named(of)),
        Unseen::Failure(failure) => format!("what cannot be evaluated: {failure}"),
    }
}

/// The conditions that the expressions of `needs` name best, by their type, reason or message.
fn conditions_named_by<'f>(facts: &'f Facts, needs: &[&Need]) -> Vec<&'f Condition> {
    fn collect<'e>(node: &'e Node, words: &mut Vec<&'e str>) {
        if let Op::Literal(value) = &node.op {
            words.extend([value].into_iter().chain(value.items()).map(Value::as_str).filter(|word| !word.is_empty()));
        }
        for child in node.op.children() {
            collect(child, words);
        }
    }
    let mut words = Vec::new();
    for need in needs {
        collect(need.says.as_ref().unwrap_or(&need.test.expr), &mut words);
    }
    let score = |condition: &Condition| {
        let in_message = words.iter().any(|word| word.contains(' ') && condition.message.contains(word));
        [words.contains(&&*condition.name), words.contains(&&*condition.reason), in_message]
            .map(usize::from)
            .iter()
            .sum()
    };
    let best: usize = facts.conditions.iter().map(score).max().unwrap_or(0);
    facts.conditions.iter().filter(|condition| best > 0 && score(condition) == best).collect()
}

struct Writer<'a> {
    detail: Detail,
    snapshot: &'a Snapshot,
    graph: &'a Graph<'a>,
    object: &'a ObjectKey,
    facts: &'a Facts,
    /// It has none, and is not of a kind that never has one.
    lacks_status: bool,
}

impl<'a> Writer<'a> {
    fn cause(&mut self, text: &str) {
        add(&mut self.detail.cause, text);
    }

    fn advise(&mut self, text: &str) {
        add(&mut self.detail.advice, text);
    }

    fn need(&self, (pair, need): NeedId) -> &'a Need {
        &self.graph.pairs[pair].wait.needs[need]
    }

    fn waiter(&self, (pair, _): NeedId) -> &'a ObjectKey {
        &self.graph.pairs[pair].waiter
    }

    fn advise_as_waiters_hint(&mut self, root: &Root) {
        for hint in root.awaited_by.iter().filter_map(|id| self.need(*id).hint.as_ref()).collect::<Vec<_>>() {
            self.advise(hint);
        }
    }

    fn absent(&mut self, root: &Root) {
        let mut waiters: Vec<_> = root.awaited_by.iter().map(|id| self.waiter(*id)).collect();
        waiters.sort();
        waiters.dedup();
        let referrers = match waiters[..] {
            [only] => format!("{} refers", named(only)),
            _ => format!("{} refer", counted(waiters.len(), "object")),
        };
        let object = named(self.object);
        let place = in_namespace(self.object);
        self.cause(&format!("{referrers} to {object}, which does not exist{place}."));
        self.advise_as_waiters_hint(root);
        if self.detail.advice.is_empty() {
            self.advise("Create it, or correct the reference.");
        }
        let began = |id: &NeedId| {
            let facts = self.snapshot.facts(self.waiter(*id))?;
            let named = conditions_named_by(facts, &[self.need(*id)]);
            named.first().copied().or(facts.conditions.first()).and_then(|condition| condition.since).or(facts.created)
        };
        self.detail.since = root.awaited_by.iter().filter_map(began).min();
    }

    fn deadlock(&mut self, root: &Root) {
        let mut members: Vec<_> = root.cycle.iter().map(|pair| &self.graph.pairs[*pair].waiter).collect();
        members.dedup();
        self.cause(&match members[..] {
            [_] => "It waits for itself.".to_owned(),
            _ => format!(
                "These wait for each other: {}.",
                listed(members.iter().map(|member| named(member)), 2 * MAX_NAMED)
            ),
        });
        self.conditions(self.facts.conditions.iter().collect());
        self.advise("No wake can help. Remove one of the dependencies.");
        for pair in &root.cycle {
            let WaiterInWait { wait, needs, .. } = &self.graph.pairs[*pair];
            let unmet = wait.needs.iter().zip(needs).filter(|(_, state)| matches!(state, NeedState::Unmet(_)));
            for hint in unmet.filter_map(|(need, _)| need.hint.as_ref()) {
                self.advise(hint);
            }
        }
    }

    fn missed(&mut self, root: &Root, annotation: &str) {
        let stale: Vec<_> = root.missed.iter().flat_map(|pair| self.graph.pairs[*pair].stale_needs()).collect();
        for need in &stale {
            self.cause(&format!("What it waited for ({}) has come, and its status still says otherwise.", need.name));
        }
        let mut shown = conditions_named_by(self.facts, &stale);
        // A stale condition may stand beside a fresh error.
        let is_telling = |other: &&Condition| other.name == "Ready" && !other.message.is_empty();
        shown.extend(self.facts.conditions.first().filter(|first| !shown.is_empty() && is_telling(first)));
        self.conditions(if shown.is_empty() { self.facts.conditions.iter().collect() } else { shown });
        let annotate =
            format!("kubectl annotate --overwrite {} {annotation}=\"$(date +%s)\"", for_kubectl(self.object));
        self.advise(&format!("Wake it by adding `--wake` to this command on the cluster, or with `{annotate}`."));
        self.advise("If that does not move it, check that its controller runs.");
    }

    fn blocked(&mut self, root: &Root) {
        let own: Vec<_> = root.own.iter().map(|id| self.need(*id)).collect();
        let names_nothing = |id: &NeedId| matches!(&self.graph.pairs[id.0].needs[id.1], NeedState::Unmet(blockers) if blockers.is_empty());
        for (id, need) in root.own.iter().zip(&own) {
            if names_nothing(id) {
                self.cause(&format!("It waits for {}, and no object is there to give it that.", need.name));
            } else if need.hint.is_none() && need.via.is_none() {
                self.cause(&format!("It does not meet its own need {} ({}).", need.name, need.test.expr));
            }
        }
        self.detail.is_unreferenced =
            root.awaited_by.is_empty() && !own.is_empty() && root.own.iter().all(names_nothing);
        let mut explained = Vec::new();
        for (id, is_own) in root.own.iter().map(|id| (id, true)).chain(root.awaited_by.iter().map(|id| (id, false))) {
            let Some(hint) = &self.need(*id).hint else { continue };
            // Of several sentences, the first is the cause and the others are what to do.
            match hint.split_once(". ").filter(|_| !names_nothing(id)) {
                Some((cause, advice)) => {
                    self.cause(&format!("{cause}."));
                    self.advise(advice);
                }
                None if is_own && !names_nothing(id) => self.cause(hint),
                None => self.advise(hint),
            }
            if is_own {
                explained.push(self.need(*id));
            }
        }
        self.own_status(&explained);
        if self.detail.cause.is_empty() {
            for id in root.own.iter().chain(root.awaited_by.iter().next()) {
                let need = self.need(*id);
                let waiter = self.waiter(*id);
                let who = if waiter == self.object { "it".to_owned() } else { named(waiter) };
                let test = format!("{}: {}", need.test.quantifier, need.test.expr);
                self.cause(&format!("It shows nothing amiss, but {who} waits for {} ({test}).", need.name));
            }
        }
        self.unseen(false);
        for (_, pair) in self.graph.pairs_of(self.object).filter(|(_, pair)| pair.state == WaiterState::NotYet) {
            self.cause(&format!("It also waits for a time to come, in the wait {}.", pair.wait.name));
        }
        if self.detail.advice.is_empty() {
            self.advise(&self.general_advice());
        }
    }

    fn general_advice(&self) -> String {
        match &self.facts.deletion {
            Some(deletion) if !deletion.finalizers.is_empty() => {
                "See why the controller of that finalizer has not removed it. Removing it by hand skips its clean-up."
                    .to_owned()
            }
            None if self.lacks_status => {
                format!("Check that the controller of {} runs, and read its log.", self.object.kind)
            }
            _ => format!("See `kubectl describe {}`, and the log of its controller.", for_kubectl(self.object)),
        }
    }

    fn unknown(&mut self, root: &Root) {
        self.unseen(true);
        self.own_status(&[]);
        self.advise_as_waiters_hint(root);
    }

    /// Names what its needs take that is not in view.
    fn unseen(&mut self, with_advice: bool) {
        for (_, pair) in self.graph.pairs_of(self.object).filter(|(_, pair)| pair.state == WaiterState::Unknown) {
            for (need, unseen) in pair.unseen().take(MAX_NAMED) {
                self.cause(&format!("For {} it needs {}.", need.name, describe_unseen(unseen)));
                if let (Unseen::Kind { object, unread }, true) = (unseen, with_advice) {
                    self.advise(&how_to_supply(object, unread));
                }
                for hint in need.hint.iter().filter(|_| with_advice) {
                    self.advise(&format!("If {} is what it lacks: {hint}", need.name));
                }
            }
        }
    }

    fn own_status(&mut self, needs: &[&Need]) {
        let facts = self.facts;
        let deletion = facts.deletion.as_ref().map(|deletion| match &deletion.finalizers[..] {
            [] => "It is being deleted.".to_owned(),
            [only] => format!("It is being deleted, and still has the finalizer {only}."),
            all => format!("It is being deleted, and still has the finalizers {}.", listed(all.iter(), 2 * MAX_NAMED)),
        });
        if let (Some(deletion), []) = (&deletion, needs) {
            self.cause(deletion);
        } else if self.lacks_status && self.detail.cause.is_empty() {
            self.cause("It has no status, so no controller has reported on it.");
        } else if let (Some((ready, wanted)), []) = (facts.short_of_replicas, needs) {
            self.cause(&format!(
                "{ready} of its {} ready.",
                counted(wanted, "replica") + if ready == 1 || wanted == 1 { " is" } else { " are" }
            ));
        }
        if facts.is_unobserved && facts.deletion.is_none() && needs.is_empty() {
            self.cause("Its controller has not observed its latest generation.");
        }
        for message in &facts.messages {
            self.cause(message);
        }
        self.named_or_all_conditions(needs);
        // Where a need of its own is the cause, this comes last. No line is said twice.
        if let Some(deletion) = &deletion {
            self.cause(deletion);
        }
        if let Some(phase) = facts.abnormal_phase.filter(|_| facts.conditions.is_empty() && facts.deletion.is_none()) {
            self.cause(&format!("Its phase is {phase}."));
        }
    }

    fn named_or_all_conditions(&mut self, needs: &[&Need]) {
        let named = conditions_named_by(self.facts, needs);
        self.conditions(if named.is_empty() { self.facts.conditions.iter().collect() } else { named });
    }

    fn conditions(&mut self, mut conditions: Vec<&Condition>) {
        self.detail.since = conditions.first().and_then(|condition| condition.since);
        let has_message = conditions.iter().any(|condition| !condition.message.is_empty());
        // Beside one that has a message, a bare "Available is False (NotAvailable)" adds nothing.
        conditions
            .retain(|condition| !has_message || !condition.message.is_empty() || !condition.reason.starts_with("Not"));
        let mut said = Vec::new();
        for Condition { name, status, reason, message, .. } in conditions {
            if said.len() < MAX_CONDITIONS && (message.is_empty() || !said.contains(&message)) {
                said.push(message);
                let reason = if reason.is_empty() || reason == name { String::new() } else { format!(" ({reason})") };
                let message = if message.is_empty() { String::new() } else { format!(": {message}") };
                self.cause(&format!("{name} is {status}{reason}{message}"));
            }
        }
    }
}
