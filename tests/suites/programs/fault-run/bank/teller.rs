//! A process that makes transfers. It writes back balances that it read earlier, so any overlap
//! of two holders that reaches the database loses money.
//!
//! It prints `paid <id>` or `failed <reason>` for each. Told a [`Point`], it prints `stopped` when
//! it next gets there, and waits for a line. An empty line ends it.

use std::cell::Cell;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use clap::ValueEnum;
use fastrand::Rng;
use lock_runtime::{Lease, LockService, LockType, MutexElement, postgres};
use tokio::task::yield_now;
use tokio::time::sleep;
use tokio_postgres::{Client, Error, NoTls, Transaction};

use super::books::ACCOUNTS;

pub const TTL: Duration = Duration::from_millis(400);
/// Short, so that new calls keep coming, and take a key as soon as Redis has lost it.
const TIMEOUT: Duration = Duration::from_millis(60);
const PAUSE_AFTER_MISS: Duration = Duration::from_millis(10);

#[derive(clap::Args)]
pub struct Orders {
    seed: u64,
    redis_url: String,
    postgres_url: String,
    #[arg(long)]
    without_fence: bool,
}

/// Where in a transfer a teller is frozen.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Point {
    InTheRead,
    BetweenTransactions,
    /// The fence's SQL is made, from a lease that is held, and is not yet sent.
    BeforeTheFence,
    BetweenTheWrites,
    DuringCommit,
}

#[derive(Clone, Copy)]
struct Transfer {
    id: i64,
    payer: i32,
    payee: i32,
    amount: i32,
    work: Duration,
}

struct Teller {
    orders: Orders,
    locks: LockService,
    lines: Receiver<String>,
    stop_at: Cell<Option<Point>>,
    is_dismissed: Cell<bool>,
}

#[tokio::main(flavor = "current_thread")]
pub async fn work(orders: Orders) {
    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || {
        std::io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
    });
    let mut rng = Rng::with_seed(orders.seed);
    // Some tellers take their locks back within this grace, and others miss it.
    let locks = LockService::builder(&orders.redis_url)
        .default_ttl(TTL)
        .recovery_grace(TTL / 2)
        .allow_eviction(true)
        .build()
        .unwrap();
    let teller = Teller { orders, locks, lines, stop_at: None.into(), is_dismissed: false.into() };
    tokio::join!(teller.serve(rng.fork()), teller.serve(rng.fork()));
    println!("done");
}

impl Teller {
    async fn serve(&self, mut rng: Rng) {
        let mut client = self.connect().await;
        while self.read_orders() {
            let payer = rng.i32(0..ACCOUNTS);
            let transfer = Transfer {
                id: rng.i64(..),
                payer,
                payee: (payer + rng.i32(1..ACCOUNTS)) % ACCOUNTS,
                amount: rng.i32(1..100),
                work: Duration::from_millis(rng.u64(5..40)),
            };
            let mutex = MutexElement::many(LockType::new("ACCOUNT"), [payer, transfer.payee]);
            let body = async |lease| self.make(transfer, &mut client, &lease).await;
            match self.locks.run_to_end(&mutex, TIMEOUT, body).await {
                Ok(Ok(())) => println!("paid {}", transfer.id),
                Ok(Err(error)) => {
                    println!("failed {}", reason(&error));
                    client = self.connect().await;
                }
                Err(_) => sleep(PAUSE_AFTER_MISS).await,
            }
        }
    }

    async fn make(&self, order: Transfer, client: &mut Client, lease: &Lease) -> Result<(), Error> {
        let Transfer { id, payer, payee, amount, work } = order;
        // In one order, so that the run without the fence does not deadlock.
        let mut changes = [(payer, -amount), (payee, amount)];
        changes.sort();

        let tx = client.transaction().await?;
        tx.batch_execute(&self.fence(lease)).await?;
        let read = "SELECT balance FROM accounts WHERE id IN ($1, $2) ORDER BY id";
        let balances = tx.query(read, &[&payer, &payee]).await?;
        self.pass(Point::InTheRead);
        tx.commit().await?;

        sleep(work).await;
        self.pass(Point::BetweenTransactions);

        let tx = client.transaction().await?;
        let fence = self.fence(lease);
        self.pass(Point::BeforeTheFence);
        tx.batch_execute(&fence).await?;
        let write = async |tx: &Transaction<'_>, index: usize| {
            let ((account, change), read): (_, i32) = (changes[index], balances[index].get(0));
            let write = "UPDATE accounts SET balance = $2 WHERE id = $1";
            tx.execute(write, &[&account, &(read + change)]).await
        };
        write(&tx, 0).await?;
        self.pass(Point::BetweenTheWrites);
        write(&tx, 1).await?;
        let record = "INSERT INTO transfers VALUES ($1, $2, $3, $4)";
        tx.execute(record, &[&id, &payer, &payee, &amount]).await?;
        let once_it_is_sent = async {
            yield_now().await;
            self.pass(Point::DuringCommit);
        };
        tokio::join!(biased; tx.commit(), once_it_is_sent).0
    }

    fn fence(&self, lease: &Lease) -> String {
        if self.orders.without_fence { String::new() } else { postgres::fence(lease) }
    }

    /// Blocks the whole runtime if this is the point to stop at, so that the freeze finds it there.
    fn pass(&self, point: Point) {
        if self.stop_at.get() == Some(point) {
            self.stop_at.set(None);
            println!("stopped");
            self.lines.recv().unwrap();
        }
    }

    /// Whether to go on.
    fn read_orders(&self) -> bool {
        match self.lines.try_recv() {
            Ok(line) if !line.is_empty() => self.stop_at.set(Point::from_str(&line, false).ok()),
            Err(mpsc::TryRecvError::Empty) => {}
            _ => self.is_dismissed.set(true),
        }
        !self.is_dismissed.get()
    }

    async fn connect(&self) -> Client {
        let (client, connection) =
            tokio_postgres::connect(&self.orders.postgres_url, NoTls).await.unwrap();
        tokio::spawn(connection);
        client
    }
}

fn reason(error: &Error) -> &'static str {
    let Some(error) = error.as_db_error() else { return "sessions that PostgreSQL ended" };
    match error.code().code() {
        postgres::FENCED if error.message().contains("later holder") => {
            "refused because a later holder had committed"
        }
        postgres::FENCED => "refused because the lease was known to be lost",
        "25P03" => "sessions that PostgreSQL ended",
        _ => panic!("{error:?}"),
    }
}
