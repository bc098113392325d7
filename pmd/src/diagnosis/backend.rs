//! Whether a card's ports get DevX. Only an open device can tell.

use pollux_ethdev::pci::PciDevice;

use super::finding::{Finding, Severity};
use crate::devargs::Devargs;
use crate::hw::{Backend, Context};

/// The back end that the card's ports take by default, `devx` or `verbs`, and a note on why it is
/// verbs. There is none if the card cannot be opened.
pub fn backend(device: &PciDevice) -> Option<(&'static str, Option<Finding>)> {
    let context = Context::open(device, |error| error, None).ok()?;
    let (backend, _) = Backend::choose(&context, 1, &Devargs::default(), false).ok()?;
    let note = backend.obstacle.map(|(cause, remedy)| {
        let problem = format!(
            "the card is driven through verbs, as {cause}; so a change of RSS makes its flows anew, \
             and the count of missed frames is shared with other programs"
        );
        Finding::new(Severity::Note, "no-devx", problem).advise(remedy)
    });
    Some((backend.name(), note))
}
