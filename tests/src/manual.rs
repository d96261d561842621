//! Compiles the examples in the README and the manual, as doctests.

macro_rules! pages {
    ($($name:ident $path:literal)*) => {
        $(#[doc = include_str!(concat!("../../", $path))] mod $name {})*
    };
}

pages! {
    readme "README.md"
    choosing "docs/choosing.md"
    deployment "docs/deployment.md"
    from_java "docs/from-java.md"
    jobs "docs/jobs.md"
    lockctl "docs/lockctl.md"
    operations "docs/operations.md"
    testing "docs/testing.md"
}
