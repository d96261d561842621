use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;

use lock_runtime::business_lock;

use crate::probe::{Outcome, assert_held, is_held, run};

macro_rules! receivers {
    ($test:ident, [$(#[$attribute:meta])* $($async:ident)?], [$($await:tt)*]) => {
        #[test]
        fn $test() {
            struct Account {
                id: u32,
            }

            impl Account {
                #[business_lock(type = "T", key = id)]
                $(#[$attribute])*
                $($async)? fn open(id: u32) -> Outcome<Self> {
                    assert_held(id);
                    Ok(Self { id })
                }

                #[business_lock(type = "T", key = self.id)]
                $(#[$attribute])*
                $($async)? fn by_reference(&self) -> Outcome<&u32> {
                    assert_held(self.id);
                    Ok(&self.id)
                }

                #[business_lock(type = "T", key = self.id)]
                $(#[$attribute])*
                $($async)? fn by_mutable_reference(&mut self) -> Outcome<&mut u32> {
                    assert_held(self.id);
                    Ok(&mut self.id)
                }

                #[business_lock(type = "T", key = self.id)]
                $(#[$attribute])*
                $($async)? fn by_value(self) -> Outcome<Self> {
                    self::assert_held(self.id);
                    Ok(self)
                }

                #[business_lock(type = "T", key = self.id)]
                $(#[$attribute])*
                $($async)? fn by_mutable_value(mut self) -> Outcome<Self> {
                    assert_held(self.id);
                    self.id += 1;
                    Ok(self)
                }

                #[business_lock(type = "T", key = self.id)]
                $(#[$attribute])*
                $($async)? fn boxed(self: Box<Self>) -> Outcome<bool> {
                    Ok(is_held(self.id))
                }

                #[business_lock(type = "T", key = self.id)]
                $(#[$attribute])*
                $($async)? fn counted(self: Rc<Self>) -> Outcome<bool> {
                    Ok(is_held(self.id))
                }

                #[business_lock(type = "T", key = self.id)]
                $(#[$attribute])*
                $($async)? fn atomically_counted(self: &Arc<Self>) -> Outcome<bool> {
                    Ok(is_held(self.id))
                }

                #[business_lock(type = "T", key = self.id)]
                $(#[$attribute])*
                $($async)? fn pinned(mut self: Pin<&mut Self>) -> Outcome<bool> {
                    self.id += 1;
                    Ok(is_held(self.id - 1))
                }
            }

            run(async {
                let mut account = Account::open(1)$($await)*.unwrap();
                *account.by_mutable_reference()$($await)*.unwrap() += 1;
                assert_eq!(*account.by_reference()$($await)*.unwrap(), 2);
                let account = account.by_value()$($await)*.unwrap();
                let account = account.by_mutable_value()$($await)*.unwrap();
                assert_eq!(account.id, 3);
                assert!(Box::new(account).boxed()$($await)*.unwrap());
                assert!(Rc::new(Account { id: 4 }).counted()$($await)*.unwrap());
                assert!(Arc::new(Account { id: 5 }).atomically_counted()$($await)*.unwrap());
                assert!(pin!(Account { id: 6 }).pinned()$($await)*.unwrap());
                assert!(!(1..=6).any(is_held));
            });
        }
    };
}

receivers!(of_async_methods, [async], [.await]);
receivers!(of_plain_methods, [], []);
receivers!(of_methods_that_track_their_caller, [#[track_caller]], []);
