//! A semaphore that no caller can exhaust alone.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

/// A caller may hold this many times what it leaves free.
const MAX_USED_PER_FREE: usize = 3;

/// Units of a resource, such as requests or bytes, shared among callers that are identified by `K`.
///
/// A caller may hold at most three times what it leaves free. So a lone caller gets three quarters, and a second one
/// three quarters of the rest. A caller that holds nothing may take whatever is free. Units that come back go to the
/// waiting caller that holds the least.
pub struct Shares<K: Clone + Eq + Hash> {
    capacity: usize,
    usage: Arc<Mutex<Usage<K>>>,
}

/// Units that a caller holds until this is dropped.
pub struct Share<K: Clone + Eq + Hash> {
    caller: K,
    units: usize,
    usage: Arc<Mutex<Usage<K>>>,
}

/// Why a caller can't have more now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Shortage {
    /// The caller has its full share, and the rest is kept for others.
    #[error("the caller has its full share")]
    OverShare,
    /// There isn't enough for anyone.
    #[error("all of it is in use")]
    Exhausted,
}

struct Usage<K: Clone + Eq + Hash> {
    free: usize,
    in_use: HashMap<K, usize>,
    /// The callers that can't be served yet, in order of arrival.
    waiting: Vec<Waiter<K>>,
}

struct Waiter<K: Clone + Eq + Hash> {
    caller: K,
    units: usize,
    grant: oneshot::Sender<Share<K>>,
}

impl<K: Clone + Eq + Hash> Shares<K> {
    /// Shares out `capacity` units.
    pub fn new(capacity: usize) -> Self {
        let usage = Usage { free: capacity, in_use: HashMap::new(), waiting: Vec::new() };
        Self { capacity, usage: Arc::new(Mutex::new(usage)) }
    }

    /// Takes `units` without waiting. More than the capacity counts as the capacity.
    pub fn try_take(&self, caller: &K, units: usize) -> Result<Share<K>, Shortage> {
        self.try_take_within(caller, units, usize::MAX)
    }

    /// As [`Shares::try_take`], for a caller that may never hold more than `limit`.
    pub fn try_take_within(&self, caller: &K, units: usize, limit: usize) -> Result<Share<K>, Shortage> {
        let units = units.min(self.capacity);
        let mut usage = self.usage.lock();
        if usage.used_by(caller) + units > limit {
            return Err(Shortage::OverShare);
        }
        usage.check(caller, units)?;
        Ok(usage.allocate(caller.clone(), units, &self.usage))
    }

    /// Waits until the caller may have `units`. Nothing is lost if the call is dropped.
    pub async fn take(&self, caller: &K, units: usize) -> Share<K> {
        let units = units.min(self.capacity);
        loop {
            let (grant, granted) = oneshot::channel();
            {
                let mut usage = self.usage.lock();
                if usage.check(caller, units).is_ok() {
                    return usage.allocate(caller.clone(), units, &self.usage);
                }
                usage.waiting.retain(|waiter| !waiter.grant.is_closed());
                usage.waiting.push(Waiter { caller: caller.clone(), units, grant });
            }
            if let Ok(share) = granted.await {
                return share;
            }
        }
    }
}

impl<K: Clone + Eq + Hash> Share<K> {
    /// Gives back all but `units`.
    pub fn shrink_to(&mut self, units: usize) {
        let returned = self.units.saturating_sub(units);
        if returned == 0 {
            return;
        }
        self.units -= returned;
        let mut usage = self.usage.lock();
        usage.take_back(&self.caller, returned);
        let mut grants = Vec::new();
        while let Some(waiter) = usage.next_waiter() {
            grants.push((waiter.grant, usage.allocate(waiter.caller, waiter.units, &self.usage)));
        }
        // Unlock before sending. If a waiter has just given up, its share is dropped here, which takes the lock again.
        drop(usage);
        for (grant, share) in grants {
            let _ = grant.send(share);
        }
    }
}

