use std::convert::Infallible;
use std::error::Error;
use std::fmt::Display;
use std::panic::catch_unwind;

use anyhow::Context;
use lock_runtime::{LockError, business_lock};

use crate::probe::{Outcome, assert_busy, assert_held, is_held, occupy, pause, run, send};

#[test]
fn opaque() {
    #[business_lock(type = "T", key = id)]
    async fn later(id: u32) -> Outcome<(impl Display, Vec<impl Fn() -> u32>)> {
        Ok((is_held(id), vec![move || id]))
    }

    #[business_lock(type = "T", key = text)]
    fn now(text: &str) -> Outcome<impl Iterator<Item = impl Display> + '_> {
        assert_held(text);
        Ok(text.chars())
    }

    #[business_lock(type = "T", key = id, or_else = |_| false)]
    async fn whole(id: u32) -> impl Display {
        is_held(id)
    }

    #[business_lock(type = "T", key = id, or_else = |_| Box::default())]
    fn in_a_box(id: u32) -> Box<impl Display> {
        Box::new(is_held(id))
    }

    run(async {
        let (held, getters) = later(7).await.unwrap();
        assert_eq!((held.to_string(), getters[0]()), ("true".into(), 7));
        assert_eq!(now("ab").unwrap().count(), 2);
        assert_eq!(whole(1).await.to_string(), "true");
        assert_eq!(in_a_box(1).to_string(), "true");
    });
}

#[test]
fn anyhow_and_boxed_errors() {
    #[business_lock(type = "T", key = text)]
    async fn with_anyhow(text: &str) -> anyhow::Result<u32> {
        anyhow::ensure!(is_held(text));
        text.parse().context("not a number")
    }

    #[business_lock(type = "T", key = text)]
    async fn with_box(text: &str) -> Result<u32, Box<dyn Error + Send + Sync>> {
        let number: u32 = text.parse()?;
        pause().await;
        Ok(number + 1)
    }

    run(async {
        assert_eq!(send(with_anyhow("7")).await.unwrap(), 7);
        assert_eq!(with_anyhow("x").await.unwrap_err().to_string(), "not a number");
        assert_eq!(send(with_box("7")).await.unwrap(), 8);
        let _other = occupy(7);
        assert!(with_anyhow("7").await.unwrap_err().is::<LockError>());
        assert!(with_box("7").await.unwrap_err().is::<LockError>());
    });
}

#[test]
fn borrowed() {
    #[business_lock(type = "T", key = names[0])]
    async fn later(names: &mut [String]) -> Outcome<&mut String> {
        assert_held(&names[0]);
        Ok(&mut names[0])
    }

    #[business_lock(type = "T", key = names[0])]
    fn now(names: &mut Vec<String>) -> Outcome<&mut [String]> {
        assert_held(&names[0]);
        names.push("b".into());
        Ok(names)
    }

    run(async {
        let mut names = vec!["a".to_owned()];
        send(later(&mut names)).await.unwrap().push('!');
        assert_eq!(now(&mut names).unwrap(), ["a!", "b"]);
    });
}

#[test]
fn coerced_and_returned_early() {
    #[business_lock(type = "T", key = id)]
    async fn later(id: u32) -> Outcome<Box<dyn Display + Send>> {
        if id == 1 {
            return Ok(Box::new("one"));
        }
        Ok(Box::new(is_held(id)))
    }

    #[business_lock(type = "T", key = id, or_else = |_| Box::new("busy"))]
    fn now(id: u32) -> Box<dyn Display> {
        if id == 1 {
            return Box::new("one");
        }
        Box::new(is_held(id))
    }

    run(async {
        assert_eq!(send(later(1)).await.unwrap().to_string(), "one");
        assert_eq!(later(2).await.unwrap().to_string(), "true");
        assert_eq!([now(1), now(2)].map(|text| text.to_string()), ["one", "true"]);
        assert!(!is_held(1));
        let _other = occupy(1);
        assert_eq!(now(1).to_string(), "busy");
    });
}

#[test]
fn diverging() {
    #[business_lock(type = "T", key = 1)]
    async fn later() -> Outcome<u32> {
        panic!("held: {}", is_held(1))
    }

    #[business_lock(type = "T", key = 1)]
    fn now() -> Outcome<u32> {
        panic!("held: {}", is_held(1));
    }

    #[business_lock(type = "T", key = 1)]
    #[business_lock(type = "T", key = 2)]
    #[track_caller]
    fn inline() -> Outcome<u32> {
        panic!("held: {}", is_held(1))
    }

    #[business_lock(type = "T", key = 1, or_else = |error| panic!("{error}"))]
    fn never() -> ! {
        panic!("held: {}", is_held(1))
    }

    #[business_lock(type = "T", key = 1, or_else = |error| panic!("{error}"))]
    async fn never_later() -> ! {
        panic!("held: {}", is_held(1))
    }

    #[business_lock(type = "T", key = 1)]
    async fn for_ever() -> Outcome<Infallible> {
        loop {
            pause().await;
        }
    }

    let calls: [fn(); 5] = [
        || drop(run(later())),
        || drop(run(async { now() })),
        || drop(run(async { inline() })),
        || run(async { never() }),
        || run(never_later()),
    ];
    for call in calls {
        let panic = catch_unwind(call).unwrap_err();
        assert_eq!(panic.downcast_ref::<String>().unwrap(), "held: true");
        assert!(!is_held(1));
    }
    let _other = occupy(1);
    assert_busy(&run(for_ever()));
}
