//! `--target`: one object, need by need.

use super::{
    detail::{describe_unseen, listed},
    judge::{NeedState, WaiterInWait, judge},
    shared_list::Pool,
    snapshot::Snapshot,
};
use crate::{
    diagnostic::{
        error::{Error, Result},
        text::printable,
    },
    model::{
        kind::ObjectKey,
        pattern::{AMBIGUITY_HELP, KeyPattern},
    },
    verify::explain::style::{Branch, Palette},
};

pub(crate) fn find(snapshot: &Snapshot, pattern: &KeyPattern) -> Result<ObjectKey> {
    let objects = || snapshot.all_facts().map(|(object, _)| object);
    match objects().filter(|object| pattern.matches(object)).collect::<Vec<_>>()[..] {
        [only] => Ok(only.clone()),
        [] => Err(Error::new(format!("{pattern} is not among the objects that the waits read"))
            .maybe_help(pattern.nearest(objects().cloned()).map(|meant| format!("did you mean `{meant}`?")))),
        _ => Err(Error::new(format!("{pattern} names objects of several groups")).help(AMBIGUITY_HELP)),
    }
}

pub(crate) fn explain(snapshot: &mut Snapshot, object: &ObjectKey, palette: Palette) -> String {
    let mut text = format!("{}\n", palette.strong(&object.to_string()));
    let mut idle = Vec::new();
    for (number, wait) in snapshot.waits.clone().iter().enumerate().filter(|(_, wait)| wait.wakes(&object.kind)) {
        match judge(snapshot, number.into(), object, &mut Pool::default()) {
            Some(pair) => text += &tree(&pair, palette).draw(palette),
            None => idle.push(wait.name.clone()),
        }
    }
    if !idle.is_empty() {
        text += &palette.faint(&format!("  It has no work to do in {}.", listed(idle.iter(), usize::MAX)));
        text.push('\n');
    } else if text.lines().count() == 1 {
        text += "  No wait has it for its waiter.\n";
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
    Branch { line: format!("wait {}", printable(&pair.wait.name)), children: needs.collect() }
}
