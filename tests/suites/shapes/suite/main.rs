//! The attribute on every shape of function. One package per edition builds this same source, and
//! a warning or a pedantic lint that the expansion causes is a failure.

#![deny(warnings, clippy::pedantic)]

mod arguments;
mod drop_order;
mod futures;
mod neighbours;
mod options;
mod probe;
mod receivers;
mod remember;
mod results;
mod surroundings;
mod traits;
