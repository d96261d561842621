//! Stands in for the metrics when their feature is off.

use crate::model::Text;

pub(crate) struct CallMeter;

impl CallMeter {
    pub fn start(_: &Text) -> Self {
        Self
    }

    pub fn finish(self, _: &'static str) {}
}

pub fn cut_short(_: &Text) {}

pub fn unstored(_: &Text) {}

pub fn grace() {}
