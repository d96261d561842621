//! The code of docs/recipes.md, run as two processes, with each fault at each await.

mod grid;
mod scenarios;
mod stage;

use grid::{Fault, Scenario, concurrently};
use scenarios::{ALL, CRON, PAYMENT};
use stage::{SECOND, Stage, Version};

/// Strikes the cells that `pick` wants, given the places of their stop and fault. Prints the most
/// effects that each fault led to.
fn run_grid(pick: impl Fn(usize, usize) -> bool) {
    let stops = concurrently(&ALL, |scenario| scenario.stops(Version::Written));
    let mut cells = Vec::new();
    for (column, fault) in Fault::ALL.into_iter().enumerate() {
        let rows =
            ALL.iter().zip(&stops).flat_map(|(it, stops)| stops.iter().map(move |stop| (it, stop)));
        let picked = rows.enumerate().filter(|(row, _)| pick(*row, column));
        cells.extend(picked.map(|(_, (scenario, stop))| (scenario, stop, fault)));
    }
    let counts = concurrently(&cells, |(scenario, stop, fault)| {
        scenario.strike(Version::Written, stop, *fault)
    });

    println!("recipe, awaits, effect, the most after {:?}", Fault::ALL);
    for (scenario, stops) in ALL.iter().zip(&stops) {
        assert!(stops.len() >= 3, "{} has only the stops {stops:?}", scenario.name);
        let most = Fault::ALL.map(|fault| {
            let own = cells
                .iter()
                .zip(&counts)
                .filter(|(it, _)| (it.0.name, it.2) == (scenario.name, fault));
            own.filter_map(|(_, count)| *count.as_ref().ok()?)
                .max()
                .map_or("-".into(), |most| most.to_string())
        });
        println!("{}, {}, {}, {}", scenario.name, stops.len(), scenario.effect, most.join(" "));
    }
    let missed = counts.iter().filter(|count| matches!(count, Ok(None))).count();
    println!("{} cells, of which {missed} went past their await without yielding", cells.len());
    let failures: Vec<_> =
        counts.iter().filter_map(|it| Some(format!("{:#}", it.as_ref().err()?))).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(missed * 10 <= cells.len());
}

#[test]
fn each_await_survives_one_fault() {
    run_grid(|stop, fault| stop % Fault::ALL.len() == fault);
}

#[test]
#[ignore = "tests/recipe-grid runs it"]
fn each_await_survives_every_fault() {
    run_grid(|_, _| true);
}

#[test]
fn the_grid_fails_a_weakened_recipe() {
    let cases: [(&Scenario, _, _, _); 4] = [
        (&PAYMENT, "after charge", Fault::HangUp, "a charge has no record"),
        (&PAYMENT, "before charge", Fault::Stall, "a charge has no record"),
        (&PAYMENT, "after record", Fault::Deploy, "another amount got Ok"),
        (&CRON, "before digest", Fault::Kill, "0 of digest"),
    ];
    concurrently(&cases, |(scenario, stop, fault, complaint)| {
        let error = scenario.strike(Version::Weakened, stop, *fault).unwrap_err();
        assert!(format!("{error:#}").contains(complaint), "{error:#}");
    });
}

#[test]
fn a_tick_that_fails_is_run_by_another_replica() {
    let mut stage = Stage::new(Version::Written);
    stage.first.process.say("fail digest");
    stage.first.run_to("before digest", "on_tick").unwrap();
    stage.second.start("on_tick");
    stage.first.go();
    stage.second.answer();
    stage.first.answer();
    stage.first.call("on_tick");
    let journal = stage.world.journal();
    assert_eq!((journal.count("digest"), journal.count_by(SECOND, "digest")), (1, 1));
}

#[test]
fn a_declined_card_keeps_the_seats() {
    let mut stage = Stage::new(Version::Written);
    let check_out = scenarios::reserve(&mut stage).unwrap();
    stage.first.process.say("fail charge");
    assert_eq!(stage.first.call(&check_out), "Failed");
    assert!(stage.second.call("reserve 3 4").starts_with("Busy"));
    assert_eq!(stage.second.call(&check_out), "Ok");
    assert_eq!(stage.first.retry("reserve 3 4"), "SoldOut");
    assert_eq!(stage.world.journal().count("seat"), 3);
}

#[test]
fn a_sale_during_a_fill_is_in_the_next_report() {
    let mut stage = Stage::new(Version::Written);
    stage.first.run_to("after fill", "sales_report").unwrap();
    assert_eq!(stage.second.call("add_sale"), "Ok");
    stage.first.go();
    assert_eq!(stage.first.answer(), "Ok 0");
    assert_eq!(stage.second.call("sales_report"), "Ok 5");
}
