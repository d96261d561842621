use std::fmt::Display;

use axum::Json;
use axum::extract::Path;
use lock_runtime::{LockType, MutexElement, business_lock};

use crate::probe::{Outcome, assert_held, holders, is_held, locks, run};

struct User {
    emp_code: String,
    age: u8,
}

fn user() -> User {
    User { emp_code: "E1001".into(), age: 40 }
}

#[test]
fn the_body_can_use_the_field_that_is_the_key() {
    #[business_lock(type = "UUMS_USER_CODE", key = entity.emp_code, timeout = 0)]
    async fn reset_password(entity: User) -> Outcome<String> {
        let mutex = MutexElement::new(LockType::new("UUMS_USER_CODE"), "E1001");
        assert_eq!(holders(&locks(), &mutex).len(), 1);
        Ok(entity.emp_code)
    }

    assert_eq!(run(reset_password(user())).unwrap(), "E1001");
}

#[test]
fn destructured() {
    #[business_lock(type = "T", key = (id, body.emp_code))]
    async fn extractors(Path(id): Path<u32>, Json(body): Json<User>) -> Outcome<String> {
        assert_held(format!("{id}:E1001"));
        Ok(body.emp_code)
    }

    #[business_lock(type = "T", key = emp_code)]
    fn fields(User { mut emp_code, .. }: User, [first, .., last]: [u8; 3]) -> Outcome<String> {
        assert_held(&emp_code);
        emp_code.push(char::from(first + last));
        Ok(emp_code)
    }

    #[business_lock(type = "T", key = age)]
    async fn borrowed(&User { age, .. }: &User, (_, step): (u8, u8)) -> Outcome<u8> {
        assert_held(age);
        Ok(age + step)
    }

    run(async {
        assert_eq!(extractors(Path(7), Json(user())).await.unwrap(), "E1001");
        assert_eq!(fields(user(), [60, 0, 5]).unwrap(), "E1001A");
        assert_eq!(borrowed(&user(), (0, 2)).await.unwrap(), 42);
    });
}

#[test]
fn mutable_unnamed_and_conditional() {
    #[business_lock(type = "T", key = r#ref)]
    async fn later(
        mut r#ref: u32,
        _: String,
        _unused: String,
        (): (),
        #[cfg(false)] absent: Absent,
        #[cfg(false)] _: Absent,
        #[cfg(test)] present: u32,
    ) -> Outcome<u32> {
        assert_held(r#ref);
        r#ref += present;
        Ok(r#ref)
    }

    #[business_lock(type = "T", key = id)]
    fn now(mut id: u32, _: String, _unused: u8, #[cfg(false)] absent: Absent) -> Outcome<u32> {
        assert_held(id);
        id += 1;
        Ok(id)
    }

    #[business_lock(type = "T", key = id)]
    #[track_caller]
    fn inline(mut id: u32, _: String, _unused: u8, #[cfg(false)] absent: Absent) -> Outcome<u32> {
        assert_held(id);
        id += 1;
        Ok(id)
    }

    run(async {
        assert_eq!(later(1, String::new(), String::new(), (), 2).await.unwrap(), 3);
        assert_eq!(now(1, String::new(), 0).unwrap(), 2);
        assert_eq!(inline(1, String::new(), 0).unwrap(), 2);
    });
}

#[test]
fn used_only_by_the_attribute() {
    #[business_lock(type = "T", key = name, desc = reason)]
    fn touch(name: String, reason: &str) -> Outcome<bool> {
        Ok(is_held("a"))
    }

    assert!(run(async { touch("a".into(), "a test") }).unwrap());
}

#[test]
fn generic() {
    #[business_lock(type = "T", key = key)]
    async fn pick<'a, K, V, const N: usize>(key: &K, values: &'a [V; N]) -> Outcome<&'a V>
    where
        K: Display + ?Sized,
    {
        assert_held(key);
        Ok(&values[N - 1])
    }

    #[business_lock(type = "T", key = key)]
    fn apply<T, E: From<lock_runtime::LockError>>(
        key: impl Display,
        mut work: impl FnMut() -> Result<T, E>,
    ) -> Result<T, E> {
        assert_held(key);
        work()
    }

    run(async {
        assert_eq!(pick("a", &[1, 2]).await.unwrap(), &2);
        assert_eq!(pick(&7 as &dyn Display, &["x"]).await.unwrap(), &"x");
        assert!(apply('k', || anyhow::Ok(is_held('k'))).unwrap());
    });
}
