//! Locks that a panic can unwind past.

use std::sync::{Mutex, MutexGuard};
use std::thread;

pub(crate) const POISONED: &str = "no thread panics while it holds one of the client's locks";

/// After a panic under a lock every later call panics too. The drops that this leads to must not, or they would abort a
/// program that has loaded the library.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(|poisoned| {
        assert!(thread::panicking(), "{POISONED}");
        poisoned.into_inner()
    })
}

#[cfg(test)]
mod tests {
    use std::panic::catch_unwind;

    use super::*;

    #[test]
    fn a_drop_may_take_the_lock_that_a_panic_has_poisoned() {
        struct Tidy<'a>(&'a Mutex<u8>);
        impl Drop for Tidy<'_> {
            fn drop(&mut self) {
                *lock(self.0) += 1;
            }
        }
        let mutex = Mutex::new(0);
        let call = || {
            let (_tidy, _held) = (Tidy(&mutex), lock(&mutex));
            panic!("a bug");
        };
        assert!(catch_unwind(call).is_err() && catch_unwind(call).is_err());
        assert_eq!(mutex.into_inner().unwrap_err().into_inner(), 2);
    }
}
