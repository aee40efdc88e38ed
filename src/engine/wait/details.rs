//! What is noted beside an evaluation when a person will read it. The engine's own evaluations note nothing.

use crate::{
    engine::{mapper::eval::StepTrace, status::NeedStatus},
    model::{cluster::Remote, kind::ObjectKey},
};

pub(super) struct Details<'a> {
    pub needs: Vec<NeedStatus>,
    pub steps: Vec<StepTrace>,
    /// Says which kinds are forbidden or missing from the input, where no watch can.
    pub can_read: &'a dyn Fn(&ObjectKey, Option<&Remote>) -> bool,
    /// It takes in the objects that a comparison with the waiter rules out.
    pub is_exhaustive: bool,
}
