//! The states that a link has been through, some of them too briefly to be seen.

use pollux_ethdev::Link;

/// What has been reported of a link. The kernel's count of carrier changes tells of the rest.
#[derive(Debug, Default)]
pub(super) struct LinkHistory {
    reported: Link,
    last_up: Link,
    /// The carrier changes that have been reported.
    changes: u32,
}

impl LinkHistory {
    pub fn new(now: Link, carrier_changes: u32) -> Self {
        Self {
            reported: now,
            last_up: now,
            changes: carrier_changes,
        }
    }

    /// The states since the last call, oldest first, with about `most` of the unseen ones.
    ///
    /// The count may run ahead of `now`, as the kernel takes a moment to tell of a change. So a lone
    /// change waits until it shows, or until it has been undone.
    pub fn advance(&mut self, now: Link, carrier_changes: u32, most: usize) -> Vec<Link> {
        let turned = u32::from(now.up != self.reported.up);
        let unreported = carrier_changes.wrapping_sub(self.changes);
        let flaps = unreported.saturating_sub(turned) / 2;
        let reported = (2 * flaps + turned).min(unreported);
        self.changes = self.changes.wrapping_add(reported);
        if now.up {
            self.last_up = now;
        }
        let mut other = self.last_up;
        other.up = !self.reported.up;
        if !other.up {
            (other.speed_mbps, other.full_duplex) = (None, false);
        }
        let mut states = [other, self.reported].repeat((flaps as usize).min(most / 2));
        if now != self.reported {
            // A link that comes back at another speed came back once.
            states.truncate(states.len().saturating_sub(usize::from(turned == 0)));
            states.push(now);
        }
        self.reported = now;
        states
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn link(speed: u32) -> Link {
        let mut link = Link::default();
        (link.up, link.speed_mbps) = (speed > 0, Some(speed).filter(|&it| it > 0));
        link
    }

    #[test]
    fn a_count_that_is_early_or_late_neither_hides_nor_invents_a_flap() {
        let mut history = LinkHistory::new(link(100), u32::MAX);
        for (speed, count, expected) in [
            (100, 0, &[][..]),
            (100, 1, &[0, 100]),
            (0, 1, &[0]),
            (0, 2, &[]),
            (100, 3, &[100]),
            (100, 3, &[]),
            (25, 5, &[0, 25]),
            (0, 8, &[0, 25, 0]),
        ] {
            let expected: Vec<_> = expected.iter().map(|&speed| link(speed)).collect();
            assert_eq!(history.advance(link(speed), count, 64), expected, "{count}");
        }
    }
}
