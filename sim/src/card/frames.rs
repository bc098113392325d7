//! Lists of frames, each in one allocation.

#[derive(Default)]
pub(crate) struct Frames {
    /// Bytes past the last end belong to a frame that is still being gathered.
    pub bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Frames {
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    #[inline]
    pub fn end_frame(&mut self) {
        self.ends.push(self.bytes.len());
    }

    #[inline]
    pub fn push(&mut self, frame: &[u8]) {
        self.bytes.extend_from_slice(frame);
        self.end_frame();
    }

    /// Cuts everything gathered into frames of one length.
    pub fn cut_every(&mut self, length: usize) {
        self.ends
            .extend((length..=self.bytes.len()).step_by(length));
    }

    #[inline(always)]
    pub fn for_each_mut(&mut self, mut action: impl FnMut(&mut [u8])) {
        let mut start = 0;
        for &end in &self.ends {
            action(&mut self.bytes[start..end]);
            start = end;
        }
    }

    /// Moves all of `other` to the end.
    pub fn append(&mut self, other: &mut Self) {
        if self.is_empty() {
            return std::mem::swap(self, other);
        }
        other.iter().for_each(|frame| self.push(frame));
        other.clear();
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let starts = [0].into_iter().chain(self.ends.iter().copied());
        starts
            .zip(&self.ends)
            .map(|(start, &end)| &self.bytes[start..end])
    }
}

/// Frames kept for a test to read, up to a limit, as nobody may ever read them.
pub(crate) struct Kept {
    frames: Frames,
    pub limit: usize,
}

impl Default for Kept {
    fn default() -> Self {
        Self {
            frames: Frames::default(),
            limit: 1 << 20,
        }
    }
}

impl Kept {
    /// Says whether there was room.
    #[inline]
    pub fn push(&mut self, frame: &[u8]) -> bool {
        let has_room = self.frames.bytes.len().max(self.frames.len() * 8) < self.limit;
        if has_room {
            self.frames.push(frame);
        }
        has_room
    }

    pub fn take(&mut self) -> Vec<Vec<u8>> {
        let frames = self.frames.iter().map(<[u8]>::to_vec).collect();
        self.frames.clear();
        frames
    }
}
