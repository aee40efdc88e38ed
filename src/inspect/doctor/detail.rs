//! The words of a finding: the cause, in the words of whoever reported it, and what to do.

use super::{
    Verdict,
    causes::{Causes, Relation, Root, Why},
    facts::Facts,
    graph::Edge,
    holds::Holds,
    judge::{Blocker, NeedState, Unseen, WaiterState},
    snapshot::Snapshot,
    versions::constants,
    wording::{describe_unseen, for_kubectl, how_to_supply, in_namespace, listed, named, namespace_flag, shell_word},
};
use crate::{
    conventions::{
        health::{Sign, State, Weight},
        links::{
            How,
            messages::{self, Claim},
        },
    },
    diagnostic::text::{counted, mask_url_credentials, printable},
    language::{rules::Need, step::Action},
    model::kind::ObjectKey,
    runtime::cluster::wake::DEFAULT_ANNOTATION,
    verify::explain::style::shortened,
};

const MAX_SIGNS: usize = 3;
const MAX_WARNINGS: usize = 2;
const MAX_NAMED: usize = 5;
const MAX_LINE_CHARS: usize = 600;
/// Two messages that end in this many equal bytes say the same.
const SAME_ENDING: usize = 60;
/// How many of the nearest objects behind a root are heard.
const MAX_HEARD: usize = 20;

/// Each line is safe to print.
#[derive(Default)]
pub(crate) struct Detail {
    pub cause: Vec<String>,
    pub advice: Vec<String>,
    /// All that is wrong is that a need of its own leads to no object.
    pub is_unreferenced: bool,
}

pub(super) struct Subject<'a> {
    pub object: &'a ObjectKey,
    pub root: &'a Root,
    pub verdict: Verdict,
    pub holds: &'a Holds,
    pub annotation: Option<&'a str>,
}

fn add(lines: &mut Vec<String>, text: &str) {
    let one_line = mask_url_credentials(text).split_whitespace().collect::<Vec<_>>().join(" ");
    let line = printable(&shortened(&one_line, MAX_LINE_CHARS)).into_owned();
    if lines.len() < 4 * MAX_NAMED && !lines.contains(&line) {
        lines.push(line);
    }
}

impl Detail {
    pub fn text(&self) -> String {
        [&self.cause[..], &self.advice].concat().join("\n")
    }

    pub(super) fn of(snapshot: &Snapshot, causes: &Causes, subject: &Subject<'_>) -> Self {
        let none = Facts::default();
        let Subject { object, holds, .. } = subject;
        let facts = snapshot.facts(object).unwrap_or(&none);
        let mut writer = Writer { detail: Self::default(), snapshot, causes, object, facts, holds, quoted: Vec::new() };
        match subject.verdict {
            Verdict::Absent => writer.absent(),
            Verdict::Deadlock => writer.deadlock(subject.root),
            Verdict::Missed => writer.missed(subject.annotation.unwrap_or(DEFAULT_ANNOTATION)),
            Verdict::Blocked => writer.blocked(),
            Verdict::Unknown => writer.unknown(),
        }
        writer.detail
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

/// The conditions that the expressions of `needs` name best, by their type, reason or message.
fn signs_named_by<'f>(facts: &'f Facts, needs: &[&Need]) -> Vec<&'f Sign> {
    let mut words = Vec::new();
    for need in needs {
        constants(need.says.as_ref().unwrap_or(&need.test.expr), &mut words);
    }
    let score = |sign: &Sign| {
        let in_message = words.iter().any(|word| word.contains(' ') && sign.message.contains(word));
        [words.contains(&&*sign.subject), words.contains(&&*sign.reason), in_message]
            .into_iter()
            .filter(|it| *it)
            .count()
    };
    let best = facts.health.signs.iter().map(score).max().unwrap_or(0);
    facts.health.signs.iter().filter(|sign| best > 0 && score(sign) == best).collect()
}

struct Writer<'a> {
    detail: Detail,
    snapshot: &'a Snapshot,
    causes: &'a Causes,
    object: &'a ObjectKey,
    facts: &'a Facts,
    holds: &'a Holds,
    /// The messages so far. Conditions, Events and owners repeat each other's.
    quoted: Vec<&'a str>,
}

impl<'a> Writer<'a> {
    fn cause(&mut self, text: &str) {
        add(&mut self.detail.cause, text);
    }

