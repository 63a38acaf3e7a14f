//! Gives each person one seat, so that different groups take different people.

/// How many seats of each kind stay open once as many people as possible have one. `open` has each
/// kind's number of seats, and each person lists the kinds that they may take.
pub(super) fn left_open(open: Vec<u32>, people: &[&[usize]]) -> Vec<u32> {
    let mut seating = Seating { open, people, taken: vec![None; people.len()] };
    for person in 0..people.len() {
        seating.seat(person, &mut Vec::new());
    }
    seating.open
}

struct Seating<'a> {
    open: Vec<u32>,
    people: &'a [&'a [usize]],
    /// The kind of each person's seat.
    taken: Vec<Option<usize>>,
}

impl Seating<'_> {
    /// Finds a person a seat of a kind that is not in `tried`, if need be by moving another.
    fn seat(&mut self, person: usize, tried: &mut Vec<usize>) -> bool {
        for &kind in self.people.get(person).copied().unwrap_or_default() {
            if tried.contains(&kind) {
                continue;
            }
            tried.push(kind);
            let is_open =
                self.open.get_mut(kind).filter(|it| **it > 0).map(|it| *it -= 1).is_some();
            let everybody = 0..self.people.len();
            let moves =
                |other| self.taken.get(other) == Some(&Some(kind)) && self.seat(other, tried);
            if is_open || everybody.into_iter().any(moves) {
                self.taken.get_mut(person).into_iter().for_each(|it| *it = Some(kind));
                return true;
            }
        }
        false
    }
}