impl<K: Clone + Eq + Hash> Drop for Share<K> {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

impl<K: Clone + Eq + Hash> Usage<K> {
    fn used_by(&self, caller: &K) -> usize {
        self.in_use.get(caller).copied().unwrap_or(0)
    }

    fn check(&self, caller: &K, units: usize) -> Result<(), Shortage> {
        let left = self.free.checked_sub(units).ok_or(Shortage::Exhausted)?;
        let in_use = self.used_by(caller);
        if in_use == 0 || in_use + units <= left.saturating_mul(MAX_USED_PER_FREE) {
            Ok(())
        } else {
            Err(Shortage::OverShare)
        }
    }

    fn allocate(&mut self, caller: K, units: usize, usage: &Arc<Mutex<Self>>) -> Share<K> {
        if units > 0 {
            self.free -= units;
            *self.in_use.entry(caller.clone()).or_default() += units;
        }
        Share { caller, units, usage: usage.clone() }
    }

    fn take_back(&mut self, caller: &K, units: usize) {
        self.free += units;
        match self.in_use.get_mut(caller) {
            Some(in_use) if *in_use > units => *in_use -= units,
            _ => {
                self.in_use.remove(caller);
            }
        }
    }

    /// Removes the waiter to serve next: among those that fit, the one whose caller holds the least, and then the
    /// earliest.
    fn next_waiter(&mut self) -> Option<Waiter<K>> {
        self.waiting.retain(|waiter| !waiter.grant.is_closed());
        let waiters = self.waiting.iter().enumerate();
        let servable = waiters.filter(|(_, waiter)| self.check(&waiter.caller, waiter.units).is_ok());
        let (index, _) = servable.min_by_key(|(_, waiter)| self.used_by(&waiter.caller))?;
        Some(self.waiting.remove(index))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn take_all(shares: &Shares<char>, caller: char) -> Vec<Share<char>> {
        std::iter::from_fn(|| shares.try_take(&caller, 1).ok()).collect()
    }

    #[test]
    fn each_greedy_caller_leaves_a_quarter_of_what_it_found() {
        for (capacity, expected) in [(1, [1, 0, 0]), (2, [1, 1, 0]), (4, [3, 1, 0]), (256, [192, 48, 12])] {
            let shares = Shares::new(capacity);
            let taken = ['a', 'b', 'c'].map(|caller| take_all(&shares, caller));
            assert_eq!(taken.each_ref().map(Vec::len), expected);
            drop(taken);
            let usage = shares.usage.lock();
            assert!(usage.free == capacity && usage.in_use.is_empty());
        }
    }

    #[test]
    fn what_comes_back_goes_to_the_caller_that_holds_the_least() {
        let shares = Shares::new(100);
        let _some = shares.try_take(&'a', 1).unwrap();
        let mut most = shares.try_take(&'b', 99).unwrap();
        let mut earlier = Box::pin(shares.take(&'a', 10));
        let mut later = Box::pin(shares.take(&'c', 10));
        assert!(earlier.as_mut().now_or_never().is_none() && later.as_mut().now_or_never().is_none());
        most.shrink_to(84);
        let _served = later.now_or_never().unwrap();
        assert!(earlier.as_mut().now_or_never().is_none());
        drop(most);
        assert!(earlier.now_or_never().is_some());
    }

    #[test]
    fn a_waiter_that_gives_up_keeps_nothing() {
        let shares = Shares::new(1);
        let only = shares.try_take(&'a', 1).unwrap();
        for _ in 0..100 {
            assert!(shares.take(&'b', 1).now_or_never().is_none());
        }
        let mut granted_too_late = Box::pin(shares.take(&'b', 1));
        assert!(granted_too_late.as_mut().now_or_never().is_none());
        assert_eq!(shares.usage.lock().waiting.len(), 1);
        drop(only);
        assert_eq!(shares.try_take(&'c', 1).err(), Some(Shortage::Exhausted));
        drop(granted_too_late);
        assert!(shares.try_take(&'c', 5).is_ok());
    }
}
