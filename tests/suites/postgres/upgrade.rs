//! A rolling deploy from the last release, and finding a wrong schema when a program starts.

use lock_harness::Postgres;
use lock_runtime::Lease;
use lock_runtime::postgres::{self, SCHEMA, fence};
use lock_tests::key;
use sqlx::{AssertSqlSafe, PgPool};

use crate::support::{Session, holder, message};

const RELEASED_SCHEMA: &str = include_str!("released_schema.sql");
const MANUAL: &str = include_str!("../../../docs/fencing.md");

const GRANTS: &str = "GRANT USAGE ON SCHEMA business_lock TO app;
                      GRANT EXECUTE ON PROCEDURE business_lock.fence TO app";

/// What the last release sends for an exclusive lease on `T:a`.
fn released_fence(lease: &Lease) -> String {
    format!(
        "SET TRANSACTION NOT DEFERRABLE; SAVEPOINT business_lock; RELEASE business_lock; \
         CALL business_lock.fence('{{543a61}}', '{{{}}}', '{{exclusive}}', 30000);",
        lease.fence()
    )
}

/// With sessions of the role that migrates, which is no superuser, and of a service's role.
async fn server() -> (Postgres, Session, Session) {
    let server = Postgres::start();
    server.run("CREATE ROLE app LOGIN; CREATE ROLE migrator LOGIN");
    server.run("GRANT CREATE ON DATABASE postgres TO migrator");
    let owner = Session::open(&server.url_for("migrator")).await;
    let app = Session::open(&server.url_for("app")).await;
    (server, owner, app)
}

#[tokio::test]
async fn old_and_new_programs_refuse_each_other_on_the_same_rows_with_the_old_grants() {
    let (server, owner, app) = server().await;
    owner.run(&format!("{RELEASED_SCHEMA} {GRANTS}")).await;
    let mut last = holder(&key("a")).await;
    assert!(app.admits_sql(&released_fence(&last)).await);

    // An old replica that restarts runs its own schema again.
    for schema in [SCHEMA, RELEASED_SCHEMA, SCHEMA] {
        owner.run(schema).await;
        let (new, old) = (holder(&key("a")).await, holder(&key("a")).await);
        assert!(app.admits(&new).await && !app.admits_sql(&released_fence(&last)).await);
        assert!(app.admits_sql(&released_fence(&old)).await && !app.admits(&new).await);
        last = old;
    }
    assert_eq!(server.run("SELECT count(*) FROM business_lock.fences"), "1");
}

#[tokio::test]
async fn a_second_role_may_run_a_current_schema_and_is_told_who_can_update_an_old_one() {
    let (_server, owner, app) = server().await;
    owner.run(RELEASED_SCHEMA).await;
    let error = app.batch_execute(SCHEMA).await.unwrap_err();
    assert!(message(&error).contains("only its owner migrator can update it"), "{error:?}");

    owner.run(SCHEMA).await;
    app.run(SCHEMA).await;
    let guard = holder(&key("a")).await;
    assert!(app.transact(&fence(&guard)).await.is_err(), "running it gave a right");
    owner.run(GRANTS).await;
    app.run(SCHEMA).await;
    assert!(app.admits(&guard).await);
}

async fn check_fence(pool: &PgPool) -> sqlx::Result<()> {
    let mut tx = pool.begin().await?;
    sqlx::raw_sql(AssertSqlSafe(postgres::fence_all([]))).execute(&mut *tx).await?;
    tx.rollback().await
}

#[tokio::test]
async fn a_fence_with_no_lease_finds_each_fault_in_the_manuals_words() {
    let (server, owner, _) = server().await;
    let pool = PgPool::connect(&server.url_for("app")).await.unwrap();
    let (usage, execute) = GRANTS.split_once(';').unwrap();
    for (words, next_step) in [
        (r#"schema "business_lock" does not exist"#, RELEASED_SCHEMA),
        ("permission denied", usage),
        ("function business_lock.fence_v2", SCHEMA),
        ("permission denied", execute),
    ] {
        let error = check_fence(&pool).await.unwrap_err().to_string();
        assert!(error.contains(words) && MANUAL.contains(words), "{words}: {error}");
        owner.run(next_step).await;
    }
    check_fence(&pool).await.unwrap();
}
