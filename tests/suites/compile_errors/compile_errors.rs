//! Each mistake gives one error, at the user's own token. `TRYBUILD=overwrite` records them anew.

#[test]
fn mistakes_are_explained() {
    trybuild::TestCases::new().compile_fail("ui/*.rs");
}
