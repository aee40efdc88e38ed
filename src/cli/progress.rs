//! The progress bar of the commands that read files of objects.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
    sync::LazyLock,
    time::Duration,
};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::verify::recording::read;

/// A command that is over sooner than this shows no progress.
const SHOW_AFTER: Duration = Duration::from_millis(500);

/// It is hidden until [`show_if_slow`]. It has no length if one of `paths` is a pipe.
pub(super) fn bar(paths: &[PathBuf]) -> ProgressBar {
    let bytes = paths.iter().map(|path| read::size_of(path)).sum();
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::with_draw_target(bytes, ProgressDrawTarget::hidden()).with_style(style)
}

pub(super) fn show_if_slow(bar: &ProgressBar) {
    static IS_TERMINAL: LazyLock<bool> = LazyLock::new(|| io::stderr().is_terminal());
    if *IS_TERMINAL && bar.is_hidden() && bar.length().is_some_and(|bytes| bytes > 0) && bar.elapsed() > SHOW_AFTER {
        bar.set_draw_target(ProgressDrawTarget::stderr());
    }
}
