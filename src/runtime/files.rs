//! The rule files, and noticing that they have changed.
//!
//! Their contents are polled, which sees an edit, a rename and a ConfigMap's swap of symlinks alike.

use std::{path::PathBuf, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use tokio::time::sleep;

use crate::{
    diagnostic::error::Result,
    input::files::{MAX_FILE_BYTES, files_under, is_rules_name, read_file},
    language::rules::Rules,
    model::value::digest,
};

const POLL: Duration = Duration::from_secs(1);
/// A file that is being written may be valid without being whole, so a change must last this long.
const SETTLE: Duration = Duration::from_millis(200);

type Load = dyn Fn() -> Result<Rules> + Send + Sync;

pub(crate) struct RuleFiles {
    /// There is none if all the rules are in packs.
    paths: Vec<PathBuf>,
    load: Box<Load>,
    /// Of the contents that were last loaded.
    loaded: u64,
    /// Each item asks for a reload at once.
    pub requests: BoxStream<'static, ()>,
}

impl RuleFiles {
    pub fn new(paths: Vec<PathBuf>, load: impl Fn() -> Result<Rules> + Send + Sync + 'static) -> Self {
        Self { paths, load: Box::new(load), loaded: 0, requests: futures::stream::pending().boxed() }
    }

    pub fn load(&mut self) -> Result<Rules> {
        // Before the load, so that an edit during it is noticed.
        self.loaded = contents(&self.paths);
        (self.load)()
    }

    /// Waits for a request, or for contents other than those last loaded.
    pub(super) async fn changed(&mut self) {
        // A pipe can be read only once.
        let can_change = |path: &PathBuf| !path.exists() || path.is_file() || path.is_dir();
        if self.paths.is_empty() || !self.paths.iter().all(can_change) {
            return std::future::pending().await;
        }
        let paths = &self.paths;
        let loaded = self.loaded;
        let edited = async {
            let mut last = loaded;
            loop {
                sleep(if last == loaded { POLL } else { SETTLE }).await;
                if std::mem::replace(&mut last, contents(paths)) == last && last != loaded {
                    break;
                }
            }
        };
        tokio::select! {
            () = edited => {}
            Some(()) = self.requests.next() => {}
        }
    }
}

/// A digest of what can be read. What cannot is for the load to report.
fn contents(paths: &[PathBuf]) -> u64 {
    let files = paths.iter().flat_map(|path| files_under(path, is_rules_name).unwrap_or_default()).collect::<Vec<_>>();
    let read = |file: &PathBuf| read_file(file, MAX_FILE_BYTES).ok().map(|source| digest(&source.text));
    digest(files.iter().filter(|file| file.is_file()).map(|file| (file, read(file))).collect::<Vec<_>>())
}