    fn advise(&mut self, text: &str) {
        add(&mut self.detail.advice, text);
    }

    /// Adds `line` unless its `message` has been said.
    fn quote(&mut self, message: &'a str, line: &str) -> bool {
        // Each reporter puts words of its own before an error.
        let ending = &message[message.floor_char_boundary(message.len().saturating_sub(SAME_ENDING))..];
        let repeats = |known: &&str| known.contains(ending) || known.len() > SAME_ENDING && message.contains(known);
        let is_new = message.is_empty() || !self.quoted.iter().any(repeats);
        if is_new {
            self.quoted.push(message);
            self.cause(line);
        }
        is_new
    }

    /// The edges from other objects.
    fn edges(&self) -> impl Iterator<Item = &'a Edge<Why>> + use<'a> {
        let Self { causes, object, .. } = *self;
        causes.edges_to(object).filter(move |edge| causes.object(edge.from) != object)
    }

    fn awaiting_needs(&self) -> impl Iterator<Item = &'a Need> + use<'a> {
        let causes = self.causes;
        self.edges().filter_map(|edge| causes.need(edge))
    }

    fn has_link(&self, relation: Relation) -> bool {
        self.edges().filter_map(|edge| self.causes.link(edge)).any(|link| link.relation == relation)
    }

    /// What another object says, where it blames this one.
    fn accusation(&mut self) {
        let causes = self.causes;
        let mut links = self.edges().filter_map(|edge| Some((causes.object(edge.from), causes.link(edge)?)));
        if let Some((from, link)) = links.find(|(_, link)| link.relation == Relation::Obstacle && link.words.is_some())
        {
            let words = link.words.as_deref().unwrap_or_default();
            self.quote(words, &format!("{} says: {words}", named(from)));
        }
    }

    /// The first failure of the objects that it holds up, among those that `is_heard` chooses by their edge.
    fn failure_behind(&mut self, is_heard: impl Fn(&Edge<Why>) -> bool) {
        let snapshot = self.snapshot;
        for held in self.holds.iter().take(MAX_HEARD).filter(|held| is_heard(held.edge)) {
            let signs = snapshot.facts(held.object).into_iter().flat_map(|facts| &facts.health.signs);
            let of_signs = signs.filter(|sign| sign.weight == Weight::Failure).map(|sign| &sign.message);
            let mut messages = of_signs.chain(snapshot.warnings(held.object).map(|warning| &warning.message));
            if let Some(message) = messages.find(|message| !message.is_empty()) {
                self.quote(message, &format!("{} says: {message}", named(held.object)));
                return;
            }
        }
    }

    fn absent(&mut self) {
        let mut referrers: Vec<_> = self.edges().map(|edge| self.causes.object(edge.from)).collect();
        referrers.sort();
        referrers.dedup();
        let referrers = match referrers[..] {
            [only] => format!("{} refers", named(only)),
            _ => format!("{} refer", counted(referrers.len(), "object")),
        };
        self.cause(&format!(
            "{referrers} to {}, which does not exist{}.",
            named(self.object),
            in_namespace(self.object)
        ));
        self.accusation();
        if self.quoted.is_empty() {
            self.failure_behind(|_| true);
        }
        for hint in self.awaiting_needs().filter_map(|need| need.hint.as_ref()) {
            self.advise(hint);
        }
        if self.detail.advice.is_empty() {
            self.advise("Create it, or correct the reference.");
        }
    }

    fn deadlock(&mut self, root: &Root) {
        let mut members: Vec<_> = root.cycle.iter().map(|node| self.causes.object(*node)).collect();
        members.dedup();
        self.cause(&match members[..] {
            [_] => "It waits for itself.".to_owned(),
            _ => format!("These wait for each other: {}.", listed(members.into_iter().map(named), 2 * MAX_NAMED)),
        });
        self.signs(self.facts.health.signs.iter());
        self.advise("No wake can help. Remove one of the dependencies.");
        for pair in root.cycle.iter().filter_map(|node| self.causes.pairs.get(node.0)) {
            let needs = pair.wait.needs.iter().zip(&pair.needs);
            let unmet = needs.filter(|(_, state)| matches!(state, NeedState::Unmet(_)));
            for hint in unmet.filter_map(|(need, _)| need.hint.as_ref()) {
                self.advise(hint);
            }
        }
    }

