//! A map that forgets what hasn't been used for longest, in the same way on every run.

use std::hash::Hash;

use foldhash::HashMap;

/// Keeps at least the `GENERATION` keys used last, and at most twice as many.
const GENERATION: usize = 57_000;

#[derive(Debug)]
pub(crate) struct Recent<K, V> {
    young: HashMap<K, V>,
    old: HashMap<K, V>,
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self { young: HashMap::default(), old: HashMap::default() }
    }
}

impl<K: Hash + Eq + Clone, V: Default> Recent<K, V> {
    pub(crate) fn get(&self, key: &K) -> Option<&V> {
        self.young.get(key).or_else(|| self.old.get(key))
    }

    pub(crate) fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.young.get_mut(key).or_else(|| self.old.get_mut(key))
    }

    pub(crate) fn entry(&mut self, key: &K) -> &mut V {
        if self.young.len() >= GENERATION && !self.young.contains_key(key) {
            std::mem::swap(&mut self.young, &mut self.old);
            self.young.retain(|kept, _| kept == key);
        }
        self.young.entry(key.clone()).or_insert_with(|| self.old.remove(key).unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_in_use_outlives_any_number_of_others() {
        let mut map = Recent::<usize, usize>::default();
        *map.entry(&0) = 7;
        for key in 1..4 * GENERATION {
            map.entry(&key);
            if key % GENERATION == 0 {
                assert_eq!(*map.entry(&0), 7);
            }
        }
        assert!(map.get(&1).is_none());
        assert!(map.young.len() + map.old.len() <= 2 * GENERATION);
    }
}
