//! SplitMix64. It is spelled out so that a seed means the same run in every version.

#[derive(Clone, Default)]
pub(crate) struct Random(u64);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    /// A number from `low` to `high`, both included.
    pub fn between(&mut self, low: u32, high: u32) -> u32 {
        low + (self.next() % u64::from(high - low + 1)) as u32
    }

    pub fn one_in(&mut self, count: u32) -> bool {
        self.between(1, count) == 1
    }

    /// A cache line of noise.
    pub fn line(&mut self) -> [u8; 64] {
        let mut line = [0; 64];
        for word in line.chunks_exact_mut(8) {
            word.copy_from_slice(&self.next().to_le_bytes());
        }
        line
    }
}