    fn missed(&mut self, annotation: &str) {
        let missed = self.causes.pairs_of(self.object).filter(|(_, pair)| pair.state == WaiterState::Missed);
        let stale: Vec<_> = missed.flat_map(|(_, pair)| pair.stale_needs()).collect();
        for need in &stale {
            self.cause(&format!("What it waited for ({}) has come, and its status still says otherwise.", need.name));
        }
        let signs = &self.facts.health.signs;
        let named = signs_named_by(self.facts, &stale);
        // A stale condition may stand beside a fresh error.
        let others = signs.iter().filter(|sign| named.is_empty() || sign.weight == Weight::Failure);
        self.signs(named.iter().copied().chain(others));
        let annotate =
            format!("kubectl annotate --overwrite {} {annotation}=\"$(date +%s)\"", for_kubectl(self.object));
        self.advise(&format!("Wake it by adding `--wake` to this command on the cluster, or with `{annotate}`."));
        self.advise("If that does not move it, check that its controller runs.");
    }

    fn blocked(&mut self) {
        let own: Vec<_> = self.causes.own_needs(self.object).collect();
        self.accusation();
        self.stopped_controller();
        let has_failure = self.own_failures();
        let mut names_nothing = 0;
        for (edge, need) in &own {
            names_nothing += usize::from(self.own_need(edge, need));
        }
        self.detail.is_unreferenced = !own.is_empty() && names_nothing == own.len() && self.edges().next().is_none();
        // The hint of a need that selects is for when it selects nothing.
        let selects = |need: &&Need| need.chain.iter().any(|step| matches!(step.action, Action::Selects { .. }));
        for hint in self.awaiting_needs().filter(|need| !selects(need)).filter_map(|need| need.hint.as_ref()) {
            if !self.split_hint(hint) {
                self.advise(hint);
            }
        }
        let explained: Vec<_> = own.iter().map(|(_, need)| *need).filter(|need| need.hint.is_some()).collect();
        self.own_status(&explained);
        if self.detail.cause.is_empty() {
            self.nothing_amiss();
        }
        self.failure_behind(|edge| !has_failure || matches!(edge.label, Why::Link(_)));
        let matters = |(_, unseen): &(_, &Unseen)| !has_failure || matches!(unseen, Unseen::LeftOut(_));
        for (need, unseen) in self.unseen().into_iter().filter(matters) {
            self.cause(&format!("For {} it needs {}.", need.name, describe_unseen(unseen)));
        }
        for (_, pair) in self.causes.pairs_of(self.object).filter(|(_, pair)| pair.state == WaiterState::NotYet) {
            self.cause(&format!("It also waits for a time to come, in the wait {}.", pair.wait.name));
        }
        if self.detail.advice.is_empty() {
            self.advise(&self.next_step());
        }
    }

    /// Of several sentences, the first is the cause and the others are what to do. Gives whether there are several.
    fn split_hint(&mut self, hint: &str) -> bool {
        let Some((cause, advice)) = hint.split_once(". ") else { return false };
        self.cause(&format!("{cause}."));
        self.advise(advice);
        true
    }

    /// Gives whether the need leads to no object.
    fn own_need(&mut self, edge: &Edge<Why>, need: &Need) -> bool {
        let pair = &self.causes.pairs[edge.from.0];
        let Why::Need(number) = edge.label else { return false };
        let NeedState::Unmet(blockers) = &pair.needs[number] else { return false };
        for Blocker { object, cluster, is_absent } in blockers.iter().take(MAX_NAMED) {
            if let Some(cluster) = cluster {
                let absent = if *is_absent { ", which does not exist" } else { "" };
                self.cause(&format!("For {} it waits for {object} in the cluster {cluster}{absent}.", need.name));
            }
        }
        match &need.hint {
            Some(hint) if self.split_hint(hint) => {}
            hint if blockers.is_empty() => {
                self.cause(&format!("It waits for {}, and no object is there to give it that.", need.name));
                if let Some(hint) = hint {
                    self.advise(hint);
                }
            }
            Some(hint) => self.cause(hint),
            None if need.via.is_none() && need.chain.is_empty() => {
                // The author of a wait can read its expression, and the user of a pack cannot.
                let test = if pair.wait.is_in_pack() { String::new() } else { format!(" ({})", need.test.expr) };
                self.cause(&format!("It does not meet its own need {}{test}.", need.name));
            }
            None => {}
        }
        blockers.is_empty()
    }

