//! The attributes of one `ioctl`. All the pointers that a program passes are followed here.

use std::ffi::c_void;
use std::{ptr, slice};

use libc::{EINVAL, ENOSPC, EOPNOTSUPP};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::abi::{Attribute, Header};
use super::pinned::Pinned;
use crate::front::host::{Outcome, require};

const VALID_OUTPUT: u16 = 1 << 1;

pub(crate) struct Request<'a> {
    pub object: u16,
    pub method: u16,
    attributes: &'a mut [Attribute],
}

impl<'a> Request<'a> {
    /// # Safety
    /// `argument` must be a command as libibverbs makes them: each attribute's pointer is valid for
    /// its length, and memory that it lends to the card stays mapped until it is taken back.
    pub unsafe fn new(argument: *mut c_void) -> Outcome<Self> {
        let start = argument.cast::<Header>();
        // SAFETY: a command begins with its header.
        let header = *unsafe { start.as_ref() }.ok_or(libc::EFAULT)?;
        let count = usize::from(header.attributes);
        let length = size_of::<Header>() + count * size_of::<Attribute>();
        require(usize::from(header.length) == length, EINVAL)?;
        // SAFETY: the attributes follow the header, and the length agrees with their count.
        let attributes = unsafe { slice::from_raw_parts_mut(start.add(1).cast(), count) };
        Ok(Self {
            object: header.object,
            method: header.method,
            attributes,
        })
    }

    fn find(&self, id: u16) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.id == id)
    }

    fn find_mut(&mut self, id: u16) -> Option<&mut Attribute> {
        self.attributes.iter_mut().find(|it| it.id == id)
    }

    /// The attributes of the driver's own objects are numbered from 0x1000, as the objects are.
    pub fn first_id(&self) -> u16 {
        self.object & 0x1000
    }

    /// An input's bytes, or none if it is absent.
    pub fn bytes(&self, id: u16) -> &[u8] {
        let Some(attribute) = self.find(id) else {
            return &[];
        };
        let length = attribute.length.into();
        attribute.data.as_bytes().get(..length).unwrap_or_else(|| {
            let start = ptr::with_exposed_provenance(attribute.data as usize);
            // SAFETY: an input too long for the attribute is behind its pointer; see `new`.
            unsafe { slice::from_raw_parts(start, length) }
        })
    }

    /// An input that older programs send shorter. Fields that we do not know must be zero.
    pub fn input<T: FromBytes + IntoBytes>(&self, id: u16) -> Outcome<T> {
        match self.bytes(id) {
            [] => Err(ENOSPC),
            bytes => zero_extended(bytes),
        }
    }

    /// Flags, which are all clear if absent.
    pub fn flags(&self, id: u16) -> Outcome<u64> {
        zero_extended(self.bytes(id))
    }

    /// The handle of an object, or a file descriptor.
    pub fn optional_handle(&self, id: u16) -> Option<u32> {
        self.find(id).map(|attribute| attribute.data as u32)
    }

    pub fn handle(&self, id: u16) -> Outcome<u32> {
        self.optional_handle(id).ok_or(EINVAL)
    }

    pub fn set_handle(&mut self, id: u16, handle: u32) {
        if let Some(attribute) = self.find_mut(id) {
            attribute.data = handle.into();
        }
    }

    /// The size of an output's buffer.
    pub fn room(&self, id: u16) -> usize {
        self.find(id).map_or(0, |attribute| attribute.length.into())
    }

    /// Fills an output, if the program asked for it, with as much of `value` as fits.
    pub fn reply<T: IntoBytes + Immutable + ?Sized>(&mut self, id: u16, value: &T) {
        let Some(attribute) = self.find_mut(id).filter(|found| found.length > 0) else {
            return;
        };
        let start = ptr::with_exposed_provenance_mut(attribute.data as usize);
        // SAFETY: an output is always behind its attribute's pointer; see `new`.
        let buffer = unsafe { slice::from_raw_parts_mut(start, attribute.length.into()) };
        copy_start(buffer, value.as_bytes());
        attribute.flags |= VALID_OUTPUT;
    }

    /// A range that this command lends to the card.
    pub fn memory(&self, address: u64, length: u64) -> Outcome<Pinned> {
        // SAFETY: the program keeps it mapped while the object that holds it lives; see `new`.
        unsafe { Pinned::new(address as usize, length as usize) }.ok_or(libc::EFAULT)
    }
}

fn copy_start(target: &mut [u8], source: &[u8]) {
    let shared = target.len().min(source.len());
    target[..shared].copy_from_slice(&source[..shared]);
    target[shared..].fill(0);
}

pub(super) fn zero_extended<T: FromBytes + IntoBytes>(bytes: &[u8]) -> Outcome<T> {
    let mut value = T::new_zeroed();
    copy_start(value.as_mut_bytes(), bytes);
    let known = bytes.iter().skip(size_of::<T>()).all(|&byte| byte == 0);
    if known { Ok(value) } else { Err(EOPNOTSUPP) }
}
