//! `cargo run --example reposts`
//!
//! Plain threads and sync functions add 200 reposts and 200 comments to one post, and none is lost.

use std::process::ExitCode;
use std::thread;

use anyhow::Result;
use lock_examples::Database;
use lock_runtime::business_lock;
use rusqlite::Connection;

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS posts (
        id INTEGER PRIMARY KEY, reposts INTEGER NOT NULL, comments INTEGER NOT NULL
    );
    INSERT OR IGNORE INTO posts VALUES (1, 0, 0);
";
const POST: i64 = 1;

/// Saved whole, as many ORMs do, so a comment could undo a repost as well as another comment.
struct Post {
    id: i64,
    reposts: i64,
    comments: i64,
}

impl Post {
    fn load(db: &Connection, id: i64) -> Result<Self> {
        let sql = "SELECT reposts, comments FROM posts WHERE id = ?";
        let (reposts, comments) = db.query_one(sql, [id], |row| row.try_into())?;
        Ok(Self { id, reposts, comments })
    }

    fn save(&self, db: &Connection) -> Result<()> {
        let sql = "UPDATE posts SET reposts = ?, comments = ? WHERE id = ?";
        db.execute(sql, [self.reposts, self.comments, self.id])?;
        Ok(())
    }
}

#[business_lock(type = "POST", key = post_id, timeout = "30s")]
fn repost(db: &Connection, post_id: i64) -> Result<()> {
    let mut post = Post::load(db, post_id)?;
    post.reposts += 1;
    post.save(db)
}

#[business_lock(type = "POST", key = post_id, timeout = "30s")]
fn comment(db: &Connection, post_id: i64) -> Result<()> {
    let mut post = Post::load(db, post_id)?;
    post.comments += 1;
    post.save(db)
}

fn go_viral(database: &Database) -> Result<()> {
    let show = |when| {
        let Post { reposts, comments, .. } = database.with(|db| Post::load(db, POST))?;
        println!("{when}: {reposts} reposts, {comments} comments");
        anyhow::Ok(())
    };
    show("Before")?;
    println!("8 threads add 200 of each.");
    thread::scope(|scope| {
        let threads =
            [repost, comment, repost, comment, repost, comment, repost, comment].map(|act| {
                scope.spawn(move || database.with(|db| (0..50).try_for_each(|_| act(db, POST))))
            });
        threads.into_iter().try_for_each(|thread| thread.join().expect("no thread panics"))
    })?;
    show("After")
}

// Only the set-up and Ctrl-C use tokio. The locked functions need no runtime.
#[tokio::main]
async fn main() -> ExitCode {
    lock_examples::run(async |locks| {
        let database = Database::open("reposts.db", SCHEMA)?;
        tokio::spawn(lock_examples::shut_down_on_signal(locks.clone()));
        tokio::task::spawn_blocking(move || go_viral(&database)).await?
    })
    .await
}