    fn nothing_amiss(&mut self) {
        let Some(edge) = self.causes.edges_to(self.object).next() else { return self.cause("It is not ready.") };
        let waiter = self.causes.object(edge.from);
        let who = if waiter == self.object { "it".to_owned() } else { named(waiter) };
        let what = match self.causes.need(edge) {
            Some(need) if self.causes.pairs[edge.from.0].wait.is_in_pack() => need.name.to_string(),
            Some(need) => format!("{} ({}: {})", need.name, need.test.quantifier, need.test.expr),
            None => "it".to_owned(),
        };
        let state = if self.snapshot.state(self.object) == State::Paused { "is paused" } else { "shows nothing amiss" };
        self.cause(&format!("It {state}, but {who} waits for {what}."));
    }

    fn stopped_controller(&mut self) {
        if !self.has_link(Relation::Controller) {
            return;
        }
        let is_lease = |object: &ObjectKey| self.snapshot.leases.contains_key(object);
        let left =
            self.holds.iter().map(|held| held.object).find(|object| !is_lease(object)).map(named).unwrap_or_default();
        if let Some(lease) = self.snapshot.leases.get(self.object) {
            let name = self.object.name();
            self.cause(&format!(
                "{name} has not renewed its Lease since {:.0}, and nothing acts on {left}.",
                lease.renewed
            ));
            let holder =
                if lease.holder.is_empty() { String::new() } else { format!(" Its last holder was {}.", lease.holder) };
            self.advise(&format!("Start that controller, or read its log.{holder}"));
        } else if self.snapshot.state(self.object) == State::Paused {
            self.cause(&format!(
                "It is scaled to zero or paused, and nothing acts on {left}, whose controller it seems to be."
            ));
            self.advise(&format!("Start it with `kubectl scale --replicas=1 {}`.", for_kubectl(self.object)));
        }
    }

    /// Gives whether there are any.
    fn own_failures(&mut self) -> bool {
        let before = self.detail.cause.len();
        self.signs(self.facts.health.signs.iter().filter(|sign| sign.weight == Weight::Failure));
        // A container's state says that it backs off, and more.
        let has_said = self.detail.cause.len() > before;
        let warnings = self.snapshot.warnings(self.object).filter(|warning| !has_said || warning.reason != "BackOff");
        for warning in warnings.take(MAX_WARNINGS) {
            self.quote(&warning.message, &format!("Event {}: {}", warning.reason, warning.message));
        }
        if self.object.kind() == "Job" {
            self.failed_pod();
        }
        self.detail.cause.len() > before || !self.quoted.is_empty()
    }

    /// A Job's own status does not say why its Pods failed.
    fn failed_pod(&mut self) {
        if let Some((pod, facts)) = self.snapshot.last_failed_pod(self.object)
            && let Some(sign) = facts.health.signs.first()
        {
            self.cause(&format!("{}: {sign}", named(pod)));
        }
    }

    fn unknown(&mut self) {
        self.own_failures();
        for (need, unseen) in self.unseen() {
            self.cause(&format!("For {} it needs {}.", need.name, describe_unseen(unseen)));
            if let Unseen::Kind { object, unread } = unseen {
                self.advise(&how_to_supply(object, unread));
            }
            if let Some(hint) = &need.hint {
                self.advise(&format!("If the need {} turns out to be unmet: {hint}", need.name));
            }
        }
        self.own_status(&[]);
        for hint in self.awaiting_needs().filter_map(|need| need.hint.as_ref()) {
            self.advise(hint);
        }
    }

    /// What its needs take that is not in view.
    fn unseen(&self) -> Vec<(&'a Need, &'a Unseen)> {
        let unknown = self.causes.pairs_of(self.object).filter(|(_, pair)| pair.state == WaiterState::Unknown);
        unknown.flat_map(|(_, pair)| pair.unseen().take(MAX_NAMED)).collect()
    }

    fn lacks_status(&self) -> bool {
        let reads_status = |need: &Need| need.test.expr.reads().object.has_named("status");
        let is_expected = self.snapshot.lacks_status(self.object)
            || self.causes.has_pair(self.object, WaiterState::NotStarted)
            || self.awaiting_needs().take(MAX_HEARD).any(reads_status);
        !self.facts.health.has_status && is_expected
    }

