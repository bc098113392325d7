//! The card's table of rates. Equal ones share an entry.

use libc::{EINVAL, ENOSPC};

use super::call::Call;
use super::commands::give;
use super::kernel::{Card, Object, Rate};
use crate::firmware::objects::KERNEL;
use crate::firmware::{Message, pacing};
use crate::front::host::{Outcome, require};

/// With no rate, it frees the entry.
fn set_rate(index: u32) -> Message {
    Message::new(pacing::SET_PP_RATE_LIMIT, pacing::BYTES).with(pacing::INDEX, index)
}

pub(super) fn release_rate(card: &mut Card, function: usize, index: u32) -> Outcome {
    let rates = &mut card.interrupts.devices[function].rates;
    if let Some(shared) = rates.get_mut(&index).filter(|it| it.users > 1) {
        shared.users -= 1;
        return Ok(());
    }
    give(card, function, KERNEL, set_rate(index))?;
    card.interrupts.devices[function].rates.remove(&index);
    Ok(())
}

impl Call<'_> {
    /// The index of an entry with this rate. One with an `owner` is dedicated to that uid.
    pub fn take_rate(&mut self, context: &[u8], owner: Option<u16>) -> Outcome<u32> {
        let rates = &mut self.device().rates;
        let index = { pacing::INDICES }.find(|it| !rates.contains_key(it));
        let command = set_rate(index.unwrap_or(0)).with_bytes(pacing::CONTEXT, context);
        require(pacing::KILOBITS.is_set(&command), EINVAL)?;
        let context = (owner.is_none()).then(|| pacing::CONTEXT.bytes(&command).to_vec());
        let is_equal = |it: &Rate| context.is_some() && it.context == context;
        if let Some((&index, shared)) = rates.iter_mut().find(|it| is_equal(it.1)) {
            shared.users += 1;
            return Ok(index);
        }
        let index = index.ok_or(ENOSPC)?;
        give(self.card, self.function, owner.unwrap_or(KERNEL), command)?;
        self.device()
            .rates
            .insert(index, Rate { context, users: 1 });
        Ok(index)
    }

    /// A rate for DevX SQs.
    pub fn create_rate(&mut self) -> Outcome {
        const DEDICATED: u64 = 1 << 0;
        let [context, flags, index_out] = [1, 2, 3].map(|id| 0x1000 + id);
        let (uid, flags) = (self.devx_uid()?, self.request.flags(flags)?);
        let context = self.request.bytes(context).to_vec();
        let fits = context.len() <= pacing::CONTEXT.width / 8;
        require(flags & !DEDICATED == 0 && fits, EINVAL)?;
        let index = self.take_rate(&context, (flags == DEDICATED).then_some(uid))?;
        self.request.reply(index_out, &(index as u16));
        self.add_by_method(Object::Rate(index))
    }
}
