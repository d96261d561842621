//! A measurement, and the bound that a guarantee sets on it. Speed has no bound.

use serde::{Deserialize, Serialize};

use crate::contender::Contender;
use crate::report;

#[derive(Serialize, Deserialize)]
pub struct Figure {
    what: String,
    /// `None` if there was nothing to measure, as with the cost of a turn that nobody had.
    value: Option<f64>,
    bound: Option<Bound>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

impl Figure {
    pub fn new(what: impl Into<String>, value: f64) -> Self {
        Self { what: what.into(), value: value.is_finite().then_some(value), bound: None }
    }

    pub fn at_least(self, least: f64) -> Self {
        Self { bound: Some(Bound::AtLeast(least)), ..self }
    }

    pub fn at_most(self, most: f64) -> Self {
        Self { bound: Some(Bound::AtMost(most)), ..self }
    }

    fn bound(&self) -> String {
        match self.bound {
            Some(Bound::AtLeast(least)) => format!("at least {least}"),
            Some(Bound::AtMost(0.0)) => "0".to_owned(),
            Some(Bound::AtMost(most)) => format!("at most {most}"),
            None => String::new(),
        }
    }

    fn result(&self) -> String {
        let is_met = match self.bound {
            Some(Bound::AtLeast(least)) => self.value.is_some_and(|value| value >= least),
            Some(Bound::AtMost(most)) => self.value.is_some_and(|value| value <= most),
            None => true,
        };
        let value = self.value.map_or("-".to_owned(), report::figure);
        if is_met { value } else { format!("{value} (FAILED)") }
    }
}

/// A Markdown table. Every column has the same figures.
pub fn print(title: &str, columns: &[(Contender, Vec<Figure>)]) {
    let Some((_, first)) = columns.first() else { return };
    let names: String = columns.iter().map(|(lock, _)| format!(" {} |", lock.name())).collect();
    println!("\n### {title}\n\n| | must be |{names}\n|---|--:|{}", "--:|".repeat(columns.len()));
    for (row, figure) in first.iter().enumerate() {
        let cell = |(_, figures): &(_, Vec<Figure>)| format!(" {} |", figures[row].result());
        let cells: String = columns.iter().map(cell).collect();
        println!("| {} | {} |{cells}", figure.what, figure.bound());
    }
}
