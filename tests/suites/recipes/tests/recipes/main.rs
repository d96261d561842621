//! The code of docs/recipes.md, run as two processes, with each fault at each await.

mod exports;
mod grid;
mod scenarios;
mod stage;

use grid::{Fault, Scenario, concurrently};
use lock_recipes::Version;
use scenarios::{ALL, CHECK_OUT, CRON, PAYMENT, RESERVE, RESERVE_AS_RIVAL, SHORT_STOCK, STOCK};
use stage::{SECOND, Stage};

/// Strikes the cells that `pick` wants, given the places of their stop and fault. Prints the most
/// effects that each fault led to.
fn run_grid(pick: impl Fn(usize, usize) -> bool) {
    let stops = concurrently(&ALL, Scenario::stops);
    let mut cells = Vec::new();
    for (column, fault) in Fault::ALL.into_iter().enumerate() {
        let rows =
            ALL.iter().zip(&stops).flat_map(|(it, stops)| stops.iter().map(move |stop| (it, stop)));
        let picked = rows
            .enumerate()
            .filter(|(row, (scenario, _))| scenario.faults.contains(&fault) && pick(*row, column));
        cells.extend(picked.map(|(_, (scenario, stop))| (scenario, stop, fault)));
    }
    let counts = concurrently(&cells, |(scenario, stop, fault)| scenario.strike(stop, *fault));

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
#[ignore = "tests/scripts/recipe-grid runs it"]
fn each_await_survives_every_fault() {
    run_grid(|_, _| true);
}

#[test]
fn the_grid_fails_a_weakened_recipe() {
    let cases = [
        (PAYMENT, "after charge", Fault::HangUp, "a charge has no record"),
        (PAYMENT, "before charge", Fault::Stall, "a charge has no record"),
        (PAYMENT, "after record", Fault::Deploy, "another amount got Ok"),
        (STOCK, "after sale", Fault::HangUp, "the retry got SoldOut"),
        (RESERVE, "after read", Fault::Deploy, "the retry got Busy"),
        (CHECK_OUT, "after sale", Fault::Freeze, "the retry got Lost"),
        (CRON, "before digest", Fault::Kill, "0 of digest"),
    ];
    concurrently(&cases, |(scenario, stop, fault, complaint)| {
        let weakened = Scenario { version: Version::Weakened, ..*scenario };
        let error = weakened.strike(stop, *fault).expect_err(complaint);
        assert!(format!("{error:#}").contains(complaint), "{error:#}");
    });
}

#[test]
fn the_grid_fails_the_short_stock_recipe_with_no_cancel_delay() {
    let hang_up =
        |version| Scenario { version, ..SHORT_STOCK }.strike("before sale", Fault::HangUp);
    assert_eq!(hang_up(Version::Short).unwrap(), Some(1));
    // On a busy machine the write can land before the rival has read.
    let error = (0..10).find_map(|_| hang_up(Version::ShortWithNoDelay).err()).unwrap();
    assert!(format!("{error:#}").contains("sold 2 times"), "{error:#}");
}

#[test]
fn a_tick_that_fails_is_run_by_another_replica() {
    let mut stage = Stage::new(Version::Written);
    stage.first.process.say("fail digest");
    stage.first.run_to("before digest", "send_digest").unwrap();
    stage.second.start("send_digest");
    stage.first.go();
    stage.second.answer();
    stage.first.answer();
    stage.first.call("send_digest");
    let journal = stage.world.journal();
    assert_eq!((journal.count("digest"), journal.count_by(SECOND, "digest")), (1, 1));
}

#[test]
fn a_declined_card_keeps_the_seats() {
    let mut stage = Stage::new(Version::Written);
    let check_out = scenarios::reserve(&mut stage).unwrap();
    stage.first.process.say("fail charge");
    assert_eq!(stage.first.call(&check_out), "Failed");
    assert!(stage.second.call(RESERVE_AS_RIVAL).starts_with("Busy"));
    assert!(stage.second.call(&check_out).starts_with("Ok"));
    assert_eq!(stage.first.retry(RESERVE_AS_RIVAL), "SoldOut");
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
