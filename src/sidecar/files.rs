//! The rule files, and noticing that they have changed.
//!
//! Their contents are polled, which sees an edit, a rename and a ConfigMap's swap of symlinks alike.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use tokio::time::sleep;

use crate::{
    diagnostic::error::Result,
    input::files::{MAX_FILE_BYTES, files_under, is_rules_name, read_file},
    rules::Rules,
    value::digest,
};

const POLL: Duration = Duration::from_secs(1);
/// A file that is being written may be valid without being whole, so a change must last this long.
const SETTLE: Duration = Duration::from_millis(200);

type Load = dyn Fn(Option<&Path>) -> Result<Rules> + Send + Sync;

pub(crate) struct RuleFiles {
    /// There is none if all the rules are in packs.
    path: Option<PathBuf>,
    load: Box<Load>,
    /// Of the contents that were last loaded.
    loaded: u64,
    #[cfg(unix)]
    hangups: tokio::signal::unix::Signal,
}

impl RuleFiles {
    /// From now on SIGHUP no longer ends the process.
    pub fn new(
        path: Option<&Path>,
        load: impl Fn(Option<&Path>) -> Result<Rules> + Send + Sync + 'static,
    ) -> Result<Self> {
        Ok(Self {
            path: path.map(Path::to_owned),
            load: Box::new(load),
            loaded: 0,
            #[cfg(unix)]
            hangups: tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup())
                .map_err(|cause| crate::Error::new(format!("cannot listen for signals: {cause}")))?,
        })
    }

    pub fn load(&mut self) -> Result<Rules> {
        // Before the load, so that an edit during it is noticed.
        self.loaded = self.path.as_deref().map_or(0, contents);
        (self.load)(self.path.as_deref())
    }

    /// Waits for SIGHUP, or for contents other than those last loaded.
    pub(super) async fn changed(&mut self) {
        // A pipe can be read only once.
        let can_change = |path: &&Path| !path.exists() || path.is_file() || path.is_dir();
        let Some(path) = self.path.as_deref().filter(can_change) else { return std::future::pending().await };
        let loaded = self.loaded;
        let edited = async {
            let mut last = loaded;
            loop {
                sleep(if last == loaded { POLL } else { SETTLE }).await;
                if std::mem::replace(&mut last, contents(path)) == last && last != loaded {
                    break;
                }
            }
        };
        #[cfg(unix)]
        tokio::select! {
            () = edited => {}
            _ = self.hangups.recv() => {}
        }
        #[cfg(not(unix))]
        edited.await;
    }
}

/// A digest of what can be read. What cannot is for the load to report.
fn contents(path: &Path) -> u64 {
    let files = files_under(path, is_rules_name).unwrap_or_default();
    let read = |file: &PathBuf| read_file(file, MAX_FILE_BYTES).ok().map(|source| digest(&source.text));
    digest(files.iter().filter(|file| file.is_file()).map(|file| (file, read(file))).collect::<Vec<_>>())
}
