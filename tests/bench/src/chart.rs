//! Line charts on a log scale, as SVG.

use crate::contender::Contender;

/// In the order of [`Contender::ALL`].
const COLOURS: [&str; Contender::ALL.len()] = [
    "#0072b2", "#332288", "#cc79a7", "#d55e00", "#e69f00", "#009e73", "#56b4e9", "#777777",
    "#000000",
];

const PANEL_HEIGHT: usize = 340;
const LEFT: f64 = 80.0;
const WIDTH: f64 = 420.0;
const BOTTOM: f64 = 285.0;
const HEIGHT: f64 = 240.0;

pub struct Panel {
    pub title: &'static str,
    pub x_title: &'static str,
    /// Evenly spaced.
    pub columns: Vec<usize>,
    /// A positive value for each column.
    pub lines: Vec<(Contender, Vec<f64>)>,
}

fn label(x: f64, y: f64, anchor: &str, text: impl std::fmt::Display) -> String {
    format!(r#"<text x="{x:.0}" y="{y:.0}" text-anchor="{anchor}">{text}</text>"#)
}

impl Panel {
    fn draw(&self) -> String {
        let powers = || self.lines.iter().flat_map(|(_, values)| values).map(|value| value.log10());
        let lowest = powers().fold(f64::MAX, f64::min).floor();
        let highest = powers().fold(lowest + 1.0, f64::max).ceil();
        let x = |column: usize| LEFT + WIDTH * column as f64 / (self.columns.len() - 1) as f64;
        let y = |power: f64| BOTTOM - HEIGHT * (power - lowest) / (highest - lowest);

        let mut parts = vec![
            label(LEFT + WIDTH / 2.0, 24.0, "middle", self.title),
            label(LEFT + WIDTH / 2.0, BOTTOM + 44.0, "middle", self.x_title),
        ];
        for power in lowest as i32..=highest as i32 {
            let height = y(power.into());
            parts.push(format!(r##"<path d="M{LEFT} {height:.0}h{WIDTH}" stroke="#ddd"/>"##));
            parts.push(label(LEFT - 10.0, height + 4.0, "end", 10_f64.powi(power)));
        }
        for (column, number) in self.columns.iter().enumerate() {
            parts.push(label(x(column), BOTTOM + 22.0, "middle", number));
        }
        for (row, (contender, values)) in self.lines.iter().enumerate() {
            let point = |(column, value): (usize, &f64)| {
                format!("{:.0},{:.1} ", x(column), y(value.log10()))
            };
            let points: String = values.iter().enumerate().map(point).collect();
            let (colour, key) = (COLOURS[*contender as usize], 60.0 + 24.0 * row as f64);
            parts.push(format!(
                r#"<path d="M{points}M520,{key}h24" fill="none" stroke="{colour}" stroke-width="2.5"/>"#
            ));
            parts.push(label(552.0, key + 4.0, "start", contender.name()));
        }
        parts.join("\n")
    }
}

/// One below the other.
pub fn svg(panels: &[Panel]) -> String {
    let height = PANEL_HEIGHT * panels.len();
    let place = |(index, panel): (usize, &Panel)| {
        format!("<g transform=\"translate(0 {})\">\n{}\n</g>\n", PANEL_HEIGHT * index, panel.draw())
    };
    let panels: String = panels.iter().enumerate().map(place).collect();
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 {height}" font-family="sans-serif" font-size="13">
<rect width="720" height="{height}" fill="white"/>
{panels}</svg>
"#
    )
}
