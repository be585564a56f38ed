//! What follows from the answers of a server that counts its calls: whether one ran twice, and whether lost state was told.

#[derive(Default)]
pub struct Ledger {
    /// The count in the last answer that had one.
    count: usize,
    /// How many calls have failed since then in such a way that they may have run.
    unsure: usize,
    /// Whether the model has heard since then that the state is gone.
    is_told: bool,
    pub ran_twice: usize,
    pub losses: usize,
    pub untold: usize,
}

impl Ledger {
    /// Call it if a note ahead of the call has said that the state may be gone.
    pub fn told(&mut self) {
        self.is_told = true;
    }

    pub fn read(&mut self, answer: &str) {
        self.is_told |= answer.contains("earlier calls is gone");
        let count = answer.split_once("echoed ").map(|(_, rest)| rest.split(|c: char| !c.is_ascii_digit()));
        let Some(count) = count.and_then(|mut digits| digits.next()?.parse::<usize>().ok()) else {
            self.unsure +=
                usize::from(!answer.contains("was not run") && !answer.contains("was not sent to"));
            return;
        };
        // A new process counts from one again.
        let is_new = count <= self.count;
        let before = if is_new { 0 } else { self.count };
        self.ran_twice += usize::from(count > before + self.unsure + 1);
        self.losses += usize::from(is_new);
        self.untold += usize::from(is_new && !self.is_told);
        (self.count, self.unsure, self.is_told) = (count, 0, false);
    }
}
