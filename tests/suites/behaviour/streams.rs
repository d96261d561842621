use futures_util::{Stream, StreamExt, stream};
use lock_runtime::{LockError, LockService, business_lock};
use lock_tests::*;

on_every_store!(
    a_stream_keeps_its_lock_until_it_ends_or_is_dropped,
    a_stream_whose_lease_is_lost_says_so_and_ends,
    a_reader_that_stalls_is_bounded_by_max_hold,
);

#[business_lock(type = "T", key = "a", service = locks, permits = 2, guard = lease)]
async fn export(
    locks: LockService,
) -> Result<impl Stream<Item = Result<u32, LockError>>, LockError> {
    Ok(lease.keep_for(stream::iter(0..3).then(move |row| read(locks.clone(), row))))
}

/// With both permits taken, it must re-enter.
#[business_lock(type = "T", key = "a", service = locks, permits = 2)]
async fn read(locks: LockService, row: u32) -> Result<u32, LockError> {
    Ok(row)
}

async fn a_stream_keeps_its_lock_until_it_ends_or_is_dropped(backend: &Backend) {
    let locks = backend.client().await;
    let mut whole = Box::pin(export(locks.clone()).await.unwrap());
    let abandoned = export(locks.clone()).await.unwrap();
    for row in 0..3 {
        assert_eq!(whole.next().await.unwrap().unwrap(), row);
        assert_error!(export(locks.clone()).await.map(drop), Busy);
    }
    assert!(whole.next().await.is_none() && whole.next().await.is_none());
    let _third = export(locks.clone()).await.unwrap();
    drop(abandoned);
    let _fourth = export(locks.clone()).await.unwrap();
}

async fn a_stream_whose_lease_is_lost_says_so_and_ends(backend: &Backend) {
    let (locks, mutex) = (backend.client().await, key("a"));
    let guard = locks.lock(&mutex, NOW).await.unwrap();
    let (lease, mut silent) = (guard.lease(), guard.keep_for(stream::pending::<Result<(), _>>()));
    drop(guard);
    let (item, ()) = tokio::join!(biased; silent.next(), backend.revoke(&mutex));
    assert_error!(item.unwrap(), Lost);
    assert!(silent.next().await.is_none());
    assert_error!(lease.keep_for(stream::iter([Ok(())])).next().await.unwrap(), Lost, "released");
}

async fn a_reader_that_stalls_is_bounded_by_max_hold(backend: &Backend) {
    let ((ours, theirs), mutex) = (backend.pair().await, key("a").permits(1));
    let guard = ours.lock(&mutex.clone().max_hold(ms(200)), NOW).await.unwrap();
    let mut unread = guard.keep_for(stream::repeat(Ok(())));
    drop(guard);
    drop(theirs.lock(&mutex, lock_harness::PATIENCE).await.unwrap());
    assert_error!(unread.next().await.unwrap(), Lost, "max_hold");
}
