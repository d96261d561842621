use lock_runtime::{HolderState, LockError, LockList, LockStatus, LockType};
use lock_tests::*;

use crate::{HOUR, NOW, mutex, pending};

async fn names(list: LockList) -> Vec<String> {
    let name = |lock: LockStatus| lock.key.rsplit(':').take(2).collect::<Vec<_>>().join(" of ");
    list.await.unwrap().into_iter().map(name).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn it_gives_the_held_locks_of_a_type_or_of_the_namespace() {
    for kind in [Kind::Memory, Kind::Standalone, Kind::Sentinel, Kind::Cluster, Kind::SlotProxy] {
        let (backend, neighbour) = (Backend::new(kind), Backend::new(kind));
        let (locks, operator) = backend.pair().await;
        let _elsewhere = neighbour.client().await.lock(&key("a"), NOW).await.unwrap();
        let _guard = locks.lock(&keys(["a", "b", "c"]), NOW).await.unwrap();
        locks.lock(&key("released"), NOW).await.unwrap().unlock().await.unwrap();
        let _seat = locks.lock(&mutex("SEAT"), NOW).await.unwrap().detach(HOUR).await.unwrap();
        let wanted = key("b").desc("late");
        let _waiter = pending(operator.lock(&wanted, HOUR)).await;
        await_waiters(&operator, &wanted, 1).await;

        let of_type = ["a of T", "b of T", "c of T"];
        assert_eq!(names(operator.list(Some(&LockType::new("T")))).await, of_type);
        assert_eq!(names(operator.list(None)).await, [&["k42 of SEAT"][..], &of_type].concat());
        let all = tokio::spawn(operator.list(None).into_future()).await.unwrap().unwrap();
        assert_eq!(all[0].holders[0].state(), HolderState::Reserved);
        assert_eq!(all[2].queue[0].description(), "late");
    }
}

#[tokio::test]
async fn pages_add_up_and_a_list_that_failed_does_not_pass_for_whole() {
    let backend = Backend::new(Kind::Standalone);
    let locks = backend.client().await;
    let mut guards = Vec::new();
    for first in [0, 1000, 2000] {
        guards.push(locks.lock(&keys(first..first + 1000), NOW).await.unwrap());
    }
    let (mut list, mut sizes) = (locks.list(None), Vec::new());
    while let Some(page) = list.next_page().await.unwrap() {
        sizes.push(page.len());
    }
    assert!(sizes.len() > 1 && sizes.iter().sum::<usize>() == 3000 && list.scanned() >= 3000);

    let mut cancelled = locks.list(None);
    drop(pending(cancelled.next_page()).await);
    assert_error!(cancelled.await, Config, "cancelled");
    let bad_name = locks.list(Some(&LockType::new("T*"))).await;
    assert!(matches!(bad_name, Err(LockError::Config { .. })));
}
