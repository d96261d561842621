//! Prints a workload's results as a Markdown table.

use crate::contender::Contender;
use crate::turn::{Results, Series, Turn, quantiles};
use crate::worker::Sample;
use crate::workload::{Pattern, Workload};

/// Three significant digits, or more if they are all before the point.
pub fn figure(value: f64) -> String {
    if value.fract() == 0.0 {
        return value.to_string();
    }
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 4.0) as usize;
    format!("{value:.decimals$}")
}

pub fn print(workload: &Workload, Results { round_trip, series }: &Results) {
    println!("\n### {}\n", workload.title);
    if let Some(round_trip) = round_trip {
        println!("A round trip takes {} ms.\n", figure(round_trip.as_secs_f64() * 1e3));
    }
    match workload.pattern {
        Pattern::Arrivals { .. } => print_added_time(series),
        _ => print_throughput(workload, series),
    }
}

/// Over the calls of all turns. One that failed counts with the time that it took.
fn print_added_time(results: &[Series]) {
    println!(
        "| lock | added to a call, ms: p50 | p99 | p99.9 | failed | client CPU, us/call | Redis CPU, us/call | mean body, ms |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|");
    for series in results {
        let samples = || series.turns.iter().flat_map(|turn| &turn.samples);
        let [p50, p99, p999] = quantiles(samples().map(Sample::added), [500, 990, 999]).map(figure);
        let (calls, failed) = (samples().count(), samples().filter(|it| it.body.is_none()).count());
        let in_bodies = samples().map(Sample::in_body).sum::<u64>() as f64 / 1e6;
        let [client, redis, body] = [
            series.median(|turn| turn.client_micros),
            series.median(|turn| turn.redis_micros),
            in_bodies / (calls - failed) as f64,
        ]
        .map(figure);
        println!(
            "| {} | {p50} | {p99} | {p999} | {failed} of {calls} | {client} | {redis} | {body} |",
            series.contender.name()
        );
    }
}

fn print_throughput(workload: &Workload, results: &[Series]) {
    let has_body = matches!(workload.pattern, Pattern::OneKey(body) if !body.is_zero());
    println!(
        "| lock | calls/s (least-most) | p50 wait, ms | p99 (least-most) | max | client CPU, us/call | Redis CPU, us/call | commands/call |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|");
    for series in results {
        let median = |of: fn(&Turn) -> f64| figure(series.median(of));
        let spread = |of: fn(&Turn) -> f64| {
            let [least, median, most] = series.spread(of).map(figure);
            format!("{median} ({least}-{most})")
        };
        let mut throughput = spread(|turn| turn.per_second);
        if has_body {
            throughput += &format!(", {}% in bodies", median(|turn| turn.in_bodies * 100.0));
        }
        let (p50, p99, max) =
            (median(|turn| turn.p50), spread(|turn| turn.p99), median(|turn| turn.max));
        let (client, redis) = (median(|turn| turn.client_micros), median(|turn| turn.redis_micros));
        let commands = median(|turn| turn.commands);
        println!(
            "| {} | {throughput} | {p50} | {p99} | {max} | {client} | {redis} | {commands} |",
            series.contender.name()
        );
    }

    let series_of = |contender| results.iter().find(|series| series.contender == contender);
    let best_rslock = |merit: fn(&Turn) -> f64| {
        let rslocks = results.iter().filter(|series| series.contender.is_rslock());
        rslocks.max_by(|a, b| a.median(merit).total_cmp(&b.median(merit)))
    };
    let Some(ours) = series_of(Contender::Ours) else { return };
    if let Some(released) = series_of(Contender::Released) {
        println!("\nAgainst the release: {}.", compare(ours, released));
    }
    if let Some((fastest, promptest)) =
        best_rslock(|turn| turn.per_second).zip(best_rslock(|turn| -turn.p99))
    {
        let p99 = figure(promptest.ratio_to(ours, |turn| turn.p99));
        println!(
            "\nAgainst rslock at its best: {}; its p99 wait is {p99}x ours.",
            compare(ours, fastest)
        );
        if let Some(background) = series_of(Contender::Background) {
            println!("\nWith the release in the background: {}.", compare(background, fastest));
        }
    }
}

fn compare(ours: &Series, other: &Series) -> String {
    let ratio = |of: fn(&Turn) -> f64| figure(ours.ratio_to(other, of));
    format!(
        "{}x the calls, at {}x the client's CPU and {}x Redis's for each",
        ratio(|turn| turn.per_second),
        ratio(|turn| turn.client_micros),
        ratio(|turn| turn.redis_micros),
    )
}
