//! Compiles the examples in the README and the manual, as doctests. `tests/suites/recipes` runs those of
//! the recipes.

macro_rules! pages {
    ($($name:ident $path:literal)*) => {
        $(#[doc = include_str!(concat!("../../../", $path))] mod $name {})*
    };
}

pages! {
    readme "README.md"
    attribute "lock-macros/src/business_lock.md"
    deployment "docs/deployment.md"
    fencing "docs/fencing.md"
    from_java "docs/from-java.md"
    from_set_nx "docs/from-set-nx.md"
    lockctl "docs/lockctl.md"
    operations "docs/operations.md"
    testing "docs/testing.md"
}
