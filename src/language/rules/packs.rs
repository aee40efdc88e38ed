//! Packs: files of waits that are compiled in, and chosen by name.

use crate::diagnostic::{
    error::{Error, Result},
    text::did_you_mean,
};

/// Starts the name of a pack's source, which messages show in place of a path.
pub(super) const FOLDER: &str = "<pack>/";

pub(crate) struct Pack {
    pub name: &'static str,
    pub text: &'static str,
}

pub(crate) const PACKS: [Pack; 3] = [
    Pack { name: "capi", text: include_str!("../../../predicates/packs/capi.yaml") },
    Pack { name: "flux", text: include_str!("../../../predicates/packs/flux.yaml") },
    Pack { name: "k8s", text: include_str!("../../../predicates/packs/k8s.yaml") },
];

impl Pack {
    pub fn named(name: &str) -> Result<&'static Self> {
        PACKS.iter().find(|pack| pack.name == name).ok_or_else(|| {
            let names = PACKS.map(|pack| pack.name);
            let help = did_you_mean(name, names).unwrap_or_else(|| format!("the packs are {}", names.join(", ")));
            Error::new(format!("there is no pack named `{name}`")).help(help)
        })
    }

    /// Its first line, which is a comment.
    #[cfg(feature = "cli")]
    pub fn description(&self) -> &'static str {
        self.text.lines().next().unwrap_or_default().trim_start_matches("# ")
    }
}