    /// All but its failures. Where `needs` of its own are the cause, only what they name.
    fn own_status(&mut self, needs: &[&Need]) {
        let health = &self.facts.health;
        let has_failed = health.signs.iter().any(|sign| sign.weight == Weight::Failure);
        let named = signs_named_by(self.facts, needs);
        if !named.is_empty() {
            self.signs(named.into_iter());
        }
        match health.deletion.as_ref().map(|deletion| &deletion.finalizers[..]) {
            Some([]) => self.cause("It is being deleted."),
            Some([only]) => self.cause(&format!("It is being deleted, and still has the finalizer {only}.")),
            Some(all) => {
                self.cause(&format!(
                    "It is being deleted, and still has the finalizers {}.",
                    listed(all.iter(), 2 * MAX_NAMED)
                ));
            }
            None if self.lacks_status() && self.detail.cause.is_empty() => {
                self.cause("It has no status, so no controller has reported on it.");
            }
            None => {}
        }
        if !has_failed && self.quoted.is_empty() {
            let is_telling = |sign: &&Sign| sign.weight < Weight::Minor && !sign.message.is_empty();
            let least = if health.signs.iter().any(|sign| is_telling(&sign)) { Weight::Pause } else { Weight::Minor };
            self.signs(health.signs.iter().filter(|sign| sign.weight <= least));
        }
    }

    fn signs(&mut self, signs: impl Iterator<Item = &'a Sign>) {
        let signs: Vec<_> = signs.collect();
        let has_message = signs.iter().any(|sign| !sign.message.is_empty());
        // Beside one that has a message, a bare "Available is False (NotAvailable)" adds nothing.
        let adds = |sign: &&Sign| {
            !has_message
                || !sign.message.is_empty()
                || !(sign.reason.starts_with("Not") || sign.reason.ends_with("Unknown"))
        };
        let mut count = 0;
        for sign in signs.into_iter().filter(adds) {
            count += usize::from(count < MAX_SIGNS && self.quote(&sign.message, &sign.to_string()));
        }
    }

    /// The command that is most likely to show more.
    fn next_step(&self) -> String {
        let object = self.object;
        let health = &self.facts.health;
        let name = shell_word(object.name());
        let place = namespace_flag(object);
        let crashed =
            health.signs.iter().find_map(|sign| sign.message.strip_prefix("Container ")?.split_once(" ended"));
        let has_finalizers = health.deletion.as_ref().is_some_and(|deletion| !deletion.finalizers.is_empty());
        let describe = format!("`kubectl describe {}`", for_kubectl(object));
        match (object.group(), object.kind(), crashed) {
            _ if has_finalizers => {
                "See why the controller of that finalizer has not removed it. Removing it by hand skips its clean-up."
                    .to_owned()
            }
            ("", "Pod", Some((container, rest))) => {
                let previous = if rest.contains("restarted") { " --previous" } else { "" };
                format!("Read `kubectl logs {name}{place} -c {}{previous}`.", shell_word(container))
            }
            ("", "Pod", None) if self.snapshot.warnings(object).any(|warning| warning.reason == "Unhealthy") => {
                format!("Read `kubectl logs {name}{place}`, and compare the probe with what it serves.")
            }
            ("batch", "Job", _) if self.snapshot.last_failed_pod(object).is_some() => {
                format!("Read `kubectl logs job/{name}{place}`.")
            }
            ("", "ResourceQuota", _) => {
                format!("See what is used with {describe}, and raise the quota or ask for less.")
            }
            ("admissionregistration.k8s.io", ..) => {
                format!(
                    "Start the webhook's server. If that is gone for good, run `kubectl delete {}`.",
                    for_kubectl(object)
                )
            }
            ("apiregistration.k8s.io", ..) => {
                format!(
                    "Start the server behind it. If that is gone for good, run `kubectl delete {}`.",
                    for_kubectl(object)
                )
            }
            _ if self.lacks_status() || health.is_unobserved => {
                format!("Check that the controller of {} runs, and read its log.", object.kind)
            }
            ("", ..) => format!("See {describe}."),
            _ if self
                .quoted
                .iter()
                .flat_map(|it| messages::links(it))
                .any(|link| link.how == How::Message(Claim::NotFound)) =>
            {
                format!(
                    "If what it misses exists by now, its controller may not have tried again yet, or may look in another namespace. See {describe}."
                )
            }
            _ => format!("See {describe}, and the log of its controller."),
        }
    }
}
