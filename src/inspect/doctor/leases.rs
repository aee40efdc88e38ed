//! The Leases by which controllers show that they run.

use jiff::{SignedDuration, Timestamp};
use smol_str::SmolStr;

use crate::{
    conventions::health::{number, time},
    model::{group_kind::GroupKind, value::Value},
};

/// The kinds of a dump are not all read at one moment, and clocks differ.
const SLACK_SECONDS: i64 = 10;

pub(super) fn kind() -> GroupKind {
    GroupKind::new("coordination.k8s.io", "Lease")
}

pub(super) struct Lease {
    /// By custom it starts with the name of a Pod. It is empty once the Lease has been given up.
    pub holder: SmolStr,
    pub renewed: Timestamp,
    seconds: i64,
}

impl Lease {
    pub fn of(object: &Value) -> Option<Self> {
        let spec = object.field("spec");
        Some(Self {
            holder: spec.field("holderIdentity").as_str().into(),
            renewed: time(spec.field("renewTime"))?,
            seconds: number(spec.field("leaseDurationSeconds"))?,
        })
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        now.duration_since(self.renewed) > SignedDuration::from_secs(self.seconds.saturating_add(SLACK_SECONDS))
    }
}
