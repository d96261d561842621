//! How the figures for one key change as its contenders grow in number.

use crate::chart::{Panel, svg};
use crate::contender::Contender;
use crate::report::figure;
use crate::turn::{Plan, Series, Turn};
use crate::workload::{CONTENDED, Workload};

pub struct Plot {
    pub name: &'static str,
    pub draw: fn(&Plan) -> String,
}

pub const PLOTS: [Plot; 2] =
    [Plot { name: "wait", draw: wait }, Plot { name: "processes", draw: processes }];

/// One workload at several sizes.
struct Sweep {
    x_title: &'static str,
    columns: Vec<usize>,
    results: Vec<Vec<Series>>,
}

impl Sweep {
    fn measure(
        plan: &Plan,
        x_title: &'static str,
        columns: &[usize],
        workload: impl Fn(usize) -> Workload,
    ) -> Self {
        let plan = Plan { turns: plan.turns.min(3), ..plan.clone() };
        let measure = |&size: &usize| plan.measure(&Workload { title: "plot", ..workload(size) });
        Self { x_title, columns: columns.into(), results: columns.iter().map(measure).collect() }
    }

    /// Prints the panel's figures too.
    fn panel(&self, title: &'static str, of: fn(&Turn) -> f64) -> Panel {
        let sizes: String = self.columns.iter().map(|size| format!(" {size} |")).collect();
        let rule = "--:|".repeat(self.columns.len());
        println!("\n### {title}\n\n| {} |{sizes}\n|---|{rule}", self.x_title);
        let line = |(row, Series { contender, .. }): (usize, &Series)| {
            let values: Vec<_> = self.results.iter().map(|column| column[row].median(of)).collect();
            let cells: String =
                values.iter().map(|&value| format!(" {} |", figure(value))).collect();
            println!("| {} |{cells}", contender.name());
            // A log scale has no place for zero.
            (*contender, values.into_iter().map(|value| value.max(0.01)).collect())
        };
        let lines = self.results[0].iter().enumerate().map(line).collect();
        Panel { title, x_title: self.x_title, columns: self.columns.clone(), lines }
    }
}

fn wait(plan: &Plan) -> String {
    let workload = |tasks| Workload { tasks: tasks / CONTENDED.processes, ..CONTENDED };
    let sweep = Sweep::measure(plan, "tasks, over 4 processes", &[4, 16, 64, 256], workload);
    svg(&[sweep.panel("p99 wait for one key, in ms (lower is better)", |turn| turn.p99)])
}

fn processes(plan: &Plan) -> String {
    // The release would take minutes to serve the largest fleet once.
    let is_shown = |contender: &Contender| *contender == Contender::Ours || contender.is_rslock();
    let contenders = plan.contenders.iter().copied().filter(is_shown).collect();
    let plan = Plan { contenders, ..plan.clone() };
    let workload = |processes| Workload { processes, tasks: 1, ..CONTENDED };
    let sweep = Sweep::measure(&plan, "processes, one task each", &[2, 8, 32, 128, 512], workload);
    svg(&[
        sweep.panel("Calls a second on one key (higher is better)", |turn| turn.per_second),
        sweep.panel("Redis's CPU for each call, in us (lower is better)", |turn| turn.redis_micros),
    ])
}
