//! One command in progress, and what its handler can reach.

use std::mem;

use super::Status::{BadInputLength, BadOperation, BadParameter};
use super::field::Field;
use super::objects::{KERNEL, Object, Objects, SHARED};
use super::{Card, Firmware, Host, Id, Kind, Verdict};
use crate::card::caps::Caps;

/// What commands and replies begin with.
pub(crate) mod header {
    pub const BYTES: usize = 16;
    crate::firmware::field::fields! {
        pub OPCODE = 0x0:16, pub UID = 0x10:16, pub OP_MOD = 0x30:16,
        pub STATUS = 0x0:8, pub SYNDROME = 0x20:32,
        // Of the object that most commands name, and that most replies give.
        pub NUMBER = 0x48:24,
    }
}

pub(crate) struct Command<'a, H: Host> {
    pub card: &'a mut Card<H>,
    pub function: usize,
    pub uid: u16,
    pub input: &'a [u8],
    /// All zero at first.
    pub output: &'a mut [u8],
    /// What a recording says of the command.
    pub(super) form: String,
    /// The objects that [`need`](Self::need) has found.
    needs: Vec<Id>,
}

impl<'a, H: Host> Command<'a, H> {
    pub(super) fn new(
        card: &'a mut Card<H>,
        function: usize,
        input: &'a [u8],
        output: &'a mut [u8],
    ) -> Self {
        let uid = header::UID.get(input) as u16;
        Self {
            card,
            function,
            uid: if uid == SHARED { KERNEL } else { uid },
            input,
            output,
            form: String::new(),
            needs: Vec::new(),
        }
    }

    pub fn get(&self, field: Field) -> u32 {
        field.get(self.input)
    }

    pub fn get64(&self, field: Field) -> u64 {
        field.get64(self.input)
    }

    pub fn is_set(&self, field: Field) -> bool {
        field.is_set(self.input)
    }

    /// The `length` bytes of a list that begins at `start`.
    pub fn list(&self, start: usize, length: u64) -> Verdict<&'a [u8]> {
        let list = self
            .input
            .get(start..)
            .and_then(|it| it.get(..length as usize));
        list.ok_or(BadInputLength.because("its list is shorter than it says"))
    }

    pub fn reply(&mut self, field: Field, value: impl Into<u64>) {
        field.set(self.output, value);
    }

    /// Refuses a command that sets any of these fields.
    pub fn forbid(&self, fields: &[Field], reason: &'static str) -> Verdict {
        BadParameter.unless(!fields.iter().any(|&it| self.is_set(it)), reason)
    }

    pub fn kernel_only(&self) -> Verdict {
        BadOperation.unless(self.uid == KERNEL, "only the kernel may ask this")
    }

    /// Adds a detail to the command's recorded form.
    pub fn note(&mut self, detail: impl AsRef<str>) {
        self.form.extend([" ", detail.as_ref()]);
    }

    /// Notes the name of each field that is set.
    pub fn note_flags(&mut self, flags: &[(Field, &str)]) {
        let input = self.input;
        let set = flags.iter().filter(|flag| flag.0.is_set(input));
        set.for_each(|flag| self.note(flag.1));
    }

    pub fn caps(&self) -> Caps {
        self.card.functions[self.function].caps
    }

    pub fn firmware(&mut self) -> &mut Firmware {
        self.card.interrupts.firmware(self.function)
    }

    pub fn objects(&mut self) -> &mut Objects {
        &mut self.firmware().objects
    }

    /// The object that a command changes or queries.
    pub fn object(&mut self, id: Id) -> Verdict<&mut Object> {
        let uid = self.uid;
        self.objects().owned(uid, id)
    }

    /// What [`header::NUMBER`] names.
    pub fn subject(&self, kind: Kind) -> Id {
        (kind, self.get(header::NUMBER))
    }

    /// Finds an object that must outlive the one being made, and returns its index in the card.
    pub fn need(&mut self, kind: Kind, number: u32) -> Verdict<usize> {
        let uid = self.uid;
        let index = self.objects().usable(uid, (kind, number))?.index;
        self.needs.push((kind, number));
        Ok(index)
    }

    /// Names a new object. Ask before changing the card, as there may be no number left.
    pub fn vacant(&mut self, kind: Kind) -> Verdict<Id> {
        Ok((kind, self.objects().vacant(kind)?))
    }

    /// Enters the new object, with the command's first `kept` bytes, and replies with its number.
    pub fn add(&mut self, id: Id, index: usize, kept: usize) {
        let (uid, context) = (self.uid, self.input[..kept.min(self.input.len())].to_vec());
        self.objects().insert(id, uid, index, context);
        if uid != KERNEL {
            self.needs.push((Kind::Uctx, uid.into()));
        }
        let needs = mem::take(&mut self.needs);
        self.objects().set_needs(id, needs);
        self.reply(header::NUMBER, id.1);
    }

    /// Makes an object that has no place in the card's tables.
    pub fn add_plain(&mut self, kind: Kind) -> Verdict {
        let id = self.vacant(kind)?;
        self.add(id, 0, self.input.len());
        Ok(())
    }

    /// An object's context as a modify command would leave it. Each bit of the command's `mask` that
    /// may be set comes with the fields that it changes.
    pub fn changed(&mut self, id: Id, mask: Field, bits: &[(u32, &[Field])]) -> Verdict<Vec<u8>> {
        let (mut context, mask) = (self.object(id)?.context.clone(), self.get64(mask));
        let known: u64 = bits.iter().map(|it| 1 << it.0).sum();
        BadParameter.unless(mask & !known == 0, "it changes what cannot be changed")?;
        for (_, fields) in bits.iter().filter(|it| mask >> it.0 & 1 == 1) {
            fields
                .iter()
                .for_each(|it| it.copy(self.input, &mut context));
        }
        self.note(format!("changes={mask:#x}"));
        Ok(context)
    }

    /// Answers a query whose reply has the context where the command that made it did. Returns the
    /// object's index in the card.
    pub fn reply_context(&mut self, kind: Kind, context: Field) -> Verdict<usize> {
        let (id, firmware) = (
            self.subject(kind),
            self.card.interrupts.firmware(self.function),
        );
        let object = firmware.objects.owned(self.uid, id)?;
        context.set_bytes(self.output, context.bytes(&object.context));
        Ok(object.index)
    }

    /// After a change: of `kinds`, the object now needs only what this command has found.
    pub fn replace_needs(&mut self, id: Id, kinds: &[Kind]) {
        let mut needs = mem::take(&mut self.needs);
        let former = self.objects().get(id).into_iter().flat_map(|it| &it.needs);
        needs.extend(former.filter(|it| !kinds.contains(&it.0)));
        self.objects().set_needs(id, needs);
    }

    /// Takes out an object, unless it is in use.
    pub fn remove(&mut self, id: Id) -> Verdict<Object> {
        let uid = self.uid;
        self.objects().remove(uid, id)
    }

    /// Removes what [`header::NUMBER`] names, and returns its index in the card.
    pub fn remove_subject(&mut self, kind: Kind) -> Verdict<usize> {
        Ok(self.remove(self.subject(kind))?.index)
    }
}
