//! Draws p99 wait against the number of contenders for one key, as SVG.

use crate::turn::Plan;
use crate::workload::{CONTENDED, Workload};

const TASKS: [usize; 4] = [1, 4, 16, 64];
const COLOURS: [&str; 6] = ["#0072b2", "#d55e00", "#e69f00", "#009e73", "#56b4e9", "#777777"];

fn x(column: usize) -> usize {
    80 + 140 * column
}

fn y(millis: f64) -> f64 {
    300.0 - 50.0 * (millis.log10() + 1.0)
}

fn label(x: usize, y: f64, anchor: &str, text: &str) -> String {
    format!(r#"<text x="{x}" y="{y:.0}" text-anchor="{anchor}">{text}</text>"#)
}

pub fn draw(plan: &Plan) -> String {
    let plan = Plan { turns: plan.turns.min(3), ..plan.clone() };
    let columns = TASKS.map(|tasks| plan.measure(&Workload { title: "plot", tasks, ..CONTENDED }));

    let mut parts = vec![
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 360" font-family="sans-serif" font-size="13">"#.to_owned(),
        r#"<rect width="720" height="360" fill="white"/>"#.to_owned(),
        label(290, 24.0, "middle", "p99 wait for one key, empty body (log scale; lower is better)"),
        label(290, 346.0, "middle", "contending tasks, over 4 processes"),
    ];
    for (millis, text) in [
        (0.1, "0.1 ms"),
        (1.0, "1 ms"),
        (10.0, "10 ms"),
        (100.0, "100 ms"),
        (1e3, "1 s"),
        (1e4, "10 s"),
    ] {
        parts.push(format!(r##"<path d="M80 {:.0}H500" stroke="#ddd"/>"##, y(millis)));
        parts.push(label(70, y(millis) + 4.0, "end", text));
    }
    for (column, tasks) in TASKS.into_iter().enumerate() {
        parts.push(label(x(column), 324.0, "middle", &(tasks * CONTENDED.processes).to_string()));
    }
    for (row, (contender, colour)) in plan.contenders.iter().zip(COLOURS).enumerate() {
        let point = |column: usize| {
            format!("{},{:.1}", x(column), y(columns[column][row].median(|turn| turn.p99)))
        };
        let (points, key) =
            ((0..TASKS.len()).map(point).collect::<Vec<_>>().join(" "), 60 + 24 * row);
        parts.push(format!(r#"<path d="M{points} M520,{key}h24" fill="none" stroke="{colour}" stroke-width="2.5"/>"#));
        parts.push(label(552, key as f64 + 4.0, "start", contender.name()));
    }
    parts.join("\n") + "\n</svg>\n"
}
