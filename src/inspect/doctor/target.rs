//! One object that is asked about: finding it as kubectl would, and explaining it need by need.

use std::{fmt, str::FromStr};

use smol_str::SmolStr;

use super::{
    coverage::Unread,
    judge::{NeedState, WaiterInWait, judge},
    shared_list::Pool,
    snapshot::Snapshot,
    wording::{describe_unseen, how_to_supply, listed, why_unread},
};
use crate::{
    conventions::health::State,
    diagnostic::{
        error::{Error, Result},
        text::{closest, printable},
    },
    model::kind::ObjectKey,
    verify::explain::style::{Branch, Palette},
};

/// `Kind/namespace/name`, or `kind/name` as kubectl takes it.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub kind: String,
    pub namespace: Option<SmolStr>,
    name: SmolStr,
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts: Vec<_> = text.split('/').collect();
        let is_kind = |word: &str| word.starts_with(|c: char| c.is_ascii_alphabetic());
        match parts[..] {
            [kind, name] | [kind, _, name] if is_kind(kind) && !parts.contains(&"") => Ok(Self {
                kind: kind.into(),
                namespace: (parts.len() == 3).then(|| parts[1].into()),
                name: name.into(),
            }),
            _ => Err("write `kind/name` as for kubectl, or `Kind/namespace/name`".to_owned()),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [Some(&*self.kind), self.namespace.as_deref(), Some(&*self.name)];
        f.write_str(&printable(&parts.into_iter().flatten().collect::<Vec<_>>().join("/")))
    }
}

pub(crate) fn find(snapshot: &Snapshot, target: &Target) -> Result<ObjectKey> {
    let kinds = snapshot.kinds.called(&target.kind);
    let Some(kind) = kinds.first() else {
        return Err(Error::new(format!("{target} is no file, and no kind is called `{}`", printable(&target.kind))));
    };
    let namespaces = target.namespace.as_ref().map_or(&snapshot.selection.namespaces[..], std::slice::from_ref);
    let of_kind: Vec<_> =
        snapshot.all_facts().map(|(object, _)| object).filter(|it| kinds.contains(&&it.kind)).collect();
    let is_it = |object: &&ObjectKey| {
        object.name == target.name
            && (namespaces.is_empty() || object.namespace.is_empty() || namespaces.contains(&object.namespace))
    };
    let mut found: Vec<_> = of_kind.iter().copied().filter(is_it).collect();
    found.sort();
    let asked = ObjectKey::new(kind, namespaces.first().cloned().unwrap_or_default(), "");
    match (&found[..], snapshot.coverage.unread(kind, &asked.namespace)) {
        ([only], _) => Ok((*only).clone()),
        ([], Some(unread @ (Unread::Forbidden | Unread::Failed(_)))) => {
            Err(Error::new(format!("cannot look for {target}, since {}", why_unread(&asked, &unread)))
                .help(how_to_supply(&asked, &unread)))
        }
        ([], _) => {
            let name = closest(&target.name, of_kind.iter().map(|object| object.name()));
            let meant = of_kind
                .iter()
                .filter(|object| Some(object.name()) == name)
                .min_by_key(|it| (it.namespace != asked.namespace, **it));
            Err(Error::new(format!("{target} was not found"))
                .maybe_help(meant.map(|meant| format!("did you mean `{meant}`?"))))
        }
        (several, _) => {
            let names = several
                .iter()
                .map(|object| format!("{}/{}/{}", object.kind, object.namespace, object.name).replace("//", "/"));
            Err(Error::new(format!("{target} names several objects"))
                .help(format!("write one of {}", listed(names, 5))))
        }
    }
}

pub(crate) fn explain(snapshot: &mut Snapshot, object: &ObjectKey, palette: Palette) -> String {
    let mut text = format!("{}\n", palette.strong(&object.to_string()));
    text += match snapshot.state(object) {
        State::Failed => "  It has failed.\n",
        State::NotReady => "  It is not ready.\n",
        State::Paused => "  It is paused, or scaled to zero.\n",
        State::Well => "  It says that it is well.\n",
        State::Completed => "  It has completed.\n",
        State::Retired => "  It has ended, or is on its way out.\n",
        State::Silent => "  It says nothing of its health.\n",
    };
    let mut idle = Vec::new();
    for (number, wait) in snapshot.waits.clone().iter().enumerate().filter(|(_, wait)| wait.wakes(&object.kind)) {
        match judge(snapshot, number.into(), object, &mut Pool::default()) {
            Some(pair) => text += &tree(&pair, palette).draw(palette),
            None => idle.push(wait.name.clone()),
        }
    }
    if !idle.is_empty() {
        text += &palette.faint(&format!("  These waits do not apply to it now: {}.", listed(idle.iter(), usize::MAX)));
        text.push('\n');
    }
    text + "\n"
}

fn tree(pair: &WaiterInWait, palette: Palette) -> Branch {
    let needs = pair.wait.needs.iter().zip(&pair.needs).map(|(need, state)| {
        let (mark, words) = match state {
            NeedState::Met => (palette.good("met"), String::new()),
            NeedState::Stale => (palette.warn("met"), ", yet the object still says that it waits for this".to_owned()),
            NeedState::NotYet => (palette.warn("unmet"), ", until a time to come".to_owned()),
            NeedState::Unmet(blockers) if blockers.is_empty() => {
                (palette.bad("unmet"), ": it leads to no object".to_owned())
            }
            NeedState::Unmet(blockers) => {
                let names = blockers.iter().map(|blocker| match blocker.is_absent {
                    true => format!("{}, which is absent", blocker.object),
                    false if blocker.object == pair.waiter => "the object itself".to_owned(),
                    false => blocker.object.to_string(),
                });
                (palette.bad("unmet"), format!(", because of {}", listed(names.collect::<Vec<_>>().iter(), 5)))
            }
            NeedState::Unknown(unseen) => {
                (palette.warn("unknown"), format!(": it needs {}", listed(unseen.iter().map(describe_unseen), 5)))
            }
        };
        Branch::leaf(format!("{} is {mark}{words}", printable(&need.name)))
    });
    Branch { line: format!("What it needs, by the wait {}:", printable(&pair.wait.name)), children: needs.collect() }
}
