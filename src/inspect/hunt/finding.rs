//! What a finding is: the confirmed hits that have one cause.

use std::{collections::BTreeSet, rc::Rc, time::Duration};

use super::{
    hit::{Hit, written_objects},
    objects::ObjectPattern,
    rule::Case,
    writes::Writes,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// Nothing but a wake ended it.
    Missed,
    /// It ended by itself, this long after the change.
    Late(Duration),
}

/// Whether the rule, while it ran, left nothing for a wake to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Mending {
    #[default]
    NotTried,
    Mended,
    /// Only once the rule also watched what other controllers made of the change.
    MendedByConsequences,
    NotMended,
}

/// One kind that misses the changes of another.
#[derive(Debug)]
pub(crate) struct Finding {
    pub(super) verdict: Verdict,
    pub(super) target: ObjectPattern,
    /// What came of waking it, the first time.
    pub(super) writes: Writes,
    pub(super) hit: Rc<Hit>,
    /// Later hits with the same cause, each with the object that slept.
    pub(super) alike: Vec<(Rc<Hit>, ObjectPattern)>,
    pub(super) mending: Mending,
    /// That of its files and its rule, once it has any.
    pub(super) name: Option<String>,
}

impl Finding {
    pub(super) fn new(verdict: Verdict, target: ObjectPattern, writes: Writes, hit: &Rc<Hit>) -> Self {
        Self { verdict, target, writes, hit: hit.clone(), alike: Vec::new(), mending: Mending::NotTried, name: None }
    }

    pub(super) fn is_missed(&self) -> bool {
        self.verdict == Verdict::Missed
    }

    pub(super) fn hits(&self) -> impl Iterator<Item = (&Rc<Hit>, &ObjectPattern)> {
        [(&self.hit, &self.target)].into_iter().chain(self.alike.iter().map(|(hit, target)| (hit, target)))
    }

    /// What its rule must fire for.
    pub(super) fn cases(&self) -> Vec<Case<'_>> {
        let mut cases: Vec<_> =
            self.hits().map(|(hit, target)| Case { cause: &hit.cause, target, objects: &hit.objects }).collect();
        if self.mending == Mending::MendedByConsequences {
            cases.extend(self.consequences());
        }
        cases
    }

    /// What others than the target wrote after the first hit's change.
    pub(super) fn consequences(&self) -> impl Iterator<Item = Case<'_>> {
        let Hit { consequences, objects, .. } = &*self.hit;
        let of_others = consequences.iter().filter(|cause| cause.key.kind != self.target.group_kind());
        of_others.map(|cause| Case { cause, target: &self.target, objects })
    }

    /// The object that was likelier to have slept, if the target is mere data and has only passed the wake on.
    pub(super) fn passed_over(&self) -> Option<&ObjectPattern> {
        let is_data = self.target.among(&self.hit.objects).all(|(_, object)| object.is_data());
        self.hit.suspects.first().filter(|first| is_data && **first != self.target)
    }

    /// Such as `machine-misses-cluster`.
    pub(super) fn title(&self) -> String {
        format!("{}-misses-{}", self.target.kind, self.hit.experiment.object.kind).to_lowercase()
    }

    fn has_cause_of(&self, other: &Self) -> bool {
        // Two objects of one kind, such as Secrets, may be needed for quite different things.
        let is_of_same_object = self.hits().any(|(hit, _)| hit.experiment.object == other.hit.experiment.object);
        (is_of_same_object || written_objects(&self.writes) == written_objects(&other.writes))
            && self.is_missed() == other.is_missed()
            && self.target.group_kind() == other.target.group_kind()
            && self.hit.cause.key.kind == other.hit.cause.key.kind
    }
}

#[derive(Debug, Default)]
pub(super) struct Findings(pub Vec<Finding>);

impl Findings {
    pub fn with_cause_of(&self, finding: &Finding) -> Option<usize> {
        self.0.iter().position(|known| known.has_cause_of(finding))
    }

    /// Adds a finding, or else its hit to the one that has its cause. Gives either.
    pub fn add(&mut self, finding: Finding) -> &mut Finding {
        let Some(index) = self.with_cause_of(&finding) else { return self.0.push_mut(finding) };
        self.0[index].alike.push((finding.hit, finding.target));
        &mut self.0[index]
    }

    /// The finding that a hit belongs to, if that is plain without a confirmation: the same object has changed, the
    /// same one is the likeliest to have slept, and no other kind was written.
    pub fn explain(&self, hit: &Rc<Hit>) -> Option<Finding> {
        let kinds = |hit: &Hit| written_objects(&hit.writes).iter().map(|it| it.group_kind()).collect::<BTreeSet<_>>();
        let mut confirmed = self.0.iter().filter(|finding| finding.is_missed()).flat_map(Finding::hits);
        let (_, target) = confirmed.find(|(known, target)| {
            known.experiment.object == hit.experiment.object
                && (hit.suspects.first() == Some(target) || known.suspects == hit.suspects)
                && kinds(hit).is_subset(&kinds(known))
        })?;
        Some(Finding::new(Verdict::Missed, target.clone(), hit.writes.clone(), hit))
    }
}
