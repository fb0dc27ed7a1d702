//! Whether the records are the ones that the checkpoints cover.

use hopseal_core::Hash;
use rangemap::RangeSet;

use crate::Checkpoint;
use crate::merkle::Frontier;

pub(super) struct TreeCheck {
    frontier: Frontier,
    checkpoint: Checkpoint,
    /// Those not reached yet, the smallest last.
    saved: Vec<Checkpoint>,
    /// The records that are left out with no removal on record; `None` where leaving out is allowed.
    unexplained: Option<RangeSet<u64>>,
    problems: Vec<String>,
}

impl TreeCheck {
    pub(super) fn new(checkpoint: Checkpoint, mut saved: Vec<Checkpoint>, is_whole: bool) -> Self {
        saved.sort_by_key(|saved| std::cmp::Reverse(saved.size));
        let unexplained = is_whole.then(RangeSet::new);
        Self { frontier: Frontier::default(), checkpoint, saved, unexplained, problems: Vec::new() }
    }

    pub(super) fn push(&mut self, leaf: Hash) -> Result<(), String> {
        self.frontier.push(leaf, |_, _| {});
        self.compare_saved()
    }

    pub(super) fn skip(&mut self, end: u64, hashes: &[Hash]) -> Result<(), String> {
        let start = self.frontier.size();
        if end <= start || !self.frontier.skip_to(end, hashes) {
            return Err(format!("its hashes don't stand for records {start} up to {end}"));
        }
        if let Some(unexplained) = &mut self.unexplained {
            unexplained.insert(start..end);
        }
        self.compare_saved()
    }

    /// Accounts for records that retention removed.
    pub(super) fn excuse(&mut self, indexes: &[u64]) -> Result<(), String> {
        let Some(unexplained) = &mut self.unexplained else { return Ok(()) };
        for &index in indexes {
            if !unexplained.contains(&index) {
                return Err(format!(
                    "it claims the removal of record {index}, which wasn't removed, or was claimed before"
                ));
            }
            unexplained.remove(index..index + 1);
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Vec<String> {
        let size = self.frontier.size();
        let signed = self.checkpoint.size;
        if size != signed {
            self.problems.push(format!("it has {size} records where its checkpoint signs for {signed}"));
        } else if self.frontier.root() != self.checkpoint.root {
            self.problems
                .push("its records don't hash to its checkpoint's root, so one was changed or moved".to_owned());
        }
        self.problems.extend(self.saved.iter().map(|saved| {
            format!("it was cut back: it has {size} records, and a saved checkpoint signs for {}", saved.size)
        }));
        self.problems.extend(self.unexplained.iter().flat_map(RangeSet::iter).map(|gone| {
            format!("records {} to {} are gone, and retention has no record of removing them", gone.start, gone.end - 1)
        }));
        self.problems
    }

    fn compare_saved(&mut self) -> Result<(), String> {
        let size = self.frontier.size();
        let mut result = Ok(());
        while let Some(saved) = self.saved.pop_if(|saved| saved.size <= size) {
            if saved.size == size && saved.root != self.frontier.root() {
                result = Err(format!(
                    "the first {size} records aren't those of a saved checkpoint, so the log was rewritten"
                ));
            }
        }
        result
    }
}
